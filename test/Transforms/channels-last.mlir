// RUN: partita-opt %s --place-propagate --partita-channels-last | FileCheck %s
// RUN: partita-opt %s --place-propagate --partita-channels-last=for-gpu | FileCheck %s --check-prefix=GPU

// GPU-LABEL: @one_transposition_each_way
// GPU: %[[IN:.*]] = partita.materialize
// GPU: partita.pad %[[IN]]
// GPU-NOT: partita.materialize
// GPU: schedule.frozen {{.*}}tensor<1x16x36xf32
// GPU-NOT: schedule.frozen
// GPU: return

// CHECK-LABEL: @one_transposition_each_way
// CHECK: %[[IN:.*]] = partita.transpose %arg0 [0, 2, 3, 1]
// CHECK: partita.pad %[[IN]] {{.*}} at [0, 1, 1, 0]
// CHECK: partita.structured {{.*}} -> tensor<1x1x8x8x3x3x4xf32
// CHECK: partita.matmul {{.*}} (tensor<1x64x36xf32{{.*}}, tensor<1x36x16xf32
// CHECK-NOT: [0, 3, 1, 2]
// CHECK: partita.tanh {{.*}} tensor<1x8x8x16xf32
// CHECK: partita.matmul {{.*}} (tensor<1x16x16xf32{{.*}}, tensor<1x16x32xf32
// CHECK: partita.transpose {{.*}} [0, 3, 1, 2]
// CHECK-NOT: partita.convolution
func.func @one_transposition_each_way(%x: tensor<1x4x8x8xf32>) -> tensor<1x32x4x4xf32> {
  %first = partita.weight "first" : tensor<16x4x3x3xf32>
  %second = partita.weight "second" : tensor<32x16x1x1xf32>
  %0 = partita.convolution %x, %first strides [1, 1] padding [1, 1] dilations [1, 1] groups 1
      : (tensor<1x4x8x8xf32>, tensor<16x4x3x3xf32>) -> tensor<1x16x8x8xf32>
  %1 = partita.tanh %0 : tensor<1x16x8x8xf32>
  %2 = partita.convolution %1, %second strides [2, 2] padding [0, 0] dilations [1, 1] groups 1
      : (tensor<1x16x8x8xf32>, tensor<32x16x1x1xf32>) -> tensor<1x32x4x4xf32>
  return %2 : tensor<1x32x4x4xf32>
}

// CHECK-LABEL: @a_filter_that_is_not_frozen
// CHECK-NEXT: partita.convolution
func.func @a_filter_that_is_not_frozen(%x: tensor<1x4x8xf32>, %filter: tensor<16x4x3xf32>)
    -> tensor<1x16x6xf32> {
  %0 = partita.convolution %x, %filter strides [1] padding [0] dilations [1] groups 1
      : (tensor<1x4x8xf32>, tensor<16x4x3xf32>) -> tensor<1x16x6xf32>
  return %0 : tensor<1x16x6xf32>
}

// CHECK-LABEL: @padded
// CHECK: partita.matmul {{.*}} (tensor<1x72x576xf32
// GPU-LABEL: @padded
// GPU: partita.matmul {{.*}} (tensor<1x72x576xf32
func.func @padded(%x: tensor<1x64x8x9xf32>) -> tensor<1x96x8x9xf32> {
  %filter = partita.weight "padded" : tensor<96x64x3x3xf32>
  %0 = partita.convolution %x, %filter strides [1, 1] padding [1, 1] dilations [1, 1] groups 1
      : (tensor<1x64x8x9xf32>, tensor<96x64x3x3xf32>) -> tensor<1x96x8x9xf32>
  return %0 : tensor<1x96x8x9xf32>
}
