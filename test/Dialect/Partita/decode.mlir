// RUN: partita-opt %s -split-input-file -verify-diagnostics | FileCheck %s

// CHECK-LABEL: @nested_scales
// CHECK: partita.decode %{{.*}} scales %{{.*}} as <e4m3 8, factor = 5.000000e-01, divides> group [8, 4]
// CHECK: partita.decode %{{.*}} table %{{.*}} scales %{{.*}} as <table 4, high_first> group [1, 16]
func.func @nested_scales(%codes: tensor<8x32xui8>, %table: tensor<16xf32>, %small: tensor<8x4xui8>,
                         %one: tensor<1x1xf32>) {
  %scales = partita.decode %small scales %one as <e4m3 8, divides, factor = 0.5> group [8, 4]
      : (tensor<8x4xui8>, tensor<1x1xf32>) -> tensor<8x4xf32>
  %w = partita.decode %codes table %table scales %scales as <table 4, high_first> group [1, 16]
      : (tensor<8x32xui8>, tensor<16xf32>, tensor<8x4xf32>) -> tensor<8x64xbf16>
  return
}

// CHECK-LABEL: @interleaved_experts
// CHECK: partita.decode %{{.*}} high %{{.*}} offsets %{{.*}} as <unsigned 6, bias = 32, rounds_inputs>
func.func @interleaved_experts(%codes: tensor<3x2x8x64xui8>, %high: tensor<3x2x4x64xui8>,
                               %offsets: tensor<3x2x2x16xf16>) {
  %w = partita.decode %codes high %high offsets %offsets as <unsigned 6, bias = 32, rounds_inputs> group [1, 48]
      : (tensor<3x2x8x64xui8>, tensor<3x2x4x64xui8>, tensor<3x2x2x16xf16>) -> tensor<3x32x64xf16>
  return
}

// -----

func.func @unknown_kind(%codes: tensor<8x32xui8>) {
  // expected-error @below {{expected unsigned, signed, table, e4m3, e5m2 or e8m0}}
  %w = partita.decode %codes as <nf4 4> group [1, 32]
      : (tensor<8x32xui8>) -> tensor<8x64xf32>
  return
}

// -----

func.func @unknown_option(%codes: tensor<8x32xui8>) {
  // expected-error @below {{expected bias, factor, high_first, divides or rounds_inputs}}
  %w = partita.decode %codes as <signed 4, low_first> group [1, 32]
      : (tensor<8x32xui8>) -> tensor<8x64xf32>
  return
}

// -----

func.func @seven_bits(%codes: tensor<8x32xui8>) {
  // expected-error @below {{needs codes of 2, 3, 4, 5, 6 or 8 bits, but has 7}}
  %w = partita.decode %codes as <signed 7> group [1, 32]
      : (tensor<8x32xui8>) -> tensor<8x64xf32>
  return
}

// -----

func.func @short_float(%codes: tensor<8x32xui8>) {
  // expected-error @below {{needs 8 bits for a code of e4m3, but has 4}}
  %w = partita.decode %codes as <e4m3 4> group [1, 32]
      : (tensor<8x32xui8>) -> tensor<8x64xf32>
  return
}

// -----

func.func @signed_bias(%codes: tensor<8x32xui8>) {
  // expected-error @below {{takes a bias only for unsigned codes, and within their range}}
  %w = partita.decode %codes as <signed 4, bias = 1> group [1, 32]
      : (tensor<8x32xui8>) -> tensor<8x64xf32>
  return
}

// -----

func.func @swapped_bytes(%codes: tensor<8x32xui8>) {
  // expected-error @below {{takes 'high_first' only for codes of 4 bits}}
  %w = partita.decode %codes as <signed 8, high_first> group [1, 32]
      : (tensor<8x32xui8>) -> tensor<8x32xf32>
  return
}

// -----

func.func @huge_factor(%codes: tensor<8x32xui8>) {
  // expected-error @below {{needs a finite factor}}
  %w = partita.decode %codes as <signed 8, factor = 1.0e300> group [1, 32]
      : (tensor<8x32xui8>) -> tensor<8x32xf32>
  return
}

// -----

func.func @no_high_bits(%codes: tensor<8x32xui8>) {
  // expected-error @below {{needs 'high' if, and only if, its codes have 3, 5 or 6 bits}}
  %w = partita.decode %codes as <signed 5> group [1, 32]
      : (tensor<8x32xui8>) -> tensor<8x64xf32>
  return
}

// -----

func.func @no_table(%codes: tensor<8x32xui8>) {
  // expected-error @below {{needs 'table' if, and only if, its codes are of that kind}}
  %w = partita.decode %codes as <table 4> group [1, 32]
      : (tensor<8x32xui8>) -> tensor<8x64xf32>
  return
}

// -----

func.func @short_table(%codes: tensor<8x32xui8>, %table: tensor<8xi8>) {
  // expected-error @below {{table has shape [8], but must have [16]}}
  %w = partita.decode %codes table %table as <table 4> group [1, 32]
      : (tensor<8x32xui8>, tensor<8xi8>) -> tensor<8x64xf32>
  return
}

// -----

func.func @vector(%codes: tensor<32xui8>) {
  // expected-error @below {{needs a result of at least two dimensions}}
  %w = partita.decode %codes as <signed 4> group [1, 32]
      : (tensor<32xui8>) -> tensor<64xf32>
  return
}

// -----

func.func @too_few_codes(%codes: tensor<8x32xui8>) {
  // expected-error @below {{codes has shape [8, 32], but must have [8, 33]}}
  %w = partita.decode %codes as <signed 4> group [1, 32]
      : (tensor<8x32xui8>) -> tensor<8x65xf32>
  return
}

// -----

func.func @ragged_high_bits(%codes: tensor<8x8xui8>, %high: tensor<8x2xui8>) {
  // expected-error @below {{needs a multiple of 32 columns for codes of 5 bits, but has 16}}
  %w = partita.decode %codes high %high as <signed 5> group [1, 32]
      : (tensor<8x8xui8>, tensor<8x2xui8>) -> tensor<8x16xf32>
  return
}

// -----

func.func @too_few_scales(%codes: tensor<8x32xui8>, %scales: tensor<8x1xf16>) {
  // expected-error @below {{scales has shape [8, 1], but must have [8, 2]}}
  %w = partita.decode %codes scales %scales as <signed 4> group [1, 32]
      : (tensor<8x32xui8>, tensor<8x1xf16>) -> tensor<8x64xf32>
  return
}

// -----

func.func @short_turn(%codes: tensor<1x8x64xui8>) {
  // expected-error @below {{can interleave its codes only in whole turns of 16 rows by 4}}
  %w = partita.decode %codes as <signed 4> group [1, 32]
      : (tensor<1x8x64xui8>) -> tensor<8x64xf32>
  return
}

// -----

func.func @high_bits_by_bytes(%codes: tensor<1x16x16xui8>, %high: tensor<1x4x16xui8>) {
  // expected-error @below {{interleaves rows by 4 bytes, or by 1 if it has no high bits}}
  %w = partita.decode %codes high %high as <signed 5> group [1, 32]
      : (tensor<1x16x16xui8>, tensor<1x4x16xui8>) -> tensor<16x32xf32>
  return
}

// -----

func.func @maximum_of_small_floats(%x: tensor<4xf8E5M2>) {
  // expected-error @below {{cannot compute with floats of 8 bits; cast them first}}
  %y = partita.max %x, %x : tensor<4xf8E5M2>
  return
}
