// RUN: partita-opt %s --place-propagate --partita-decompose --partita-fuse | FileCheck %s

// The pivot is read once for its row, so what computes the input needs no kernel of its own.
// CHECK: kernel.rows
// CHECK: %[[FIRST:.*]] = kernel.load
// CHECK-NEXT: %[[PIVOT:.*]] = math.exp %[[FIRST]]
// CHECK-NEXT: kernel.reduce sum
// CHECK: arith.subf %{{.*}}, %[[PIVOT]]
// CHECK-LABEL: @layer_norm
// CHECK-NEXT: schedule.dispatch
// CHECK-NEXT: return
func.func @layer_norm(%x: tensor<4x64xf32>, %w: tensor<64xf32>) -> tensor<4x64xf32> {
  %0 = partita.exp %x : tensor<4x64xf32>
  %1 = partita.layer_norm %0, %w, %w eps 1.0e-5
      : (tensor<4x64xf32>, tensor<64xf32>, tensor<64xf32>) -> tensor<4x64xf32>
  return %1 : tensor<4x64xf32>
}
