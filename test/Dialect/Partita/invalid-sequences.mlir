// RUN: partita-opt %s -split-input-file -verify-diagnostics

func.func @heads_do_not_divide(%q: tensor<9x3x8xf32>, %k: tensor<9x2x8xf32>, %v: tensor<9x2x8xf32>) {
  // expected-error @below {{cannot share 2 key heads among 3 heads}}
  %0 = partita.sequence_attention %q, %k, %v scale 1.0 : (tensor<9x3x8xf32>, tensor<9x2x8xf32>, tensor<9x2x8xf32>) -> tensor<9x3x8xf32>
  return
}

// -----

func.func @keys_of_other_tokens(%q: tensor<9x2x8xf32>, %k: tensor<7x2x8xf32>, %v: tensor<9x2x8xf32>) {
  // expected-error @below {{key has shape [7, 2, 8], but must have [9, 2, 8]}}
  %0 = partita.sequence_attention %q, %k, %v scale 1.0 : (tensor<9x2x8xf32>, tensor<7x2x8xf32>, tensor<9x2x8xf32>) -> tensor<9x2x8xf32>
  return
}

// -----

func.func @values_of_other_heads(%q: tensor<9x2x8xf32>, %k: tensor<9x2x8xf32>, %v: tensor<9x1x8xf32>) {
  // expected-error @below {{value has shape [9, 1, 8], but must have [9, 2, 8]}}
  %0 = partita.sequence_attention %q, %k, %v scale 1.0 : (tensor<9x2x8xf32>, tensor<9x2x8xf32>, tensor<9x1x8xf32>) -> tensor<9x2x8xf32>
  return
}

// -----

func.func @empty_heads(%q: tensor<9x2x0xf32>, %k: tensor<9x2x0xf32>, %v: tensor<9x2x0xf32>) {
  // expected-error @below {{operand #0 needs fixed, positive sizes after its first}}
  %0 = partita.sequence_attention %q, %k, %v scale 1.0 : (tensor<9x2x0xf32>, tensor<9x2x0xf32>, tensor<9x2x0xf32>) -> tensor<9x2x0xf32>
  return
}

// -----

func.func @too_few_sinks(%q: tensor<9x2x8xf32>, %k: tensor<9x2x8xf32>, %v: tensor<9x2x8xf32>, %s: tensor<1xf32>) {
  // expected-error @below {{sinks has shape [1], but must have [2]}}
  %0 = partita.sequence_attention %q, %k, %v sinks %s scale 1.0 : (tensor<9x2x8xf32>, tensor<9x2x8xf32>, tensor<9x2x8xf32>, tensor<1xf32>) -> tensor<9x2x8xf32>
  return
}

// -----

func.func @negative_soft_cap(%q: tensor<9x2x8xf32>, %k: tensor<9x2x8xf32>, %v: tensor<9x2x8xf32>) {
  // expected-error @below {{needs a positive, finite soft cap}}
  %0 = partita.sequence_attention %q, %k, %v scale 1.0 {soft_cap = -1.0} : (tensor<9x2x8xf32>, tensor<9x2x8xf32>, tensor<9x2x8xf32>) -> tensor<9x2x8xf32>
  return
}
