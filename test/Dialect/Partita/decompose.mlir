// RUN: partita-opt %s --partita-decompose | FileCheck %s

// CHECK-LABEL: @softmax_in_f32
// CHECK: partita.cast %arg0 : tensor<2x8xf16> to tensor<2x8xf32>
// CHECK: partita.reduce max
// CHECK: partita.exp
// CHECK: partita.reduce sum {{.*}} to tensor<2xf32>
// CHECK: partita.cast {{.*}} to tensor<2x8xf16>
func.func @softmax_in_f32(%x: tensor<2x8xf16>) -> tensor<2x8xf16> {
  %0 = partita.softmax %x dim 1 : tensor<2x8xf16>
  return %0 : tensor<2x8xf16>
}

// The variance is of the centred values, which does not cancel.
// CHECK-LABEL: @norms
// CHECK: partita.add
// CHECK: %[[CENTRED:.*]] = partita.sub %arg0
// CHECK: partita.mul %[[CENTRED]], %[[CENTRED]]
// CHECK-COUNT-2: partita.rsqrt
// CHECK-NOT: _norm
func.func @norms(%x: tensor<2x8xf32>, %w: tensor<8xf32>) -> tensor<2x8xf32> {
  %0 = partita.layer_norm %x, %w, %w eps 1.0e-5
      : (tensor<2x8xf32>, tensor<8xf32>, tensor<8xf32>) -> tensor<2x8xf32>
  %1 = partita.rms_norm %0, %w eps 1.0e-5 : (tensor<2x8xf32>, tensor<8xf32>) -> tensor<2x8xf32>
  return %1 : tensor<2x8xf32>
}

!fixed = tensor<1x2x4x8xf32>
!open = tensor<1x2x4x?xf32, #partita.sizes<d>>

// CHECK-LABEL: @attention_of_a_symbolic_head_size
// CHECK: partita.attention %arg0
// CHECK-NOT: partita.attention
// CHECK-COUNT-2: partita.matmul
func.func @attention_of_a_symbolic_head_size(%x: !fixed, %y: !open) -> (!fixed, !open)
    attributes {partita.symbols = #partita.symbols<d>} {
  %0 = partita.attention %x, %x, %x scale 1.0 : (!fixed, !fixed, !fixed) -> !fixed
  %1 = partita.attention %y, %y, %y scale 1.0 causal : (!open, !open, !open) -> !open
  return %0, %1 : !fixed, !open
}

// CHECK-LABEL: @long_reduction
// CHECK: partita.reduce max {{.*}} : tensor<25x4096xf32> to tensor<25xf32>
// CHECK: partita.reduce max {{.*}} : tensor<25xf32> to tensor<f32>
func.func @long_reduction(%x: tensor<100000xf32>) -> tensor<f32> {
  %0 = partita.reduce max %x dims [0] : tensor<100000xf32> to tensor<f32>
  return %0 : tensor<f32>
}

// CHECK-LABEL: @narrow_sums
// CHECK: partita.scatter accumulate {{.*}} -> tensor<4xf32>
func.func @narrow_sums(%x: tensor<4xbf16>, %at: tensor<4xi64>) -> tensor<4xbf16> {
  %0 = partita.scatter accumulate %x into %x[%at]
      : (tensor<4xbf16>, tensor<4xbf16>, tensor<4xi64>) -> tensor<4xbf16>
  return %0 : tensor<4xbf16>
}

// CHECK-LABEL: @depthwise_convolution
// CHECK: partita.pad {{.*}} at [0, 0, 1]
// CHECK: partita.materialize
// CHECK: partita.structured {{.*}} reduce sum over [3]
// CHECK-NOT: partita.convolution
func.func @depthwise_convolution(%x: tensor<1x4x9xf16>, %w: tensor<8x1x3xf16>) -> tensor<1x8x5xf16> {
  %y = partita.convolution %x, %w strides [2] padding [1] dilations [1] groups 4
      : (tensor<1x4x9xf16>, tensor<8x1x3xf16>) -> tensor<1x8x5xf16>
  return %y : tensor<1x8x5xf16>
}
