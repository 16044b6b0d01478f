// RUN: partita-opt %s -split-input-file -verify-diagnostics

func.func @reduce_keeps_the_dimension(%x: tensor<2x3xf32>) {
  // expected-error @below {{result has shape [2, 1], but must have [2]}}
  // expected-error @below {{failed to infer returned types}}
  %0 = partita.reduce sum %x dims [1] : tensor<2x3xf32> to tensor<2x1xf32>
  return
}

// -----

func.func @scan_of_no_dimension(%x: tensor<3xf32>) {
  // expected-error @below {{dimension -1 is outside a tensor of rank 1}}
  %0 = partita.scan sum %x dim -1 : tensor<3xf32>
  return
}

// -----

func.func @structured_reads_outside(%x: tensor<8xf32>) {
  // expected-error @below {{reads outside dimension 0 of its input, whose size is 8}}
  %0 = partita.structured %x maps [affine_map<(i, k) -> (2 * i + k)>] reduce max over [3]
      : (tensor<8xf32>) -> tensor<4xf32> {
  ^bb0(%element: f32):
    partita.yield %element : f32
  }
  return
}

// -----

func.func @structured_map_too_short(%x: tensor<8x8xf32>) {
  // expected-error @below {{map #0 must take 1 loop indices to 2 dimensions}}
  %0 = partita.structured %x maps [affine_map<(i) -> (i)>] : (tensor<8x8xf32>) -> tensor<8xf32> {
  ^bb0(%element: f32):
    partita.yield %element : f32
  }
  return
}

// -----

func.func @structured_yields_another_type(%x: tensor<8xf32>) {
  // expected-error @below {{body must yield 'f64'}}
  %0 = partita.structured %x maps [affine_map<(i) -> (i)>] : (tensor<8xf32>) -> tensor<8xf64> {
  ^bb0(%element: f32):
    partita.yield %element : f32
  }
  return
}

// -----

func.func @matmul_inner_sizes(%x: tensor<2x3xf32>, %w: tensor<4x5xf32>) {
  // expected-error @below {{right operand has shape [4, 5], but must have [3, 5]}}
  %0 = partita.matmul %x, %w : (tensor<2x3xf32>, tensor<4x5xf32>) -> tensor<2x5xf32>
  return
}

// -----

func.func @matmul_of_vectors(%x: tensor<3xf32>) {
  // expected-error @below {{needs operands of one rank, at least 2, but has ranks 1 and 1}}
  %0 = partita.matmul %x, %x : (tensor<3xf32>, tensor<3xf32>) -> tensor<f32>
  return
}

// -----

func.func @matmul_narrows(%x: tensor<2x2xf32>) {
  // expected-error @below {{cannot give 'f16' from operands of 'f32'}}
  %0 = partita.matmul %x, %x : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf16>
  return
}

// -----

func.func @convolution_channels(%x: tensor<1x3x8xf32>, %w: tensor<4x2x3xf32>) {
  // expected-error @below {{input has 3 channels, but the filter takes 4}}
  %0 = partita.convolution %x, %w strides [1] padding [0] dilations [1] groups 2
      : (tensor<1x3x8xf32>, tensor<4x2x3xf32>) -> tensor<1x4x6xf32>
  return
}

// -----

func.func @convolution_result(%x: tensor<1x3x8xf32>, %w: tensor<4x3x3xf32>) {
  // expected-error @below {{result has shape [1, 4, 8], but must have [1, 4, 6]}}
  // expected-error @below {{failed to infer returned types}}
  %0 = partita.convolution %x, %w strides [1] padding [0] dilations [1] groups 1
      : (tensor<1x3x8xf32>, tensor<4x3x3xf32>) -> tensor<1x4x8xf32>
  return
}

// -----

func.func @softmax_of_no_dimension(%x: tensor<3xf32>) {
  // expected-error @below {{dimension 1 is outside a tensor of rank 1}}
  %0 = partita.softmax %x dim 1 : tensor<3xf32>
  return
}

// -----

func.func @weight_too_short(%x: tensor<2x8xf32>, %w: tensor<4xf32>) {
  // expected-error @below {{weight has shape [4], but must have [8]}}
  %0 = partita.rms_norm %x, %w eps 1.0e-6 : (tensor<2x8xf32>, tensor<4xf32>) -> tensor<2x8xf32>
  return
}

// -----

func.func @bias_too_short(%x: tensor<2x8xf32>, %w: tensor<8xf32>, %b: tensor<4xf32>) {
  // expected-error @below {{bias has shape [4], but must have [8]}}
  %0 = partita.layer_norm %x, %w, %b eps 1.0e-6
      : (tensor<2x8xf32>, tensor<8xf32>, tensor<4xf32>) -> tensor<2x8xf32>
  return
}

// -----

!query = tensor<1x4x8x8xf16>
!key = tensor<1x3x8x8xf16>
func.func @uneven_key_heads(%q: !query, %k: !key) {
  // expected-error @below {{cannot share 3 key heads among 4 heads}}
  %0 = partita.attention %q, %k, %k scale 1.0 : (!query, !key, !key) -> !query
  return
}

// -----

!heads = tensor<1x4x8x8xf16>
func.func @mask_not_broadcast(%x: !heads, %mask: tensor<1x1x8x8xi1>) {
  // expected-error @below {{mask has shape [1, 1, 8, 8], but must have [1, 4, 8, 8]}}
  %0 = partita.attention %x, %x, %x mask %mask scale 1.0
      : (!heads, !heads, !heads, tensor<1x1x8x8xi1>) -> !heads
  return
}

// -----

func.func @rounding_mode(%x: tensor<8xf32>) {
  %0 = partita.structured %x maps [affine_map<(i) -> (i)>] : (tensor<8xf32>) -> tensor<8xf16> {
  ^bb0(%a: f32):
    // expected-error @below {{has no lowering inside 'partita.structured'}}
    %b = arith.truncf %a upward : f32 to f16
    partita.yield %b : f16
  }
  return
}
