// Upstream's ops, with constants in the place of weights.
!row = tensor<1x2xf32>
!matrix = tensor<2x2xf32>

func.func @main(%x: !row) -> !row {
  %a = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !matrix
  %b = arith.constant dense<[[0.0, 1.0], [-1.0, 2.0]]> : !matrix
  %zero = arith.constant dense<0.0> : !row
  %0 = linalg.matmul ins(%x, %a : !row, !matrix) outs(%zero : !row) -> !row
  %1 = linalg.matmul ins(%0, %b : !row, !matrix) outs(%zero : !row) -> !row
  return %1 : !row
}
