place.device_map [
  "conv" = 0,
  "head" = 1
]
func.func @main(%arg0: tensor<?x2x4x4xf32, #partita.sizes<batch>>) -> (tensor<?x4xf32, #partita.sizes<batch>>)
    attributes {partita.symbols = #partita.symbols<batch in [0, 8]>} {
  %0 = partita.weight "conv.weight" : tensor<3x2x3x3xf32> loc(#loc0)
  %1 = partita.weight "conv.bias" : tensor<3xf32> loc(#loc0)
  %2 = partita.convolution %arg0, %0 strides [1, 1] padding [0, 0] dilations [1, 1] groups 1 : (tensor<?x2x4x4xf32, #partita.sizes<batch>>, tensor<3x2x3x3xf32>) -> tensor<?x3x2x2xf32, #partita.sizes<batch>> loc(#loc0)
  %3 = partita.broadcast %1 dims [1] : tensor<3xf32> to tensor<?x3x2x2xf32, #partita.sizes<batch>> loc(#loc0)
  %4 = partita.add %2, %3 : tensor<?x3x2x2xf32, #partita.sizes<batch>> loc(#loc0)
  %5 = partita.full(0.0 : f32) : tensor<?x3x2x2xf32, #partita.sizes<batch>> loc(#loc1)
  %6 = partita.max %4, %5 : tensor<?x3x2x2xf32, #partita.sizes<batch>> loc(#loc1)
  %7 = partita.reshape %6 : tensor<?x3x2x2xf32, #partita.sizes<batch>> to tensor<?x12xf32, #partita.sizes<batch>> loc(#loc1)
  %8 = partita.weight "head.weight" : tensor<4x12xf32> loc(#loc2)
  %9 = partita.transpose %8 [1, 0] : tensor<4x12xf32> to tensor<12x4xf32> loc(#loc2)
  %10 = partita.weight "head.bias" : tensor<4xf32> loc(#loc2)
  %11 = partita.matmul %7, %9 : (tensor<?x12xf32, #partita.sizes<batch>>, tensor<12x4xf32>) -> tensor<?x4xf32, #partita.sizes<batch>> loc(#loc2)
  %12 = partita.broadcast %10 dims [1] : tensor<4xf32> to tensor<?x4xf32, #partita.sizes<batch>> loc(#loc2)
  %13 = partita.add %11, %12 : tensor<?x4xf32, #partita.sizes<batch>> loc(#loc2)
  return %13 : tensor<?x4xf32, #partita.sizes<batch>>
}
#loc0 = loc("conv"("net.py":11:0))
#loc1 = loc("net.py":11:0)
#loc2 = loc("head"("net.py":11:0))
