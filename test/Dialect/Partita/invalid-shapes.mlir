// RUN: partita-opt %s -split-input-file -verify-diagnostics

func.func @no_implicit_broadcast(%x: tensor<4xf32>, %y: tensor<1xf32>) {
  // expected-error @below {{operand #1 has shape [1], but must have [4]}}
  %0 = partita.add %x, %y : (tensor<4xf32>, tensor<1xf32>) -> tensor<4xf32>
  return
}

// -----

!n = tensor<?xf32, #partita.sizes<n>>
!m = tensor<?xf32, #partita.sizes<m>>
func.func @different_symbols(%x: !n, %y: !m) {
  // expected-error @below {{operand #1 has shape [m], but must have [n]}}
  %0 = partita.mul %x, %y : (!n, !m) -> !n
  return
}

// -----

func.func @unnamed_size(%x: tensor<?xf32>) {
  // expected-error @below {{#partita.sizes}}
  %0 = partita.exp %x : tensor<?xf32>
  return
}

// -----

func.func @bitcast_changes_width(%x: tensor<4xf32>) {
  // expected-error @below {{reads elements of 32 bits as 16 bits}}
  %0 = partita.bitcast %x : tensor<4xf32> to tensor<4xi16>
  return
}

// -----

func.func @reshape_changes_count(%x: tensor<2x3xf32>) {
  // expected-error @below {{turns 6 elements into 5}}
  %0 = partita.reshape %x : tensor<2x3xf32> to tensor<5xf32>
  return
}

// -----

func.func @not_a_permutation(%x: tensor<2x2xf32>) {
  // expected-error @below {{needs a permutation of 2 dimensions, but has [1, 1]}}
  %0 = partita.transpose %x [1, 1] : tensor<2x2xf32> to tensor<2x2xf32>
  return
}

// -----

func.func @broadcast_stretches(%x: tensor<2xf32>) {
  // expected-error @below {{cannot stretch dimension 0 from size 2 to 4}}
  %0 = partita.broadcast %x dims [0] : tensor<2xf32> to tensor<4xf32>
  return
}

// -----

func.func @broadcast_transposes(%x: tensor<2x2xf32>) {
  // expected-error @below {{dimensions must ascend, but 0 follows 1}}
  %0 = partita.broadcast %x dims [1, 0] : tensor<2x2xf32> to tensor<2x2xf32>
  return
}

// -----

func.func @slice_past_the_end(%x: tensor<8xf32>) {
  // expected-error @below {{reads outside dimension 0 of its input, whose size is 8}}
  %0 = partita.slice %x from [2] step [2] : tensor<8xf32> to tensor<4xf32>
  return
}

// -----

func.func @slice_lacks_a_start(%x: tensor<8x8xf32>) {
  // expected-error @below {{has 1 starts for 2 dimensions}}
  %0 = partita.slice %x from [2] step [1, 1] : tensor<8x8xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @pad_reverses(%x: tensor<8xf32>, %zero: tensor<f32>) {
  // expected-error @below {{needs positive steps, but has -1}}
  %0 = partita.pad %x with %zero at [0] step [-1] : (tensor<8xf32>, tensor<f32>) -> tensor<9xf32>
  return
}

// -----

func.func @concat_too_long(%x: tensor<2x4xf32>) {
  // expected-error @below {{result has shape [5, 4], but must have [4, 4]}}
  // expected-error @below {{failed to infer returned types}}
  %0 = partita.concat %x, %x dim 0 : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<5x4xf32>
  return
}

// -----

func.func @gather_lacks_a_subscript(%table: tensor<9x8xf32>, %ids: tensor<5xi64>) {
  // expected-error @below {{has 1 subscripts for 2 dimensions}}
  %0 = partita.gather %table[%ids] : (tensor<9x8xf32>, tensor<5xi64>) -> tensor<5xf32>
  return
}

// -----

func.func @scatter_too_wide(%rows: tensor<5x9xf32>, %table: tensor<3x8xf32>, %ids: tensor<5x9xi64>) {
  // expected-error @below {{takes 9 elements from dimension 1, of size 8}}
  %0 = partita.scatter %rows into %table[%ids, dim 1]
      : (tensor<5x9xf32>, tensor<3x8xf32>, tensor<5x9xi64>) -> tensor<3x8xf32>
  return
}
