// RUN: partita-opt %s --place-propagate --place-shard | FileCheck %s --check-prefix=SHARD
// RUN: partita-opt %s --partita-place-pipeline | FileCheck %s --check-prefix=PARTS
// RUN: partita-opt %s --place-microbatch=count=2 | FileCheck %s --check-prefix=BATCH

!x = tensor<2x4x8x8xf32>
!heads = tensor<2x4x8x8xf32, #place.on<[gpu 0, gpu 1], split = 1>>
!row = tensor<2x4x8x1xf32>

// SHARD: partita.attention {{.*}} -> (tensor<2x4x8x8xf32, {{.*}}split = 1>>, tensor<2x4x8x1xf32, {{.*}}split = 1>>)
// PARTS: partita.attention {{.*}} -> (tensor<2x2x8x8xf32, #place.on<gpu 0>>, tensor<2x2x8x1xf32, #place.on<gpu 0>>)
// PARTS: partita.attention {{.*}} -> (tensor<2x2x8x8xf32, #place.on<gpu 1>>, tensor<2x2x8x1xf32, #place.on<gpu 1>>)
// BATCH: %[[O0:.*]], %[[L0:.*]] = partita.attention {{.*}} -> (tensor<1x4x8x8xf32>, tensor<1x4x8x1xf32>)
// BATCH: %[[O1:.*]], %[[L1:.*]] = partita.attention
// BATCH: partita.concat %[[O0]], %[[O1]] dim 0
// BATCH: partita.concat %[[L0]], %[[L1]] dim 0
func.func @attention(%q: !heads, %k: !x) -> (!x, !row) {
  %o, %l = partita.attention %q, %k, %k scale 1.0 : (!heads, !x, !x) -> (!x, !row)
  return %o, %l : !x, !row
}
