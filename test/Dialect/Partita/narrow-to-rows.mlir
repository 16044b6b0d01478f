// RUN: partita-opt %s --partita-narrow-to-rows | FileCheck %s

!rows = tensor<?xi64, #partita.sizes<rows>>
!picks = tensor<?x8xi64, #partita.sizes<rows>>
!state = tensor<?x8xf32, #partita.sizes<tokens>>
!last = tensor<?x8xf32, #partita.sizes<rows>>
!matrix = tensor<8x8xf32>

// CHECK-LABEL: @after_the_last_mixing
// CHECK: %[[MIXED:.*]] = partita.sequence_convolution %arg0
// CHECK: %[[PICKED:.*]] = partita.gather %[[MIXED]]
// CHECK: %[[PRODUCT:.*]] = partita.matmul %[[PICKED]], %arg1 : {{.*}} -> tensor<?x8xf32, #partita.sizes<{{.*}}rows
// CHECK: %[[RESIDUAL:.*]] = partita.gather %arg0
// CHECK: %[[SUM:.*]] = partita.add %[[RESIDUAL]], %[[PRODUCT]]
// CHECK-NEXT: return %[[SUM]]
func.func @after_the_last_mixing(%x: !state, %w: !matrix, %rows: !rows) -> !last
    attributes {partita.symbols = #partita.symbols<tokens in [1, 99], rows>} {
  %mixed = partita.sequence_convolution %x, %w : (!state, !matrix) -> !state
  %product = partita.matmul %mixed, %w : (!state, !matrix) -> !state
  %sum = partita.add %x, %product : !state
  %picks = partita.broadcast %rows dims [0] : !rows to !picks
  %last = partita.gather %sum[%picks, dim 1] : (!state, !picks) -> !last
  return %last : !last
}

// CHECK-LABEL: @needed_whole
// CHECK: %[[PRODUCT:.*]] = partita.matmul %arg0
// CHECK: partita.gather %[[PRODUCT]]
func.func @needed_whole(%x: !state, %w: !matrix, %rows: !rows) -> (!last, !state)
    attributes {partita.symbols = #partita.symbols<tokens, rows>} {
  %product = partita.matmul %x, %w : (!state, !matrix) -> !state
  %picks = partita.broadcast %rows dims [0] : !rows to !picks
  %last = partita.gather %product[%picks, dim 1] : (!state, !picks) -> !last
  return %last, %product : !last, !state
}

// CHECK-LABEL: @other_rows_in_each_column
// CHECK: %[[PRODUCT:.*]] = partita.matmul %arg0
// CHECK: partita.gather %[[PRODUCT]]
func.func @other_rows_in_each_column(%x: !state, %w: !matrix, %columns: tensor<8xi64>) -> !last
    attributes {partita.symbols = #partita.symbols<tokens, rows>} {
  %product = partita.matmul %x, %w : (!state, !matrix) -> !state
  %picks = partita.broadcast %columns dims [1] : tensor<8xi64> to !picks
  %last = partita.gather %product[%picks, dim 1] : (!state, !picks) -> !last
  return %last : !last
}
