// RUN: partita-opt %s -split-input-file -verify-diagnostics

!pairs = tensor<3x2xi32>
func.func @open_vocabulary(%l: tensor<2x?xf32, #partita.sizes<n>>, %d: tensor<1x6xi32>, %s: tensor<1x3xf32>, %a: !pairs, %b: tensor<3x2xf32>, %m: !pairs)
    attributes {partita.symbols = #partita.symbols<n>} {
  // expected-error @below {{needs a fixed vocabulary of 1 to 2^24 tokens}}
  %0 = partita.choose_tokens %l draws %d, %s adjust %a, %b masks %m : (tensor<2x?xf32, #partita.sizes<n>>, tensor<1x6xi32>, tensor<1x3xf32>, !pairs, tensor<3x2xf32>, !pairs) -> tensor<2xi32>
  return
}

// -----

!pairs = tensor<3x2xi32>
func.func @settings_of_other_draws(%l: tensor<2x40xf32>, %d: tensor<1x6xi32>, %s: tensor<2x3xf32>, %a: !pairs, %b: tensor<3x2xf32>, %m: !pairs) {
  // expected-error @below {{settings has shape [2, 3], but must have [1, 3]}}
  %0 = partita.choose_tokens %l draws %d, %s adjust %a, %b masks %m : (tensor<2x40xf32>, tensor<1x6xi32>, tensor<2x3xf32>, !pairs, tensor<3x2xf32>, !pairs) -> tensor<2xi32>
  return
}

// -----

!pairs = tensor<3x2xi32>
func.func @masks_too_short(%l: tensor<2x65xf32>, %d: tensor<1x6xi32>, %s: tensor<1x3xf32>, %a: !pairs, %b: tensor<3x2xf32>, %m: !pairs) {
  // expected-error @below {{masks has shape [3, 2], but must have [3, 3]}}
  %0 = partita.choose_tokens %l draws %d, %s adjust %a, %b masks %m : (tensor<2x65xf32>, tensor<1x6xi32>, tensor<1x3xf32>, !pairs, tensor<3x2xf32>, !pairs) -> tensor<2xi32>
  return
}

// -----

func.func @too_few_chosen(%l: tensor<2x40xf32>, %c: tensor<1xi32>) {
  // expected-error @below {{chosen has shape [1], but must have [2]}}
  %0:2 = partita.rank_tokens %l chosen %c rows %c count 3 : (tensor<2x40xf32>, tensor<1xi32>, tensor<1xi32>) -> (tensor<1x4xf32>, tensor<1x3xi32>)
  return
}
