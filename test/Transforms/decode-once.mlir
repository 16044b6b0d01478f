// RUN: partita-opt %s --partita-decode-once | FileCheck %s

// CHECK-LABEL: @each_product_gets_a_copy
// CHECK-NEXT: partita.decode
// CHECK-NEXT: partita.materialize
// CHECK-NEXT: partita.transpose
// CHECK-NEXT: partita.matmul
// CHECK-NEXT: partita.decode
// CHECK-NEXT: partita.materialize
// CHECK-NEXT: partita.matmul
func.func @each_product_gets_a_copy(%x: tensor<256x1024xbf16>, %codes: tensor<1024x512xui8>) -> tensor<256x1024xbf16> {
  %w = partita.decode %codes as <signed 4> group [1, 1] : (tensor<1024x512xui8>) -> tensor<1024x1024xbf16>
  %t = partita.transpose %w [1, 0] : tensor<1024x1024xbf16> to tensor<1024x1024xbf16>
  %y = partita.matmul %x, %t : (tensor<256x1024xbf16>, tensor<1024x1024xbf16>) -> tensor<256x1024xbf16>
  %z = partita.matmul %y, %w : (tensor<256x1024xbf16>, tensor<1024x1024xbf16>) -> tensor<256x1024xbf16>
  return %z : tensor<256x1024xbf16>
}

// CHECK-LABEL: @fewer_rows_decode_as_they_go
// CHECK-NOT: partita.materialize
func.func @fewer_rows_decode_as_they_go(%x: tensor<255x1024xbf16>, %codes: tensor<1024x512xui8>) -> tensor<255x1024xbf16> {
  %w = partita.decode %codes as <signed 4> group [1, 1] : (tensor<1024x512xui8>) -> tensor<1024x1024xbf16>
  %t = partita.transpose %w [1, 0] : tensor<1024x1024xbf16> to tensor<1024x1024xbf16>
  %y = partita.matmul %x, %t : (tensor<255x1024xbf16>, tensor<1024x1024xbf16>) -> tensor<255x1024xbf16>
  %z = partita.matmul %y, %w : (tensor<255x1024xbf16>, tensor<1024x1024xbf16>) -> tensor<255x1024xbf16>
  return %z : tensor<255x1024xbf16>
}
