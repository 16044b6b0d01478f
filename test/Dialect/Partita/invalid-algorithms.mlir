// RUN: partita-opt %s -split-input-file -verify-diagnostics

func.func @sort_along_no_dimension(%x: tensor<4xf32>) {
  // expected-error @below {{dimension 1 is outside a tensor of rank 1}}
  %0:2 = partita.sort %x dim 1 : (tensor<4xf32>) -> (tensor<4xf32>, tensor<4xi64>)
  return
}

// -----

func.func @too_many_of_the_top(%x: tensor<4xf32>) {
  // expected-error @below {{takes 5 of 4 elements}}
  %0:2 = partita.top_k %x dim 0 count [5] : (tensor<4xf32>) -> (tensor<5xf32>, tensor<5xi64>)
  return
}

// -----

func.func @argsort_of_a_scalar(%x: tensor<i32>) {
  // expected-error @below {{needs keys with at least one dimension}}
  %0 = partita.argsort %x count [1] : (tensor<i32>) -> tensor<1xi64>
  return
}

// -----

func.func @too_few_experts(%x: tensor<6x4xf32>, %w: tensor<2x4x8xf32>, %ends: tensor<3xi32>) {
  // expected-error @below {{right operand has shape [2, 4, 8], but must have [3, 4, 8]}}
  %0 = partita.grouped_matmul %x, %w ends %ends : (tensor<6x4xf32>, tensor<2x4x8xf32>, tensor<3xi32>) -> tensor<6x8xf32>
  return
}

// -----

func.func @no_runs(%x: tensor<6x4xf32>, %w: tensor<0x4x8xf32>, %ends: tensor<0xi32>) {
  // expected-error @below {{needs at least one run}}
  %0 = partita.grouped_matmul %x, %w ends %ends : (tensor<6x4xf32>, tensor<0x4x8xf32>, tensor<0xi32>) -> tensor<6x8xf32>
  return
}

// -----

func.func @solve_for_a_vector(%a: tensor<4x4xf32>, %b: tensor<4xf32>) {
  // expected-error @below {{needs a right-hand side of at least two dimensions}}
  %0 = partita.triangular_solve %a, %b : (tensor<4x4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @matrix_not_square(%a: tensor<4x3xf32>, %b: tensor<4x2xf32>) {
  // expected-error @below {{matrix has shape [4, 3], but must have [4, 4]}}
  %0 = partita.triangular_solve %a, %b : (tensor<4x3xf32>, tensor<4x2xf32>) -> tensor<4x2xf32>
  return
}

// -----

func.func @causal_with_three_numbers(%x: tensor<1x1x2x2xf32>) {
  // expected-error @below {{a unit, or an offset and an optional window}}
  %0 = "partita.attention"(%x, %x, %x) {scale = 1.0, causal = #partita.sizes<1, 2, 3>} : (tensor<1x1x2x2xf32>, tensor<1x1x2x2xf32>, tensor<1x1x2x2xf32>) -> tensor<1x1x2x2xf32>
  return
}
