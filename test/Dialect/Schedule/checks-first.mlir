// RUN: partita-opt %s --partita-place-pipeline --partita-fuse-pipeline \
// RUN:   --partita-schedule-pipeline | FileCheck %s

!square = tensor<4x4xf32>
!cache = tensor<9x4xf32>
!indices = tensor<4x4xi64>

// CHECK-LABEL: schedule.func @a_scatter_is_checked_apart
// CHECK: %[[CACHE:.*]] = schedule.input : tensor<9x4xf32
// CHECK: %[[STATUS:.*]] = schedule.status
// CHECK: schedule.launch {{.*}} writes(%{{.*}}, %[[STATUS]])
// CHECK-NEXT: schedule.launch {{.*}} writes(%[[CACHE]])
// CHECK-NEXT: }
func.func @a_scatter_is_checked_apart(%cache: !cache, %x: !square, %at: !indices) {
  %0 = partita.scatter %x into %cache[%at, dim 1] : (!square, !cache, !indices) -> !cache
  partita.update %cache with %0 : !cache, !cache
  return
}

// CHECK-LABEL: schedule.func @an_update_waits_for_the_check_alone
// CHECK: %[[WEIGHT:.*]] = schedule.input
// CHECK: %[[STATUS:.*]] = schedule.status
// CHECK: schedule.launch {{.*}} writes(%{{.*}}, %[[STATUS]])
// CHECK-NEXT: schedule.launch {{.*}} writes(%[[WEIGHT]])
// CHECK-NEXT: schedule.launch @matmul
func.func @an_update_waits_for_the_check_alone(%w: !square, %x: !square, %at: !indices) -> !square {
  %0 = partita.add %w, %x : !square
  %1 = partita.matmul %x, %x : (!square, !square) -> !square
  %2 = partita.gather %1[%at, dim 1] : (!square, !indices) -> !square
  partita.update %w with %0 : !square, !square
  return %2 : !square
}

// CHECK-LABEL: schedule.func @a_scatter_that_a_check_needs_is_undone
// CHECK: %[[CACHE:.*]] = schedule.input : tensor<9x4xf32
// CHECK-NOT: schedule.copy
// CHECK: schedule.launch {{.*}}%[[CACHE]]{{.*}} writes(%[[OLD:[0-9]+]])
// CHECK-NEXT: schedule.launch {{.*}} writes(%[[CACHE]])
// CHECK: schedule.launch {{.*}}%[[OLD]]{{.*}} writes(%[[CACHE]]) on 0 stream 0 {undoes}
// CHECK-NEXT: }
func.func @a_scatter_that_a_check_needs_is_undone(%cache: !cache, %x: !square, %at: !indices) -> tensor<9x4xf32> {
  %0 = partita.scatter %x into %cache[%at, dim 1] : (!square, !cache, !indices) -> !cache
  %1 = partita.matmul %0, %x : (!cache, !square) -> !cache
  %computed = partita.cast %1 : !cache to tensor<9x4xi64>
  %2 = partita.gather %x[%computed, dim 1] : (!square, tensor<9x4xi64>) -> !cache
  partita.update %cache with %0 : !cache, !cache
  return %2 : !cache
}

// CHECK-LABEL: schedule.func @a_map_that_checks_is_written_last
// CHECK: %[[X:.*]] = schedule.input
// CHECK: schedule.launch
// CHECK-NEXT: schedule.copy %{{.*}} to %[[X]]
func.func @a_map_that_checks_is_written_last(%x: !indices, %y: !indices) {
  %0 = partita.div %x, %y : !indices
  partita.update %x with %0 : !indices, !indices
  return
}

// CHECK-LABEL: schedule.func @scratch_waits_for_no_check
// CHECK-SAME: partita.scratch_state
// CHECK: %[[CACHE:.*]] = schedule.input : tensor<9x4xf32
// CHECK: %[[STATUS:.*]] = schedule.status
// CHECK-NOT: schedule.launch
// CHECK: schedule.launch {{.*}} writes(%[[CACHE]], %[[STATUS]])
// CHECK-NEXT: }
func.func @scratch_waits_for_no_check(%cache: !cache, %x: !square, %at: !indices)
    attributes {partita.scratch_state} {
  %0 = partita.scatter %x into %cache[%at, dim 1] : (!square, !cache, !indices) -> !cache
  partita.update %cache with %0 : !cache, !cache
  return
}
