// RUN: partita-opt %s --place-propagate --partita-pack-weights=panel-width=16 | FileCheck %s

place.device_map ["" = 0, "far" = 1, "stored" = "cpu"]

// CHECK-LABEL: @panels
// CHECK: schedule.frozen {{.*}} : tensor<1x2x4x16xf32
// CHECK: partita.matmul {{.*}} = 16 : i64}
func.func @panels(%x: tensor<2x4xf32>) -> tensor<2x20xf32> {
  %w = partita.weight "w" : tensor<4x20xf32>
  %0 = partita.matmul %x, %w : (tensor<2x4xf32>, tensor<4x20xf32>) -> tensor<2x20xf32>
  return %0 : tensor<2x20xf32>
}

// CHECK-LABEL: @an_offloaded_weight_is_not_kept
// CHECK-NOT: schedule.frozen
func.func @an_offloaded_weight_is_not_kept(%x: tensor<2x4xf32>) -> tensor<2x20xf32> {
  %w = partita.weight "stored" : tensor<4x20xf32>
  %0 = partita.matmul %x, %w : (tensor<2x4xf32>, tensor<4x20xf32>) -> tensor<2x20xf32>
  return %0 : tensor<2x20xf32>
}

// CHECK-LABEL: @a_tied_weight_moves_once
// CHECK: %[[MOVED:.*]] = place.transfer
// CHECK-NEXT: schedule.frozen %[[MOVED]]
func.func @a_tied_weight_moves_once(%x: tensor<4xf32>) -> tensor<4xf32> {
  %w = partita.weight "w" : tensor<4xf32>
  %0 = partita.mul %x, %w : tensor<4xf32> loc("far")
  return %0 : tensor<4xf32>
}
