// RUN: partita-opt %s --partita-place-pipeline --partita-fuse-pipeline --partita-schedule-pipeline=bucket-bytes=64 | FileCheck %s

!t = tensor<8xf32>

// Kernels write straight to the results, which are summed there. The first
// bucket is full at two, and leaves before the third kernel runs.
// CHECK-LABEL: schedule.func @fills
// CHECK: %[[A:.*]] = schedule.output
// CHECK: %[[B:.*]] = schedule.output
// CHECK: %[[C:.*]] = schedule.output
// CHECK-NOT: schedule.copy
// CHECK: schedule.collective all_reduce over "dp" processes() writes(%[[A]], %[[B]]) counts [8, 8] of f32 on 0 stream 3
// CHECK-NEXT: schedule.launch {{.*}} writes(%[[C]]) on 0 stream 0
// CHECK: schedule.collective all_reduce over "dp" processes() writes(%[[C]]) counts [8]
func.func @fills(%x: !t) -> (!t, !t, !t) {
  %0 = partita.exp %x : !t
  %a = place.all_reduce %0 : !t to !t
  %1 = partita.neg %x : !t
  %b = place.all_reduce %1 : !t to !t
  %2 = partita.abs %x : !t
  %c = place.all_reduce %2 : !t to !t
  return %a, %b, %c : !t, !t, !t
}

// An input is copied first, and a bucket leaves before its result is used.
// CHECK-LABEL: schedule.func @needed
// CHECK: schedule.copy %{{.*}} to %[[COPY:.*]] bytes
// CHECK: schedule.collective all_reduce over "dp" processes() writes(%[[COPY]]) counts [8]
// CHECK: schedule.wait
// CHECK: schedule.launch {{.*}}(%[[COPY]])
// CHECK: schedule.collective
func.func @needed(%x: !t) -> !t {
  %0 = place.all_reduce %x : !t to !t
  %1 = partita.exp %0 : !t
  %2 = place.all_reduce %1 : !t to !t
  return %2 : !t
}
