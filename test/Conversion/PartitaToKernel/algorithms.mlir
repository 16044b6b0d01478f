// RUN: partita-opt %s -split-input-file -partita-place-pipeline -partita-fuse-pipeline | FileCheck %s --check-prefixes=CHECK,HOST
// RUN: partita-opt %s -split-input-file -partita-place-pipeline -partita-fuse-pipeline=target=cuda | FileCheck %s --check-prefixes=CHECK,GPU
// RUN: partita-opt %s -split-input-file -partita-place-pipeline -partita-fuse-pipeline -kernel-expand-gelu | FileCheck %s --check-prefix=EXPANDED

// The host sorts in one kernel, which computes the keys too. A GPU merges in
// three rounds.
// HOST: kernel.sort [1, 49152, 50] key
// HOST: arith.bitcast
// HOST-COUNT-2: schedule.dispatch
// HOST-NOT: schedule.dispatch
// GPU-NOT: kernel.sort
// GPU-COUNT-3: schedule.dispatch @reduce_kernel
// GPU-NOT: schedule.dispatch @reduce_kernel
// CHECK: return
func.func @top(%x: tensor<1x49152xf32>) -> tensor<1x50xf32> {
  %0:2 = partita.top_k %x dim 1 count [50] : (tensor<1x49152xf32>) -> (tensor<1x50xf32>, tensor<1x50xi64>)
  return %0#0 : tensor<1x50xf32>
}

// -----

// A term reads back the result.
// CHECK: kernel.func {{.*}}, %[[RESULT:arg2]]: memref<?xf32>) {
// CHECK: kernel.recurrence [3, 2, 4] term
// CHECK: kernel.load %[[RESULT]][
// CHECK: arith.divf
// CHECK: kernel.store %{{.*}}, %[[RESULT]][
func.func @solve(%a: tensor<3x4x4xf32>, %b: tensor<3x4x2xf32>) -> tensor<3x4x2xf32> {
  %0 = partita.triangular_solve %a, %b : (tensor<3x4x4xf32>, tensor<3x4x2xf32>) -> tensor<3x4x2xf32>
  return %0 : tensor<3x4x2xf32>
}

// -----

// CHECK: kernel.tanh_gelu %{{.*}} : f32
// CHECK: math.erf
// EXPANDED-NOT: kernel.tanh_gelu
// EXPANDED: math.tanh
func.func @gelu(%x: tensor<8xbf16>) -> tensor<8xbf16> {
  %0 = partita.gelu tanh %x : tensor<8xbf16>
  %1 = partita.gelu %0 : tensor<8xbf16>
  return %1 : tensor<8xbf16>
}
