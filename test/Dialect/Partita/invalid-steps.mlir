// RUN: partita-opt %s -split-input-file -verify-diagnostics --partita-make-steps=context=64

// expected-error @below {{there is no function @forward to make steps of}}
module {}

// -----

// expected-error @below {{steps need the name @step.limits themselves}}
module {
  partita.global @step.limits : tensor<i64>
  func.func @forward() {
    return
  }
}

// -----

!ids = tensor<?xi64, #partita.sizes<tokens>>
!rows = tensor<?xi64, #partita.sizes<rows>>
!logits = tensor<?x8xf32, #partita.sizes<rows>>
// expected-error @below {{must take ids, positions and rows}}
func.func @forward(%ids: !ids, %rows: !rows) -> !logits
    attributes {partita.symbols = #partita.symbols<tokens, rows>} {
  %0 = partita.full(0.0 : f32) : !logits
  return %0 : !logits
}

// -----

!ids = tensor<?xi64, #partita.sizes<tokens>>
!rows = tensor<?xi64, #partita.sizes<rows>>
!logits = tensor<?x8xf32, #partita.sizes<rows>>
// expected-error @below {{must give only logits, as floats of shape [rows, vocabulary]}}
func.func @forward(%ids: !ids, %positions: !ids, %rows: !rows) -> tensor<1x8xf32>
    attributes {partita.symbols = #partita.symbols<tokens, rows>} {
  %0 = partita.full(0.0 : f32) : tensor<1x8xf32>
  return %0 : tensor<1x8xf32>
}

// -----

!ids = tensor<?xi64, #partita.sizes<tokens>>
!rows = tensor<?xi64, #partita.sizes<rows>>
!logits = tensor<?x8xf32, #partita.sizes<rows>>
// expected-error @below {{may have no symbols but 'tokens' and 'rows'}}
func.func @forward(%ids: !ids, %positions: !ids, %rows: !rows) -> !logits
    attributes {partita.symbols = #partita.symbols<tokens, rows, batch>} {
  %0 = partita.full(0.0 : f32) : !logits
  return %0 : !logits
}

// -----

!ids = tensor<?xi64, #partita.sizes<tokens>>
!rows = tensor<?xi64, #partita.sizes<rows>>
!logits = tensor<?x8xf32, #partita.sizes<rows>>
// expected-error @below {{must let 'tokens' range from 1 to 512}}
func.func @forward(%ids: !ids, %positions: !ids, %rows: !rows) -> !logits
    attributes {partita.symbols = #partita.symbols<tokens in [1, 100], rows>} {
  %0 = partita.full(0.0 : f32) : !logits
  return %0 : !logits
}

// -----

!ids = tensor<?xi64, #partita.sizes<tokens>>
!rows = tensor<?xi64, #partita.sizes<rows>>
!logits = tensor<?x8xf32, #partita.sizes<rows>>
partita.global @count : tensor<i64>
func.func @forward(%ids: !ids, %positions: !ids, %rows: !rows) -> !logits
    attributes {partita.symbols = #partita.symbols<tokens, rows>} {
  %old = partita.read @count : tensor<i64>
  // expected-error @below {{cannot be in a step, which many requests share}}
  partita.update %old with %old : tensor<i64>, tensor<i64>
  %0 = partita.full(0.0 : f32) : !logits
  return %0 : !logits
}

// -----

!ids = tensor<?xi64, #partita.sizes<tokens>>
!rows = tensor<?xi64, #partita.sizes<rows>>
!logits = tensor<?x8xf32, #partita.sizes<rows>>
!heads = tensor<3x1x8xf32>
func.func @forward(%ids: !ids, %positions: !ids, %rows: !rows) -> !logits
    attributes {partita.symbols = #partita.symbols<tokens, rows>} {
  %x = partita.full(0.0 : f32) : !heads
  // expected-error @below {{must have the row's 'tokens', but has 3}}
  %y = partita.sequence_attention %x, %x, %x scale 1.0 : (!heads, !heads, !heads) -> !heads
  %0 = partita.full(0.0 : f32) : !logits
  return %0 : !logits
}
