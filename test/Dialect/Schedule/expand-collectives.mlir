// RUN: partita-opt %s --schedule-expand-collectives | partita-opt | FileCheck %s
// RUN: partita-opt %s --schedule-expand-collectives=shares-memory | FileCheck %s --check-prefix=SHARED
// RUN: partita-opt %s --schedule-expand-collectives --schedule-plan-memory --schedule-verify -o /dev/null

// CHECK: kernel.func @[[SUM:.*]](%{{.*}}: memref<?xbf16>, %{{.*}}: memref<?xbf16>, %{{.*}}: memref<?xbf16>) symbols <n>
// CHECK: arith.addf {{.*}} : f32
// CHECK-LABEL: schedule.func @reduce_scatter
// CHECK: %[[A:.*]] = schedule.input
// CHECK: %[[B:.*]] = schedule.input
// CHECK: schedule.collective {{.*}} else {
// CHECK-COUNT-2: schedule.record
// CHECK-COUNT-2: schedule.wait
// CHECK-NEXT: schedule.copy %[[B]] to %[[PEER:.*]] bytes(2 * n) on 0
// CHECK-NEXT: schedule.launch @[[SUM]](%[[A]], %[[PEER]]) {{.*}} on 0
// CHECK-NEXT: schedule.copy %[[A]] at(2 * n) to %[[FIRST:.*]] bytes(2 * n) on 1
// CHECK-NEXT: schedule.copy %[[B]] at(2 * n) to %[[SECOND:.*]] bytes(2 * n) on 1
// CHECK-NEXT: schedule.launch @[[SUM]](%[[FIRST]], %[[SECOND]]) {{.*}} on 1
// CHECK-COUNT-2: schedule.record
// CHECK-COUNT-2: schedule.wait

// SHARED-LABEL: schedule.func @reduce_scatter
// SHARED-NOT: schedule.temporary
// SHARED-NOT: schedule.copy
// SHARED: schedule.launch @{{.*}}(%0, %1) at [2 * n, 2 * n] writes(%3) on 1
schedule.func @reduce_scatter symbols <n, unused> {
  %a = schedule.input : tensor<2x?xbf16, [#partita.sizes<n>, #place.on<gpu 0>]>
  %b = schedule.input : tensor<2x?xbf16, [#partita.sizes<n>, #place.on<gpu 1>]>
  %x = schedule.output : tensor<?xbf16, [#partita.sizes<n>, #place.on<gpu 0>]>
  %y = schedule.output : tensor<?xbf16, [#partita.sizes<n>, #place.on<gpu 1>]>
  schedule.collective reduce_scatter over "tp"(%a, %b) writes(%x, %y) counts [n] of bf16 on 0 stream 0
}

// CHECK-LABEL: schedule.func @all_gather
// CHECK: schedule.copy %0 to %2 bytes(16) on 0
// CHECK-NEXT: schedule.copy %1 to %2 at(16) bytes(16) on 0
// CHECK-NEXT: schedule.copy %0 to %3 bytes(16) on 1
// CHECK-NEXT: schedule.copy %1 to %3 at(16) bytes(16) on 1
schedule.func @all_gather symbols <> {
  %a = schedule.input : tensor<4xf32, #place.on<gpu 0>>
  %b = schedule.input : tensor<4xf32, #place.on<gpu 1>>
  %x = schedule.output : tensor<8xf32, #place.on<gpu 0>>
  %y = schedule.output : tensor<8xf32, #place.on<gpu 1>>
  schedule.collective all_gather over "tp"(%a, %b) writes(%x, %y) counts [4] of f32 on 0 stream 0
}
