// RUN: partita-opt %s --place-propagate --place-shard | FileCheck %s --check-prefix=SHARDED
// RUN: partita-opt %s --partita-place-pipeline | FileCheck %s

#grid = #place.mesh<[gpu 0, gpu 1, gpu 2, gpu 3] as [dp = 2, tp = 2]>
!batch = tensor<4x6xf32, #place.on<#grid, split = [dp = 0]>>

// SHARDED: partita.weight "up" {{.*}}split = [tp = 1]>>
// SHARDED: partita.tanh {{.*}}split = [dp = 0, tp = 1]>>
// SHARDED: partita.matmul {{.*}}split = [dp = 0], partial = [tp]>>

// CHECK: %arg2: tensor<2x6xf32, #place.on<gpu 2>> {place.position = 0 : i64, place.shard = array<i64: 0, 1, 2>}
// CHECK: partita.weight "up" {place.shard = array<i64: 1, 0, 2>} : tensor<6x4xf32, #place.on<gpu 2>>
// CHECK-NOT: place.transfer
// CHECK: place.collective all_reduce %{{.*}} -> (tensor<2x6xf32, #place.on<gpu 0>>, tensor<2x6xf32, #place.on<gpu 1>>)
// CHECK: place.collective all_reduce %{{.*}} -> (tensor<2x6xf32, #place.on<gpu 2>>, tensor<2x6xf32, #place.on<gpu 3>>)
// CHECK: place.collective all_reduce over "dp" {{.*}} -> (tensor<6xf32, #place.on<gpu 0>>, tensor<6xf32, #place.on<gpu 2>>)
// CHECK-NOT: place.{{transfer|collective}}
// CHECK: return
func.func @perceptron(%x: !batch {place.split = "auto"}) -> tensor<6xf32> {
  %up = partita.weight "up" : tensor<6x8xf32>
  %down = partita.weight "down" : tensor<8x6xf32>
  %0 = partita.matmul %x, %up : (!batch, tensor<6x8xf32>) -> tensor<4x8xf32>
  %1 = partita.tanh %0 : tensor<4x8xf32>
  %2 = partita.matmul %1, %down : (tensor<4x8xf32>, tensor<8x6xf32>) -> tensor<4x6xf32>
  %3 = partita.reduce sum %2 dims [0] : tensor<4x6xf32> to tensor<6xf32>
  return %3 : tensor<6xf32>
}
