module {
  func.func @main(%arg0: tensor<1x4xf32, #place.on<gpu 0>>, %arg1: tensor<4x2xf32, #place.on<gpu 0>>) -> tensor<1x2xf32, #place.on<gpu 0>> {
    %0 = partita.slice %arg0 from [0, 0] step [1, 1] : tensor<1x4xf32, #place.on<gpu 0>> to tensor<1x2xf32, #place.on<gpu 0>>
    %1 = place.transfer %arg0 : tensor<1x4xf32, #place.on<gpu 0>> to tensor<1x4xf32, #place.on<gpu 1>>
    %2 = partita.slice %1 from [0, 2] step [1, 1] : tensor<1x4xf32, #place.on<gpu 1>> to tensor<1x2xf32, #place.on<gpu 1>>
    %3 = partita.slice %arg1 from [0, 0] step [1, 1] : tensor<4x2xf32, #place.on<gpu 0>> to tensor<2x2xf32, #place.on<gpu 0>>
    %4 = place.transfer %arg1 : tensor<4x2xf32, #place.on<gpu 0>> to tensor<4x2xf32, #place.on<gpu 1>>
    %5 = partita.slice %4 from [2, 0] step [1, 1] : tensor<4x2xf32, #place.on<gpu 1>> to tensor<2x2xf32, #place.on<gpu 1>>
    %6 = partita.matmul %0, %3 : (tensor<1x2xf32, #place.on<gpu 0>>, tensor<2x2xf32, #place.on<gpu 0>>) -> tensor<1x2xf32, #place.on<gpu 0>>
    %7 = partita.matmul %2, %5 : (tensor<1x2xf32, #place.on<gpu 1>>, tensor<2x2xf32, #place.on<gpu 1>>) -> tensor<1x2xf32, #place.on<gpu 1>>
    %8:2 = place.collective all_reduce %6, %7 : (tensor<1x2xf32, #place.on<gpu 0>>, tensor<1x2xf32, #place.on<gpu 1>>) -> (tensor<1x2xf32, #place.on<gpu 0>>, tensor<1x2xf32, #place.on<gpu 1>>)
    %9 = place.all_reduce %8#0 : tensor<1x2xf32, #place.on<gpu 0>> to tensor<1x2xf32, #place.on<gpu 0>>
    return %9 : tensor<1x2xf32, #place.on<gpu 0>>
  }
}

