// RUN: partita-opt %s --partita-place-pipeline --partita-fuse-pipeline=freeze --schedule-bufferize \
// RUN:   | partita-opt | FileCheck %s

!on0 = tensor<4xf32, #place.on<gpu 0>>
!on1 = tensor<4xf32, #place.on<gpu 1>>

// CHECK-LABEL: schedule.func @results_are_written_in_place
// CHECK-NEXT: %[[IN:.*]] = schedule.input
// CHECK-NEXT: %[[OUT:.*]] = schedule.output : tensor<2x2xf32
// CHECK-NEXT: %[[SAME:.*]] = schedule.output
// CHECK-NEXT: schedule.launch @{{.*}}(%[[IN]]) writes(%[[OUT]]) on 0 stream 0
// CHECK-NEXT: schedule.copy %[[IN]] to %[[SAME]] bytes(16)
func.func @results_are_written_in_place(%x: !on0) -> (tensor<2x2xf32>, !on0) {
  %0 = partita.exp %x : !on0
  %1 = partita.reshape %0 : !on0 to tensor<2x2xf32>
  return %1, %x : tensor<2x2xf32>, !on0
}

// CHECK-LABEL: schedule.func @copies_have_their_own_stream
// CHECK: schedule.copy {{.*}} on 1 stream 1
func.func @copies_have_their_own_stream(%x: !on0) -> !on1 {
  %0 = place.transfer %x : !on0 to !on1
  return %0 : !on1
}

// CHECK-LABEL: schedule.func @frozen_values_are_prepared
// CHECK: %[[KEPT:.*]] = schedule.persistent on 1 bytes(16)
// CHECK: schedule.constant on 1 dense<
// CHECK: schedule.prepare {
// CHECK-NEXT: schedule.copy %{{.*}} to %[[KEPT]]
// CHECK: schedule.launch @{{.*}}(%[[KEPT]],
func.func @frozen_values_are_prepared() -> !on1 {
  %w = partita.weight "w" : !on0
  %0 = place.transfer %w : !on0 to !on1
  %c = partita.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32> on #place.on<gpu 1>
  %1 = partita.add %0, %c : !on1
  return %1 : !on1
}

// CHECK-LABEL: schedule.func @a_cache_is_updated_in_place
// CHECK-NEXT: %[[CACHE:.*]] = schedule.input : tensor<64xf32
// CHECK: %[[STATUS:.*]] = schedule.status on 0
// CHECK-NOT: schedule.copy
// CHECK: schedule.launch {{.*}} writes(%{{.*}}, %[[STATUS]])
// CHECK-NEXT: schedule.launch {{.*}} writes(%[[CACHE]])
// CHECK-NEXT: }
func.func @a_cache_is_updated_in_place(%cache: tensor<64xf32>, %x: tensor<4xf32>, %at: tensor<4xi64>) {
  %new = partita.scatter %x into %cache[%at] : (tensor<4xf32>, tensor<64xf32>, tensor<4xi64>) -> tensor<64xf32>
  partita.update %cache with %new : tensor<64xf32>, tensor<64xf32>
  return
}

// CHECK-LABEL: schedule.func @a_swap_saves_both_values
// CHECK-COUNT-2: schedule.temporary
// CHECK-COUNT-4: schedule.copy
func.func @a_swap_saves_both_values(%a: !on0, %b: !on0) {
  partita.update %a with %b : !on0, !on0
  partita.update %b with %a : !on0, !on0
  return
}

// CHECK-LABEL: schedule.func @a_chain_of_scatters_runs_in_place
// CHECK-NEXT: %[[CACHE:.*]] = schedule.input : tensor<64xf32
// CHECK-NOT: schedule.copy
// CHECK-COUNT-2: schedule.launch {{.*}} writes(%[[CACHE]])
// CHECK-NEXT: }
func.func @a_chain_of_scatters_runs_in_place(%cache: tensor<64xf32>, %x: tensor<4xf32>, %at: tensor<4xi64>, %to: tensor<4xi64>) {
  %0 = partita.scatter %x into %cache[%at] : (tensor<4xf32>, tensor<64xf32>, tensor<4xi64>) -> tensor<64xf32>
  %1 = partita.scatter %x into %0[%to] : (tensor<4xf32>, tensor<64xf32>, tensor<4xi64>) -> tensor<64xf32>
  partita.update %cache with %1 : tensor<64xf32>, tensor<64xf32>
  return
}

// CHECK-LABEL: schedule.func @a_link_that_another_update_needs_is_saved
// CHECK-NEXT: %[[CACHE:.*]] = schedule.input : tensor<64xf32
// CHECK-NEXT: %[[OTHER:.*]] = schedule.input : tensor<64xf32
// CHECK: schedule.launch {{.*}} writes(%[[CACHE]])
// CHECK-NEXT: schedule.copy %[[CACHE]] to %[[NEW:[^ ]*]]
// CHECK-NEXT: schedule.launch {{.*}} writes(%[[NEW]])
// CHECK-NEXT: schedule.copy %[[CACHE]] to %[[SAVED:[^ ]*]]
// CHECK-DAG: schedule.copy %[[NEW]] to %[[CACHE]]
// CHECK-DAG: schedule.copy %[[SAVED]] to %[[OTHER]]
func.func @a_link_that_another_update_needs_is_saved(%cache: tensor<64xf32>, %other: tensor<64xf32>, %x: tensor<4xf32>, %at: tensor<4xi64>, %to: tensor<4xi64>) {
  %0 = partita.scatter %x into %cache[%at] : (tensor<4xf32>, tensor<64xf32>, tensor<4xi64>) -> tensor<64xf32>
  %1 = partita.scatter %x into %0[%to] : (tensor<4xf32>, tensor<64xf32>, tensor<4xi64>) -> tensor<64xf32>
  partita.update %other with %0 : tensor<64xf32>, tensor<64xf32>
  partita.update %cache with %1 : tensor<64xf32>, tensor<64xf32>
  return
}
