// RUN: partita-opt %s --partita-place-pipeline --partita-fuse-pipeline | partita-opt | FileCheck %s

!t = tensor<8xf32>

// CHECK-LABEL: func.func @materialize
// CHECK-NEXT: %[[SAVED:.*]] = schedule.dispatch
// CHECK-NEXT: schedule.dispatch @{{.*}}(%[[SAVED]])
func.func @materialize(%x: !t) -> !t {
  %0 = partita.exp %x : !t
  %1 = partita.materialize %0 : !t
  %2 = partita.neg %1 : !t
  return %2 : !t
}

// CHECK-LABEL: func.func @update_in_place
// CHECK: schedule.dispatch @{{.*}}(%arg1) into %arg0
func.func @update_in_place(%weight: !t, %step: !t) {
  %0 = partita.sub %weight, %step : !t
  partita.update %weight with %0 : !t, !t
  return
}

// CHECK-LABEL: func.func @update_from_other_places
// CHECK-NOT: into
// CHECK: return
func.func @update_from_other_places(%x: tensor<4x4xf32>) {
  %0 = partita.transpose %x [1, 0] : tensor<4x4xf32> to tensor<4x4xf32>
  %1 = partita.add %x, %0 : tensor<4x4xf32>
  partita.update %x with %1 : tensor<4x4xf32>, tensor<4x4xf32>
  return
}

// Only the labels' elements are computed.
// CHECK-LABEL: func.func @pick_from_rows
// CHECK-NEXT: schedule.dispatch {{.*}} -> tensor<4xf32
// CHECK-NEXT: return
func.func @pick_from_rows(%x: tensor<4x9xf32>, %labels: tensor<4xi64>) -> tensor<4xf32> {
  %0 = partita.log %x : tensor<4x9xf32>
  %1 = partita.gather %0[dim 0, %labels] : (tensor<4x9xf32>, tensor<4xi64>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

!q = tensor<1x4x5x8xf32>
!k = tensor<1x2x6x8xf32>
!row = tensor<1x4x5x1xf32>

// CHECK: kernel.attention [1, 4, 5, 6, 8, 1]
// CHECK-NOT: value(
// CHECK: kernel.chain [1, 4, 6, 5, 8, 8, 8]
// CHECK: math.exp
// CHECK: gate(
// CHECK-LABEL: func.func @key_gradient
// CHECK-COUNT-2: schedule.dispatch
// CHECK-NEXT: return
func.func @key_gradient(%q: !q, %k: !k, %v: !k, %do: !q, %expected: !row) -> tensor<1x4x6x8xf32> {
  %lse = partita.attention_logsumexp %q, %k scale 0.5 causal : (!q, !k) -> !row
  %dk = partita.attention_gradient key of %q, %k, %v scale 0.5 causal from %do, %lse, %expected
      : (!q, !k, !k, !q, !row, !row) -> tensor<1x4x6x8xf32>
  return %dk : tensor<1x4x6x8xf32>
}
