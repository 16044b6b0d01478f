// RUN: partita-opt %s --partita-split-products | FileCheck %s
// RUN: partita-opt %s --partita-place-pipeline --partita-fuse-pipeline=target=cuda \
// RUN:   | FileCheck %s --check-prefix=FUSED

// CHECK-LABEL: @deep
// CHECK: partita.matmul {{.*}} (tensor<4x128x768xf16>, tensor<4x768x768xf16>) -> tensor<4x128x768xf32>
// CHECK-NEXT: partita.reduce sum
// CHECK-NEXT: partita.cast
// FUSED-LABEL: @deep
// FUSED-NEXT: schedule.dispatch @matmul
// FUSED-NEXT: schedule.dispatch @reduce
// FUSED-NEXT: return
func.func @deep(%x: tensor<128x3072xf16>, %w: tensor<3072x768xf16>) -> tensor<128x768xf16> {
  %0 = partita.matmul %x, %w : (tensor<128x3072xf16>, tensor<3072x768xf16>) -> tensor<128x768xf16>
  %1 = partita.tanh %0 : tensor<128x768xf16>
  return %1 : tensor<128x768xf16>
}

// CHECK-LABEL: @many_channels
// CHECK: partita.convolution {{.*}} groups 8 : ({{.*}}, tensor<4096x64x3x3xf16>) -> tensor<1x4096x7x7xf32>
// CHECK: partita.reduce sum {{.*}} tensor<1x8x512x7x7xf32>
func.func @many_channels(%x: tensor<1x512x7x7xf16>, %w: tensor<512x512x3x3xf16>) -> tensor<1x512x7x7xf16> {
  %0 = partita.convolution %x, %w strides [1, 1] padding [1, 1] dilations [1, 1] groups 1
      : (tensor<1x512x7x7xf16>, tensor<512x512x3x3xf16>) -> tensor<1x512x7x7xf16>
  return %0 : tensor<1x512x7x7xf16>
}

// CHECK-LABEL: @enough_blocks
// CHECK-NOT: partita.reduce
func.func @enough_blocks(%x: tensor<4096x4096xf16>, %row: tensor<1x4096xf16>)
    -> (tensor<4096x4096xf16>, tensor<1x4096xf16>) {
  %0 = partita.matmul %x, %x : (tensor<4096x4096xf16>, tensor<4096x4096xf16>) -> tensor<4096x4096xf16>
  %1 = partita.matmul %row, %x : (tensor<1x4096xf16>, tensor<4096x4096xf16>) -> tensor<1x4096xf16>
  return %0, %1 : tensor<4096x4096xf16>, tensor<1x4096xf16>
}
