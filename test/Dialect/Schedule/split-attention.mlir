// RUN: partita-opt %s --partita-place-pipeline --partita-fuse --schedule-split-attention > %t
// RUN: FileCheck %s < %t
// RUN: partita-opt %t --partita-schedule-pipeline --partita-codegen-pipeline=target=host -o /dev/null

!q = tensor<1x8x1x64xf16>
!short = tensor<1x2x100x64xf16>
!long = tensor<1x2x1000x64xf16>
!repeated = tensor<1x8x1000x64xf16>
!rows = tensor<1x8x1x1xf32>

// CHECK: kernel.attention [1, 2, 4, 100, 64, 64]
// CHECK-LABEL: func.func @shared_heads_become_queries
// CHECK-NEXT: schedule.dispatch
// CHECK-NEXT: return
func.func @shared_heads_become_queries(%q: !q, %k: !short) -> !q {
  %0 = partita.attention %q, %k, %k scale 0.125 : (!q, !short, !short) -> !q
  return %0 : !q
}

// CHECK: kernel.attention [2, 7, 4, 192, 64, 64]
// CHECK: kernel.load {{.*}} if
// CHECK: statistics(
// CHECK: kernel.rows
// CHECK-LABEL: func.func @a_long_cache_is_split
// CHECK-NEXT: %[[PARTS:.*]] = schedule.dispatch @attention_parts{{.*}} -> tensor<1x2x7x4x72xf32
// CHECK-NEXT: schedule.dispatch @{{.*}}(%[[PARTS]])
// CHECK-NEXT: return
func.func @a_long_cache_is_split(%q: !q, %k: !long) -> !q {
  %0 = partita.broadcast %k dims [0, 1, 3, 4] : !long to tensor<1x2x4x1000x64xf16>
  %1 = partita.reshape %0 : tensor<1x2x4x1000x64xf16> to !repeated
  %2 = partita.attention %q, %1, %1 scale 0.125 : (!q, !repeated, !repeated) -> !q
  return %2 : !q
}

// The second kernel gives the log-sum-exp too.
// CHECK: kernel.rows
// CHECK: math.log
// CHECK-LABEL: func.func @two_results
// CHECK-NEXT: schedule.dispatch @attention_parts
// CHECK-NEXT: %{{.*}}:2 = schedule.dispatch
func.func @two_results(%q: !q, %k: !long) -> (!q, !rows) {
  %0:2 = partita.attention %q, %k, %k scale 0.125 : (!q, !long, !long) -> (!q, !rows)
  return %0#0, %0#1 : !q, !rows
}

// CHECK: kernel.attention [1, 8, 1000, 1000, 64, 64]
// CHECK-LABEL: func.func @many_queries_stay
func.func @many_queries_stay(%q: !repeated, %k: !long) -> !repeated {
  %0 = partita.attention %q, %k, %k scale 0.125 : (!repeated, !long, !long) -> !repeated
  return %0 : !repeated
}
