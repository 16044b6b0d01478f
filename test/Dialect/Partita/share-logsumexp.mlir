// RUN: partita-opt %s --partita-share-logsumexp | FileCheck %s

!x = tensor<1x2x8x8xf32>
!row = tensor<1x2x8x1xf32>

// CHECK-LABEL: @through_saved_views
// CHECK: %[[O:.*]], %[[L:.*]] = partita.attention %
// CHECK-NOT: attention_logsumexp
// CHECK: return %[[O]], %[[L]]
func.func @through_saved_views(%q: !x, %k: !x) -> (!x, !row) {
  %turned = partita.transpose %q [0, 1, 3, 2] : !x to !x
  %o = partita.attention %turned, %k, %k scale 0.25 : (!x, !x, !x) -> !x
  %saved = partita.materialize %q : !x
  %again = partita.transpose %saved [0, 1, 3, 2] : !x to !x
  %l = partita.attention_logsumexp %again, %k scale 0.25 : (!x, !x) -> !row
  return %o, %l : !x, !row
}

// CHECK-LABEL: @other_scores
// CHECK-COUNT-4: partita.attention_logsumexp
func.func @other_scores(%q: !x, %k: !x) -> (!x, !row, !row, !row, !row) {
  %o = partita.attention %q, %k, %k scale 0.25 : (!x, !x, !x) -> !x
  %0 = partita.attention_logsumexp %k, %q scale 0.25 : (!x, !x) -> !row
  %1 = partita.attention_logsumexp %q, %k scale 0.5 : (!x, !x) -> !row
  %2 = partita.attention_logsumexp %q, %k scale 0.25 causal : (!x, !x) -> !row
  %3 = partita.attention_logsumexp %q, %k mask %q scale 0.25 : (!x, !x, !x) -> !row
  return %o, %0, %1, %2, %3 : !x, !row, !row, !row, !row
}
