// RUN: partita-opt %s --place-propagate --partita-decompose --partita-fuse -split-input-file | FileCheck %s

// CHECK: kernel.func
// CHECK-NEXT: %[[MEAN:.*]] = kernel.uniform
// CHECK: kernel.reduce sum
// CHECK: %[[SCALE:.*]] = kernel.uniform
// CHECK: arith.subf %{{.*}}, %[[MEAN]]
// CHECK: math.rsqrt
// CHECK: kernel.matmul [1, 1, 8, 64]
// CHECK: arith.mulf %{{.*}}, %[[SCALE]]
// CHECK-LABEL: @a_norm_joins_each_product_of_its_row
// CHECK-NEXT: schedule.dispatch @matmul
// CHECK-NEXT: schedule.dispatch @matmul
// CHECK-NEXT: return
func.func @a_norm_joins_each_product_of_its_row(%x: tensor<1x64xf32>, %g: tensor<64xf32>,
    %v: tensor<64x8xf32>, %w: tensor<64x8xf32>) -> (tensor<1x8xf32>, tensor<1x8xf32>) {
  %0 = partita.layer_norm %x, %g, %g eps 1.0e-5 : (tensor<1x64xf32>, tensor<64xf32>, tensor<64xf32>) -> tensor<1x64xf32>
  %1 = partita.matmul %0, %v : (tensor<1x64xf32>, tensor<64x8xf32>) -> tensor<1x8xf32>
  %2 = partita.matmul %0, %w : (tensor<1x64xf32>, tensor<64x8xf32>) -> tensor<1x8xf32>
  return %1, %2 : tensor<1x8xf32>, tensor<1x8xf32>
}

// -----

// CHECK-LABEL: @a_gate_joins_the_next_product
// CHECK-SAME: (%[[X:[^:]*]]: {{[^%]*}}%[[W:[^:]*]]:
// CHECK-NEXT: %[[GATE:.*]] = schedule.dispatch @matmul{{.*}}(%[[X]], %[[W]])
// CHECK-NEXT: %[[UP:.*]] = schedule.dispatch @matmul{{.*}}(%[[X]], %{{[^,]*}}) :
// CHECK-NEXT: schedule.dispatch @matmul{{.*}}(%[[GATE]], %[[UP]], %[[W]])
// CHECK-NEXT: return
func.func @a_gate_joins_the_next_product(%x: tensor<1x8xf32>, %w: tensor<8x8xf32>, %v: tensor<8x8xf32>)
    -> tensor<1x8xf32> {
  %0 = partita.matmul %x, %w : (tensor<1x8xf32>, tensor<8x8xf32>) -> tensor<1x8xf32>
  %gate = partita.tanh %0 : tensor<1x8xf32>
  %up = partita.matmul %x, %v : (tensor<1x8xf32>, tensor<8x8xf32>) -> tensor<1x8xf32>
  %1 = partita.mul %gate, %up : tensor<1x8xf32>
  %2 = partita.matmul %1, %w : (tensor<1x8xf32>, tensor<8x8xf32>) -> tensor<1x8xf32>
  return %2 : tensor<1x8xf32>
}

// -----

// CHECK-LABEL: @costly_ops_and_several_rows_stay_out
// CHECK-NEXT: schedule.dispatch @exp
// CHECK-NEXT: schedule.dispatch @matmul
// CHECK-NEXT: schedule.dispatch @neg
// CHECK-NEXT: schedule.dispatch @matmul
func.func @costly_ops_and_several_rows_stay_out(%x: tensor<1x8xf32>, %y: tensor<2x8xf32>, %w: tensor<8x8xf32>)
    -> (tensor<1x8xf32>, tensor<2x8xf32>) {
  %0 = partita.exp %x : tensor<1x8xf32>
  %1 = partita.matmul %0, %w : (tensor<1x8xf32>, tensor<8x8xf32>) -> tensor<1x8xf32>
  %2 = partita.neg %y : tensor<2x8xf32>
  %3 = partita.matmul %2, %w : (tensor<2x8xf32>, tensor<8x8xf32>) -> tensor<2x8xf32>
  return %1, %3 : tensor<1x8xf32>, tensor<2x8xf32>
}
