// Three functions over two globals. `append` writes the projection of its input
// into the next row of a cache, which a session keeps from call to call.
//
//   partita-run stateful.mlir --function=append --input=1x2xf32=1,2 \
//       --function=append --input=1x2xf32=3,4 --function=total

!cache = tensor<8x4xf32>
!row = tensor<1x4xf32>

partita.global @cache {place.split = 1} : !cache
partita.global @length : tensor<i64>

func.func @append(%x: tensor<1x2xf32>) {
  %w = partita.constant dense<[[1.0, 0.0, 1.0, 2.0], [0.0, 1.0, 1.0, 0.0]]> : tensor<2x4xf32>
  %row = partita.matmul %x, %w : (tensor<1x2xf32>, tensor<2x4xf32>) -> !row

  %length = partita.read @length : tensor<i64>
  %at = partita.broadcast %length dims [] : tensor<i64> to tensor<1x4xi64>
  %cache = partita.read @cache : !cache
  %written = partita.scatter %row into %cache[%at, dim 1] : (!row, !cache, tensor<1x4xi64>) -> !cache
  partita.update %cache with %written : !cache, !cache

  %one = partita.full(1 : i64) : tensor<i64>
  %longer = partita.add %length, %one : tensor<i64>
  partita.update %length with %longer : tensor<i64>, tensor<i64>
  return
}

func.func @total() -> (tensor<4xf32>, tensor<i64>) {
  %cache = partita.read @cache : !cache
  %sums = partita.reduce sum %cache dims [0] : !cache to tensor<4xf32>
  %length = partita.read @length : tensor<i64>
  return %sums, %length : tensor<4xf32>, tensor<i64>
}

func.func @clear() {
  %cache = partita.read @cache : !cache
  %zeros = partita.full(0.0 : f32) : !cache
  partita.update %cache with %zeros : !cache, !cache
  %length = partita.read @length : tensor<i64>
  %zero = partita.full(0 : i64) : tensor<i64>
  partita.update %length with %zero : tensor<i64>, tensor<i64>
  return
}
