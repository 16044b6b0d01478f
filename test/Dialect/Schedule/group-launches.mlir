// RUN: partita-opt %s --partita-place-pipeline --partita-fuse-pipeline --schedule-bufferize \
// RUN:   --schedule-group-launches -split-input-file | FileCheck %s

!row = tensor<2x8xf32>
!w = tensor<8x8xf32>

// The second product passes the map that waits for the first.
// CHECK: kernel.func @[[PRODUCTS:matmuls.*]](
// CHECK-NEXT: kernel.group
// CHECK-COUNT-2: kernel.matmul
// CHECK-LABEL: schedule.func @siblings
// CHECK: schedule.launch @[[PRODUCTS]](%{{[0-9]+}}, %{{[0-9]+}}, %{{[0-9]+}}) writes(%[[A:.*]], %[[B:.*]]) on
// CHECK-NEXT: schedule.launch @group_kernel(%[[A]], %[[B]]) writes(%{{.*}}, %{{.*}}) on
// CHECK-NOT: schedule.launch
func.func @siblings(%x: !row, %v: !w, %w: !w) -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = partita.matmul %x, %v : (!row, !w) -> !row
  %1 = partita.reduce sum %0 dims [1] : !row to tensor<2xf32>
  %2 = partita.matmul %x, %w : (!row, !w) -> !row
  %3 = partita.reduce max %2 dims [1] : !row to tensor<2xf32>
  return %1, %3 : tensor<2xf32>, tensor<2xf32>
}

// -----

!t = tensor<8xf32>

// CHECK-NOT: kernel.group
// CHECK-LABEL: schedule.func @a_write_stays_behind_a_read
// CHECK-COUNT-2: schedule.launch
func.func @a_write_stays_behind_a_read(%x: !t) -> !t {
  %0 = partita.exp %x : !t
  %1 = partita.neg %x : !t
  partita.update %x with %1 : !t, !t
  return %0 : !t
}

// CHECK-LABEL: schedule.func @nothing_passes_a_collective
// CHECK: schedule.launch
// CHECK-NEXT: schedule.collective
// CHECK-NEXT: schedule.launch
func.func @nothing_passes_a_collective(%x: !t) -> (!t, !t) {
  %0 = partita.exp %x : !t
  %1 = place.all_reduce %0 : !t to !t
  %2 = partita.neg %x : !t
  return %1, %2 : !t, !t
}

!large = tensor<4096x4096xf32>

// CHECK-LABEL: schedule.func @large_kernels_stay_alone
// CHECK-COUNT-4: schedule.launch
func.func @large_kernels_stay_alone(%x: !large, %w: !large) -> (!large, !large, !large, !large) {
  %0 = partita.exp %x : !large
  %1 = partita.neg %x : !large
  %2 = partita.matmul %x, %w : (!large, !large) -> !large
  %3 = partita.matmul %x, %x : (!large, !large) -> !large
  return %0, %1, %2, %3 : !large, !large, !large, !large
}
