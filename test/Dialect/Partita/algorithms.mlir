// RUN: partita-opt %s -canonicalize | partita-opt -emit-bytecode | partita-opt | FileCheck %s
// RUN: partita-opt %s -partita-decompose | FileCheck %s --check-prefix=PARTS

// CHECK-LABEL: @sort
// CHECK: partita.sort descending %arg0 dim 0 :
// CHECK: partita.top_k smallest %arg0 dim 1 count [3] :
// PARTS-LABEL: @sort
// PARTS: partita.argsort %{{.*}} count [2] : (tensor<9x2xi32>) -> tensor<9x2xi64>
// PARTS: partita.argsort %{{.*}} count [3] : (tensor<2x9xi32>) -> tensor<2x3xi64>
func.func @sort(%x: tensor<2x9xf16>) -> (tensor<2x9xf16>, tensor<2x3xi64>) {
  %0:2 = partita.sort descending %x dim 0 : (tensor<2x9xf16>) -> (tensor<2x9xf16>, tensor<2x9xi64>)
  %1:2 = partita.top_k smallest %x dim 1 count [3] : (tensor<2x9xf16>) -> (tensor<2x3xf16>, tensor<2x3xi64>)
  return %0#0, %1#1 : tensor<2x9xf16>, tensor<2x3xi64>
}

// CHECK-LABEL: @experts
// CHECK: partita.grouped_matmul %arg0, %arg1 ends %arg2 :
// The two products share one table of blocks.
// PARTS-LABEL: @experts
// PARTS: partita.scan
// PARTS-NOT: partita.scan
// PARTS: return
func.func @experts(%x: tensor<6x4xf32>, %w: tensor<3x4x4xf32>, %ends: tensor<3xi32>) -> tensor<6x4xf32> {
  %0 = partita.grouped_matmul %x, %w ends %ends : (tensor<6x4xf32>, tensor<3x4x4xf32>, tensor<3xi32>) -> tensor<6x4xf32>
  %1 = partita.grouped_matmul %0, %w ends %ends : (tensor<6x4xf32>, tensor<3x4x4xf32>, tensor<3xi32>) -> tensor<6x4xf32>
  return %1 : tensor<6x4xf32>
}

// PARTS-LABEL: @experts_of_one_token
// PARTS-NOT: partita.scan
// PARTS: partita.matmul {{.*}} : (tensor<2x1x4xf32>, tensor<2x4x4xf32>)
func.func @experts_of_one_token(%x: tensor<2x4xf32>, %w: tensor<3x4x4xf32>, %ends: tensor<3xi32>) -> tensor<2x4xf32>
    attributes {partita.unchecked} {
  %0 = partita.grouped_matmul %x, %w ends %ends : (tensor<2x4xf32>, tensor<3x4x4xf32>, tensor<3xi32>) -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: @solve
// CHECK: partita.triangular_solve upper unit %arg0, %arg1 :
func.func @solve(%a: tensor<4x4xf32>, %b: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %0 = partita.triangular_solve upper unit %a, %b : (tensor<4x4xf32>, tensor<4x2xf32>) -> tensor<4x2xf32>
  return %0 : tensor<4x2xf32>
}

// CHECK-LABEL: @philox
// CHECK: partita.philox key %arg0 stream %arg0 counter %arg1 :
func.func @philox(%key: tensor<8xi64>, %counter: tensor<8xi64>) -> tensor<8xi64> {
  %0 = partita.philox key %key stream %key counter %counter : (tensor<8xi64>, tensor<8xi64>, tensor<8xi64>) -> tensor<8xi64>
  return %0 : tensor<8xi64>
}

// CHECK-LABEL: @gelu_spelled_out
// CHECK-NEXT: %[[GELU:.*]] = partita.gelu tanh %arg0 : tensor<8xf32>
// CHECK-NEXT: return %[[GELU]]
func.func @gelu_spelled_out(%x: tensor<8xf32>) -> tensor<8xf32> {
  %half = partita.full(0.5 : f32) : tensor<8xf32>
  %one = partita.full(1.0 : f32) : tensor<8xf32>
  %cubic = partita.full(0.044715 : f32) : tensor<8xf32>
  %factor = partita.full(0.7978845608 : f32) : tensor<8xf32>
  %0 = partita.mul %x, %x : tensor<8xf32>
  %1 = partita.mul %0, %x : tensor<8xf32>
  %2 = partita.mul %cubic, %1 : tensor<8xf32>
  %3 = partita.add %x, %2 : tensor<8xf32>
  %4 = partita.mul %factor, %3 : tensor<8xf32>
  %5 = partita.tanh %4 : tensor<8xf32>
  %6 = partita.add %one, %5 : tensor<8xf32>
  %7 = partita.mul %half, %x : tensor<8xf32>
  %8 = partita.mul %7, %6 : tensor<8xf32>
  return %8 : tensor<8xf32>
}
