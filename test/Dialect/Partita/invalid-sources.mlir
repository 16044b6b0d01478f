// RUN: partita-opt %s -split-input-file -verify-diagnostics

// expected-error @below {{needs a name}}
%0 = partita.weight "" : tensor<4xf32>

// -----

// expected-error @below {{cannot be partial}}
%0 = partita.weight "w" : tensor<4xf32, #place.on<[gpu 0, gpu 1], partial>>

// -----

// expected-error @below {{needs a dense<...> value}}
%0 = partita.constant sparse<[[0]], [1.0]> : tensor<4xf32>

// -----

// expected-error @below {{needs a number of type 'f32', but has 1 : i32}}
%0 = partita.full(1 : i32) : tensor<4xf32>

// -----

// expected-error @below {{dimension 1 is outside a tensor of rank 1}}
%0 = partita.iota dim 1 : tensor<4xi64>

// -----

// expected-error @below {{must be ranked tensor of 64-bit signless integer values}}
%0 = partita.size [4] : tensor<f32>

// -----

func.func @never() attributes {partita.symbols = #partita.symbols<n in [1, 4]>} {
  // expected-error @below {{can never hold: too short}}
  partita.require n >= 5, "too short"
  return
}

// -----

func.func @update_of_a_result(%x: tensor<4xf32>) {
  %y = partita.neg %x : tensor<4xf32>
  // expected-error @below {{may change only an input, a weight or a global}}
  partita.update %y with %x : tensor<4xf32>, tensor<4xf32>
  return
}

// -----

func.func @update_of_another_type(%x: tensor<4xf32>, %y: tensor<5xf32>) {
  // expected-error @below {{cannot store 'tensor<5xf32>' in 'tensor<4xf32>'}}
  partita.update %x with %y : tensor<4xf32>, tensor<5xf32>
  return
}

// -----

func.func @two_updates(%x: tensor<4xf32>, %y: tensor<4xf32>) {
  // expected-error @below {{changes a target that another update changes too}}
  partita.update %x with %y : tensor<4xf32>, tensor<4xf32>
  partita.update %x with %y : tensor<4xf32>, tensor<4xf32>
  return
}

// -----

// expected-error @below {{symbol "n" is declared twice}}
func.func private @twice() attributes {partita.symbols = #partita.symbols<n, n>}

// -----

// expected-error @below {{symbol "n" has the empty range [4, 1]}}
func.func private @empty() attributes {partita.symbols = #partita.symbols<n in [4, 1]>}

// -----

// expected-error @below {{"min" cannot name a symbol}}
func.func private @reserved() attributes {partita.symbols = #partita.symbols<min>}

// -----

// expected-error @below {{has unknown attribute "partita.symbol"}}
func.func private @misspelled() attributes {partita.symbol = #partita.symbols<n>}

// -----

func.func @scratch(%x: tensor<9xf32>) {
  // expected-error @below {{has scratch state, but is not a function}}
  %0 = partita.exp %x {partita.scratch_state} : tensor<9xf32>
  return
}
