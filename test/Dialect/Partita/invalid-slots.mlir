// RUN: partita-opt %s -split-input-file -verify-diagnostics

func.func @filter_of_other_channels(%x: tensor<9x8xf32>, %w: tensor<7x4xf32>, %r: tensor<2x5xi32>, %o: tensor<9xi32>, %s: tensor<6x3x8xf32>) {
  // expected-error @below {{filter has shape [7, 4], but must have [8, 4]}}
  %0:2 = partita.slot_convolution %x, %w runs %r owners %o slots %s : (tensor<9x8xf32>, tensor<7x4xf32>, tensor<2x5xi32>, tensor<9xi32>, tensor<6x3x8xf32>) -> (tensor<6x3x8xf32>, tensor<9x8xf32>)
  return
}

// -----

func.func @too_few_owners(%x: tensor<9x8xf32>, %w: tensor<8x4xf32>, %r: tensor<2x5xi32>, %o: tensor<2xi32>, %s: tensor<6x3x8xf32>) {
  // expected-error @below {{owners has shape [2], but must have [9]}}
  %0:2 = partita.slot_convolution %x, %w runs %r owners %o slots %s : (tensor<9x8xf32>, tensor<8x4xf32>, tensor<2x5xi32>, tensor<2xi32>, tensor<6x3x8xf32>) -> (tensor<6x3x8xf32>, tensor<9x8xf32>)
  return
}

// -----

func.func @nothing_to_keep(%x: tensor<9x8xf32>, %w: tensor<8x1xf32>, %r: tensor<2x5xi32>, %o: tensor<9xi32>, %s: tensor<6x0x8xf32>) {
  // expected-error @below {{needs slots that are not empty}}
  %0:2 = partita.slot_convolution %x, %w runs %r owners %o slots %s : (tensor<9x8xf32>, tensor<8x1xf32>, tensor<2x5xi32>, tensor<9xi32>, tensor<6x0x8xf32>) -> (tensor<6x0x8xf32>, tensor<9x8xf32>)
  return
}

// -----

!k = tensor<9x2x8xf32>
!v = tensor<9x2x4xf32>
!s = tensor<6x2x4x8xf32>
func.func @too_few_fields(%k: !k, %v: !v, %r: tensor<2x4xi32>, %s: !s) {
  // expected-error @below {{runs has shape [2, 4], but must have [2, 5]}}
  %0:2 = partita.slot_recurrence %k, %k, %v decay %k runs %r slots %s : (!k, !k, !v, !k, tensor<2x4xi32>, !s) -> (!s, !v)
  return
}

// -----

!k = tensor<9x2x8xf32>
!v = tensor<9x2x4xf32>
!s = tensor<6x2x8x4xf32>
func.func @state_not_transposed(%k: !k, %v: !v, %r: tensor<2x5xi32>, %s: !s) {
  // expected-error @below {{slots has shape [6, 2, 8, 4], but must have [6, 2, 4, 8]}}
  %0:2 = partita.slot_recurrence %k, %k, %v decay %k runs %r slots %s : (!k, !k, !v, !k, tensor<2x5xi32>, !s) -> (!s, !v)
  return
}

// -----

!k = tensor<9x2x8xf32>
!v = tensor<9x2x4xf32>
!s = tensor<6x2x4x8xf32>
func.func @decay_like_the_values(%k: !k, %v: !v, %r: tensor<2x5xi32>, %s: !s) {
  // expected-error @below {{decay has shape [9, 2, 4], but must have [9, 2, 8]}}
  %0:2 = partita.slot_recurrence %k, %k, %v decay %v runs %r slots %s : (!k, !k, !v, !v, tensor<2x5xi32>, !s) -> (!s, !v)
  return
}

// -----

!k = tensor<9x2x8xf32>
!v = tensor<9x2x4xf32>
!s = tensor<6x2x4x8xf32>
func.func @rate_of_other_heads(%k: !k, %v: !v, %b: tensor<9x1xf32>, %r: tensor<2x5xi32>, %s: !s) {
  // expected-error @below {{rate has shape [9, 1], but must have [9, 2]}}
  %0:2 = partita.slot_recurrence %k, %k, %v decay %k rate %b runs %r slots %s : (!k, !k, !v, !k, tensor<9x1xf32>, tensor<2x5xi32>, !s) -> (!s, !v)
  return
}

// -----

!k = tensor<0x2x8xf32>
!s = tensor<6x2x8x8xf32>
func.func @no_tokens(%k: !k, %r: tensor<2x5xi32>, %s: !s) {
  // expected-error @below {{needs at least one token}}
  %0:2 = partita.slot_recurrence %k, %k, %k decay %k runs %r slots %s : (!k, !k, !k, !k, tensor<2x5xi32>, !s) -> (!s, !k)
  return
}

// -----

func.func @one_tap(%x: tensor<9x8xf32>, %w: tensor<8x1xf32>) {
  // expected-error @below {{needs at least two taps}}
  %0 = partita.sequence_convolution %x, %w : (tensor<9x8xf32>, tensor<8x1xf32>) -> tensor<9x8xf32>
  return
}

// -----

func.func @sequence_of_other_channels(%x: tensor<9x8xf32>, %w: tensor<7x4xf32>) {
  // expected-error @below {{filter has shape [7, 4], but must have [8, 4]}}
  %0 = partita.sequence_convolution %x, %w : (tensor<9x8xf32>, tensor<7x4xf32>) -> tensor<9x8xf32>
  return
}

// -----

func.func @empty_sequence(%x: tensor<0x8xf32>, %w: tensor<8x4xf32>) {
  // expected-error @below {{needs at least one token}}
  %0 = partita.sequence_convolution %x, %w : (tensor<0x8xf32>, tensor<8x4xf32>) -> tensor<0x8xf32>
  return
}

// -----

!q = tensor<9x2x8xf32>
!k = tensor<9x1x8xf32>
func.func @keys_not_repeated(%q: !q, %k: !k) {
  // expected-error @below {{key has shape [9, 1, 8], but must have [9, 2, 8]}}
  %0 = partita.sequence_recurrence %q, %k, %q decay %q : (!q, !k, !q, !q) -> !q
  return
}

// -----

!q = tensor<9x2x8xf32>
!v = tensor<8x2x4xf32>
func.func @too_few_values(%q: !q, %v: !v) {
  // expected-error @below {{value has shape [8, 2, 4], but must have [9, 2, 4]}}
  %0 = partita.sequence_recurrence %q, %q, %v decay %q : (!q, !q, !v, !q) -> !v
  return
}
