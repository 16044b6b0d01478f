// RUN: partita-opt %s -split-input-file -verify-diagnostics

!q = tensor<1x4x5x8xf16>
func.func @narrow_logsumexp(%q: !q) {
  // expected-error @below {{result has elements of 'f64', but must have 'f32'}}
  // expected-error @below {{failed to infer returned types}}
  %0 = partita.attention_logsumexp %q, %q scale 0.5 : (!q, !q) -> tensor<1x4x5x1xf64>
  return
}

// -----

!q = tensor<1x4x5x8xf32>
!k = tensor<1x2x6x8xf32>
!row = tensor<1x4x5x1xf32>
func.func @gradient_for_key_heads(%q: !q, %k: !k, %row: !row) {
  // expected-error @below {{result}}
  // expected-error @below {{failed to infer returned types}}
  %0 = partita.attention_gradient key of %q, %k, %k scale 0.5 from %q, %row, %row
      : (!q, !k, !k, !q, !row, !row) -> !k
  return
}

// -----

!q = tensor<1x4x5x8xf32>
!row = tensor<1x4x5x1xf32>
func.func @gradient_of_no_mask(%q: !q, %row: !row) {
  // expected-error @below {{has no mask of floats to give the gradient of}}
  %0 = partita.attention_gradient mask of %q, %q, %q scale 0.5 from %q, %row, %row
      : (!q, !q, !q, !q, !row, !row) -> tensor<1x4x5x5xf32>
  return
}

// -----

func.func @materialize_reshapes(%x: tensor<8xf32>) {
  // expected-error @below {{result}}
  // expected-error @below {{failed to infer returned types}}
  %0 = "partita.materialize"(%x) : (tensor<8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @all_reduce_converts(%x: tensor<8xf32>) {
  // expected-error @below {{cannot turn 'tensor<8xf32>' into 'tensor<8xf16>'}}
  %0 = place.all_reduce %x : tensor<8xf32> to tensor<8xf16>
  return
}

// -----

func.func @all_reduce_booleans(%x: tensor<8xi1>) {
  // expected-error @below {{cannot sum booleans}}
  %0 = place.all_reduce %x : tensor<8xi1> to tensor<8xi1>
  return
}

// -----

!x = tensor<1x2x8x4xf32>
func.func @logsumexp_of_another_shape(%x: !x) {
  // expected-error @below {{result #1 has shape [1, 2, 8, 4], but must have [1, 2, 8, 1]}}
  %o, %l = partita.attention %x, %x, %x scale 1.0 : (!x, !x, !x) -> (!x, !x)
  return
}
