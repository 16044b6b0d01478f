// RUN: partita-opt %s --place-propagate=tensor-parallel=2 --place-shard | FileCheck %s

// In a step, a declared split does not end the search for pairs, and a pair
// holds although the halves of its joint gate have to be gathered.

// CHECK: partita.weight "gate_up" {{.*}} split = 1>
// CHECK: partita.weight "down" {{.*}} split = 0>
// CHECK: partita.weight "head" {{.*}} split = 1>
func.func @step(%x: tensor<3x8xf32>) -> tensor<3x8xf32> attributes {partita.unchecked} {
  %gate_up = partita.weight "gate_up" : tensor<8x16xf32>
  %joint = partita.matmul %x, %gate_up : (tensor<3x8xf32>, tensor<8x16xf32>) -> tensor<3x16xf32>
  %gate = partita.slice %joint from [0, 0] step [1, 1] : tensor<3x16xf32> to tensor<3x8xf32>
  %up = partita.slice %joint from [0, 8] step [1, 1] : tensor<3x16xf32> to tensor<3x8xf32>
  %gated = partita.mul %gate, %up : tensor<3x8xf32>
  %down = partita.weight "down" : tensor<8x8xf32>
  %y = partita.matmul %gated, %down : (tensor<3x8xf32>, tensor<8x8xf32>) -> tensor<3x8xf32>
  %head = partita.weight "head" {place.split = 1} : tensor<8x8xf32>
  %logits = partita.matmul %y, %head : (tensor<3x8xf32>, tensor<8x8xf32>) -> tensor<3x8xf32>
  return %logits : tensor<3x8xf32>
}
