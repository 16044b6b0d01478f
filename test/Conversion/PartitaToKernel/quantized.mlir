// RUN: partita-opt %s --place-propagate --partita-fuse | FileCheck %s

// CHECK: kernel.matmul [1, 2, 8, 128]
// CHECK: rhs(%{{.*}}, %[[K:.*]], %[[N:.*]]) {
// CHECK: kernel.decode {{.*}} as <table 8>
// CHECK: %[[SCALE:.*]] = arith.addf
// CHECK-NEXT: %[[ENTRY:.*]] = kernel.decode %{{.*}}[%[[K]] + 128 * %[[N]]] {{.*}} as <table 4, high_first>
// CHECK-NEXT: arith.mulf %[[ENTRY]], %[[SCALE]]
// CHECK-NEXT: arith.truncf
// CHECK-LABEL: @scales_and_a_cast_join_the_product
// CHECK-NEXT: schedule.dispatch
// CHECK-NEXT: return
func.func @scales_and_a_cast_join_the_product(
    %x: tensor<2x128xf16>, %codes: tensor<8x64xui8>, %book: tensor<16xf32>, %small: tensor<16xui8>,
    %large: tensor<256xf32>, %factor: tensor<1xf32>, %mean: tensor<f32>) -> tensor<2x8xf16> {
  %scales = partita.dequantize %small, %large, %factor offset %mean block 256
      : (tensor<16xui8>, tensor<256xf32>, tensor<1xf32>, tensor<f32>) -> tensor<16xf32>
  %wide = partita.dequantize %codes, %book, %scales block 64
      : (tensor<8x64xui8>, tensor<16xf32>, tensor<16xf32>) -> tensor<8x128xf32>
  %w = partita.cast %wide : tensor<8x128xf32> to tensor<8x128xf16>
  %t = partita.transpose %w [1, 0] : tensor<8x128xf16> to tensor<128x8xf16>
  %y = partita.matmul %x, %t : (tensor<2x128xf16>, tensor<128x8xf16>) -> tensor<2x8xf16>
  return %y : tensor<2x8xf16>
}

// CHECK: kernel.decode {{.*}} high ({{.*}}) as <unsigned 5, bias = 16> interleave 4 if
// CHECK: arith.subf
// CHECK: arith.mulf
// CHECK-LABEL: @an_embedding_decodes_only_its_rows
// CHECK-NOT: tensor<32x64xf32
// CHECK: return
func.func @an_embedding_decodes_only_its_rows(
    %ids: tensor<3xi64>, %codes: tensor<2x8x64xui8>, %high: tensor<2x2x64xui8>,
    %zeros: tensor<32x2xi8>, %scales: tensor<2x2x16xf16>) -> tensor<3x64xf32> {
  %w = partita.decode %codes high %high zeros %zeros scales %scales as <unsigned 5, bias = 16> group [1, 32]
      : (tensor<2x8x64xui8>, tensor<2x2x64xui8>, tensor<32x2xi8>, tensor<2x2x16xf16>) -> tensor<32x64xf32>
  %rows = partita.broadcast %ids dims [0] : tensor<3xi64> to tensor<3x64xi64>
  %y = partita.gather %w[%rows, dim 1] : (tensor<32x64xf32>, tensor<3x64xi64>) -> tensor<3x64xf32>
  return %y : tensor<3x64xf32>
}
