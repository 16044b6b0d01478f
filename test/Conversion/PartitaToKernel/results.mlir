// RUN: partita-opt %s --place-propagate --partita-share-logsumexp --partita-decompose --partita-fuse \
// RUN:   -split-input-file | FileCheck %s

!x = tensor<4x64xf32>

// CHECK: kernel.rows
// CHECK: kernel.map
// CHECK: kernel.store
// CHECK-NEXT: kernel.store
// CHECK-LABEL: func.func @add_with_norm
// CHECK-NEXT: %[[BOTH:.*]]:2 = schedule.dispatch
// CHECK-NEXT: return %[[BOTH]]#1, %[[BOTH]]#0
func.func @add_with_norm(%a: !x, %b: !x, %w: tensor<64xf32>) -> (!x, !x) {
  %sum = partita.add %a, %b : !x
  %normed = partita.rms_norm %sum, %w eps 1.0e-5 : (!x, tensor<64xf32>) -> !x
  return %sum, %normed : !x, !x
}

// -----

!x = tensor<4x64xf32>

// Each pass over a row would compute it again.
// CHECK-LABEL: func.func @costly_before_norm
// CHECK-COUNT-2: %{{[0-9]+}} = schedule.dispatch
func.func @costly_before_norm(%a: !x, %w: tensor<64xf32>) -> (!x, !x) {
  %powers = partita.exp %a : !x
  %normed = partita.rms_norm %powers, %w eps 1.0e-5 : (!x, tensor<64xf32>) -> !x
  return %powers, %normed : !x, !x
}

// -----

!x = tensor<8xf32>

// CHECK-LABEL: func.func @optimiser
// CHECK-SAME: (%{{.*}}, %[[G:arg3]]:
// CHECK-NEXT: %[[NEW:.*]]:3 = schedule.dispatch @{{.*}}(%[[G]]) into
// CHECK-NOT: schedule.dispatch
func.func @optimiser(%w: !x, %m: !x, %v: !x, %g: !x) {
  %m1 = partita.add %m, %g : !x
  partita.update %m with %m1 : !x, !x
  %square = partita.mul %g, %g : !x
  %v1 = partita.add %v, %square : !x
  partita.update %v with %v1 : !x, !x
  %root = partita.sqrt %v1 : !x
  %step = partita.div %m1, %root : !x
  %w1 = partita.sub %w, %step : !x
  partita.update %w with %w1 : !x, !x
  return
}

// -----

!x = tensor<4x4xf32>

// The product needs the sum before the last op has its operands.
// CHECK-LABEL: func.func @needed_earlier
// CHECK-NOT: :2 = schedule.dispatch
// CHECK: return
func.func @needed_earlier(%a: !x, %b: !x) -> (!x, !x) {
  %sum = partita.add %a, %b : !x
  %product = partita.matmul %sum, %b : (!x, !x) -> !x
  %last = partita.mul %sum, %product : !x
  return %product, %last : !x, !x
}

// -----

!x = tensor<4x4xf32>

// CHECK-LABEL: func.func @read_elsewhere
// CHECK-COUNT-2: %{{[0-9]+}} = schedule.dispatch
func.func @read_elsewhere(%a: !x, %b: !x) -> (!x, !x) {
  %sum = partita.add %a, %b : !x
  %turned = partita.transpose %sum [1, 0] : !x to !x
  %last = partita.neg %turned : !x
  return %sum, %last : !x, !x
}

// -----

!x = tensor<1x2x8x16xf32>
!row = tensor<1x2x8x1xf32>

// CHECK: kernel.attention
// CHECK: statistics
// CHECK: math.log
// CHECK-LABEL: func.func @attention_with_logsumexp
// CHECK-NEXT: %[[BOTH:.*]]:2 = schedule.dispatch
// CHECK-NEXT: return %[[BOTH]]#0, %[[BOTH]]#1
func.func @attention_with_logsumexp(%q: !x, %k: !x, %v: !x) -> (!x, !row) {
  %o = partita.attention %q, %k, %v scale 0.25 causal : (!x, !x, !x) -> !x
  %negated = partita.neg %o : !x
  %saved = partita.materialize %q : !x
  %l = partita.attention_logsumexp %saved, %k scale 0.25 causal : (!x, !x) -> !row
  return %negated, %l : !x, !row
}
