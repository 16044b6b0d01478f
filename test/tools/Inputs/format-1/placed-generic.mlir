"builtin.module"() ({
  "func.func"() <{function_type = (tensor<1x4xf32, #place.on<gpu 0>>, tensor<4x2xf32, #place.on<gpu 0>>) -> tensor<1x2xf32, #place.on<gpu 0>>, sym_name = "main"}> ({
  ^bb0(%arg0: tensor<1x4xf32, #place.on<gpu 0>>, %arg1: tensor<4x2xf32, #place.on<gpu 0>>):
    %0 = "partita.slice"(%arg0) <{starts = #partita.sizes<0, 0>, steps = array<i64: 1, 1>}> : (tensor<1x4xf32, #place.on<gpu 0>>) -> tensor<1x2xf32, #place.on<gpu 0>>
    %1 = "place.transfer"(%arg0) : (tensor<1x4xf32, #place.on<gpu 0>>) -> tensor<1x4xf32, #place.on<gpu 1>>
    %2 = "partita.slice"(%1) <{starts = #partita.sizes<0, 2>, steps = array<i64: 1, 1>}> : (tensor<1x4xf32, #place.on<gpu 1>>) -> tensor<1x2xf32, #place.on<gpu 1>>
    %3 = "partita.slice"(%arg1) <{starts = #partita.sizes<0, 0>, steps = array<i64: 1, 1>}> : (tensor<4x2xf32, #place.on<gpu 0>>) -> tensor<2x2xf32, #place.on<gpu 0>>
    %4 = "place.transfer"(%arg1) : (tensor<4x2xf32, #place.on<gpu 0>>) -> tensor<4x2xf32, #place.on<gpu 1>>
    %5 = "partita.slice"(%4) <{starts = #partita.sizes<2, 0>, steps = array<i64: 1, 1>}> : (tensor<4x2xf32, #place.on<gpu 1>>) -> tensor<2x2xf32, #place.on<gpu 1>>
    %6 = "partita.matmul"(%0, %3) : (tensor<1x2xf32, #place.on<gpu 0>>, tensor<2x2xf32, #place.on<gpu 0>>) -> tensor<1x2xf32, #place.on<gpu 0>>
    %7 = "partita.matmul"(%2, %5) : (tensor<1x2xf32, #place.on<gpu 1>>, tensor<2x2xf32, #place.on<gpu 1>>) -> tensor<1x2xf32, #place.on<gpu 1>>
    %8:2 = "place.collective"(%6, %7) <{kind = 0 : i32}> : (tensor<1x2xf32, #place.on<gpu 0>>, tensor<1x2xf32, #place.on<gpu 1>>) -> (tensor<1x2xf32, #place.on<gpu 0>>, tensor<1x2xf32, #place.on<gpu 1>>)
    %9 = "place.all_reduce"(%8#0) : (tensor<1x2xf32, #place.on<gpu 0>>) -> tensor<1x2xf32, #place.on<gpu 0>>
    "func.return"(%9) : (tensor<1x2xf32, #place.on<gpu 0>>) -> ()
  }) : () -> ()
}) : () -> ()

