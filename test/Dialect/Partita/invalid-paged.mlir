// RUN: partita-opt %s -split-input-file -verify-diagnostics

func.func @no_values(%q: tensor<5x6x16xf32>, %keys: tensor<9x2x32x16xf32>, %runs: tensor<2x5xi32>,
    %table: tensor<2x3xi32>, %owners: tensor<5xi32>) {
  // expected-error @below {{needs either values or a value_size}}
  %0 = partita.paged_attention %q, %keys runs %runs table %table owners %owners
      longest(4) scale 0.25
      : (tensor<5x6x16xf32>, tensor<9x2x32x16xf32>, tensor<2x5xi32>, tensor<2x3xi32>, tensor<5xi32>)
         -> tensor<5x6x16xf32>
  return
}

// -----

func.func @empty_pages(%q: tensor<5x6x16xf32>, %keys: tensor<9x2x0x16xf32>,
    %values: tensor<9x2x32x16xf32>, %runs: tensor<2x5xi32>, %table: tensor<2x3xi32>,
    %owners: tensor<5xi32>) {
  // expected-error @below {{needs fixed, positive sizes of heads and pages, but has 0}}
  %0 = partita.paged_attention %q, %keys, %values runs %runs table %table owners %owners
      longest(4) scale 0.25
      : (tensor<5x6x16xf32>, tensor<9x2x0x16xf32>, tensor<9x2x32x16xf32>, tensor<2x5xi32>,
         tensor<2x3xi32>, tensor<5xi32>) -> tensor<5x6x16xf32>
  return
}

// -----

func.func @heads_do_not_divide(%q: tensor<5x5x16xf32>, %keys: tensor<9x2x32x16xf32>,
    %values: tensor<9x2x32x16xf32>, %runs: tensor<2x5xi32>, %table: tensor<2x3xi32>,
    %owners: tensor<5xi32>) {
  // expected-error @below {{cannot share 2 key heads among 5 heads}}
  %0 = partita.paged_attention %q, %keys, %values runs %runs table %table owners %owners
      longest(4) scale 0.25
      : (tensor<5x5x16xf32>, tensor<9x2x32x16xf32>, tensor<9x2x32x16xf32>, tensor<2x5xi32>,
         tensor<2x3xi32>, tensor<5xi32>) -> tensor<5x6x16xf32>
  return
}

// -----

func.func @cap_of_zero(%q: tensor<5x6x16xf32>, %keys: tensor<9x2x32x16xf32>,
    %values: tensor<9x2x32x16xf32>, %runs: tensor<2x5xi32>, %table: tensor<2x3xi32>,
    %owners: tensor<5xi32>) {
  // expected-error @below {{needs a positive, finite soft_cap}}
  %0 = partita.paged_attention %q, %keys, %values runs %runs table %table owners %owners
      longest(4) scale 0.25 {soft_cap = 0.0}
      : (tensor<5x6x16xf32>, tensor<9x2x32x16xf32>, tensor<9x2x32x16xf32>, tensor<2x5xi32>,
         tensor<2x3xi32>, tensor<5xi32>) -> tensor<5x6x16xf32>
  return
}

// -----

func.func @short_keys(%q: tensor<5x6x16xf32>, %keys: tensor<9x2x32x8xf32>,
    %values: tensor<9x2x32x16xf32>, %runs: tensor<2x5xi32>, %table: tensor<2x3xi32>,
    %owners: tensor<5xi32>) {
  // expected-error @below {{keys has shape [9, 2, 32, 8], but must have [9, 2, 32, 16]}}
  %0 = partita.paged_attention %q, %keys, %values runs %runs table %table owners %owners
      longest(4) scale 0.25
      : (tensor<5x6x16xf32>, tensor<9x2x32x8xf32>, tensor<9x2x32x16xf32>, tensor<2x5xi32>,
         tensor<2x3xi32>, tensor<5xi32>) -> tensor<5x6x16xf32>
  return
}

// -----

func.func @a_run_without_pages(%q: tensor<5x6x16xf32>, %keys: tensor<9x2x32x16xf32>,
    %values: tensor<9x2x32x16xf32>, %runs: tensor<3x5xi32>, %table: tensor<2x3xi32>,
    %owners: tensor<5xi32>) {
  // expected-error @below {{runs has shape [3, 5], but must have [2, 5]}}
  %0 = partita.paged_attention %q, %keys, %values runs %runs table %table owners %owners
      longest(4) scale 0.25
      : (tensor<5x6x16xf32>, tensor<9x2x32x16xf32>, tensor<9x2x32x16xf32>, tensor<3x5xi32>,
         tensor<2x3xi32>, tensor<5xi32>) -> tensor<5x6x16xf32>
  return
}

// -----

func.func @values_beyond_the_latent(%q: tensor<5x6x16xf32>, %keys: tensor<9x2x32x16xf32>,
    %runs: tensor<2x5xi32>, %table: tensor<2x3xi32>, %owners: tensor<5xi32>) {
  // expected-error @below {{cannot take values of 17 from keys of 16}}
  %0 = partita.paged_attention %q, %keys runs %runs table %table owners %owners
      longest(4) scale 0.25 {value_size = 17}
      : (tensor<5x6x16xf32>, tensor<9x2x32x16xf32>, tensor<2x5xi32>, tensor<2x3xi32>, tensor<5xi32>)
         -> tensor<5x6x16xf32>
  return
}

// -----

func.func @narrower_values(%q: tensor<5x6x16xf32>, %keys: tensor<9x2x32x16xf32>,
    %values: tensor<9x2x32x16xf16>, %runs: tensor<2x5xi32>, %table: tensor<2x3xi32>,
    %owners: tensor<5xi32>) {
  // expected-error @below {{needs values without scales to be 'f32', but they are 'f16'}}
  %0 = partita.paged_attention %q, %keys, %values runs %runs table %table owners %owners
      longest(4) scale 0.25
      : (tensor<5x6x16xf32>, tensor<9x2x32x16xf32>, tensor<9x2x32x16xf16>, tensor<2x5xi32>,
         tensor<2x3xi32>, tensor<5xi32>) -> tensor<5x6x16xf32>
  return
}

// -----

func.func @fewer_pages_of_values(%q: tensor<5x6x16xf32>, %keys: tensor<9x2x32x16xf32>,
    %values: tensor<8x2x32x16xf32>, %runs: tensor<2x5xi32>, %table: tensor<2x3xi32>,
    %owners: tensor<5xi32>) {
  // expected-error @below {{values has shape [8, 2, 32, 16], but must have [9, 2, 32, 16]}}
  %0 = partita.paged_attention %q, %keys, %values runs %runs table %table owners %owners
      longest(4) scale 0.25
      : (tensor<5x6x16xf32>, tensor<9x2x32x16xf32>, tensor<8x2x32x16xf32>, tensor<2x5xi32>,
         tensor<2x3xi32>, tensor<5xi32>) -> tensor<5x6x16xf32>
  return
}

// -----

func.func @a_token_without_owner(%q: tensor<5x6x16xf32>, %keys: tensor<9x2x32x16xf32>,
    %values: tensor<9x2x32x16xf32>, %runs: tensor<2x5xi32>, %table: tensor<2x3xi32>,
    %owners: tensor<4xi32>) {
  // expected-error @below {{owners has shape [4], but must have [5]}}
  %0 = partita.paged_attention %q, %keys, %values runs %runs table %table owners %owners
      longest(4) scale 0.25
      : (tensor<5x6x16xf32>, tensor<9x2x32x16xf32>, tensor<9x2x32x16xf32>, tensor<2x5xi32>,
         tensor<2x3xi32>, tensor<4xi32>) -> tensor<5x6x16xf32>
  return
}

// -----

func.func @sinks_of_key_heads(%q: tensor<5x6x16xf32>, %keys: tensor<9x2x32x16xf32>,
    %values: tensor<9x2x32x16xf32>, %runs: tensor<2x5xi32>, %table: tensor<2x3xi32>,
    %owners: tensor<5xi32>, %sinks: tensor<2xf32>) {
  // expected-error @below {{sinks has shape [2], but must have [6]}}
  %0 = partita.paged_attention %q, %keys, %values runs %runs table %table owners %owners
      sinks %sinks longest(4) scale 0.25
      : (tensor<5x6x16xf32>, tensor<9x2x32x16xf32>, tensor<9x2x32x16xf32>, tensor<2x5xi32>,
         tensor<2x3xi32>, tensor<5xi32>, tensor<2xf32>) -> tensor<5x6x16xf32>
  return
}

// -----

func.func @scaled_floats(%q: tensor<5x6x16xf32>, %keys: tensor<9x2x32x16xf32>,
    %scales: tensor<9x2x32x1xf32>, %runs: tensor<2x5xi32>, %table: tensor<2x3xi32>,
    %owners: tensor<5xi32>) {
  // expected-error @below {{needs keys with scales to be 'i8', but they are 'f32'}}
  %0 = partita.paged_attention %q, %keys times %scales runs %runs table %table
      owners %owners longest(4) scale 0.25 {value_size = 16}
      : (tensor<5x6x16xf32>, tensor<9x2x32x16xf32>, tensor<9x2x32x1xf32>,
         tensor<2x5xi32>, tensor<2x3xi32>, tensor<5xi32>) -> tensor<5x6x16xf32>
  return
}

// -----

func.func @uneven_groups(%q: tensor<5x6x16xf32>, %keys: tensor<9x2x32x16xi8>,
    %scales: tensor<9x2x32x3xf32>, %runs: tensor<2x5xi32>, %table: tensor<2x3xi32>,
    %owners: tensor<5xi32>) {
  // expected-error @below {{cannot share 3 scales among 16 columns of keys}}
  %0 = partita.paged_attention %q, %keys times %scales runs %runs table %table
      owners %owners longest(4) scale 0.25 {value_size = 16}
      : (tensor<5x6x16xf32>, tensor<9x2x32x16xi8>, tensor<9x2x32x3xf32>,
         tensor<2x5xi32>, tensor<2x3xi32>, tensor<5xi32>) -> tensor<5x6x16xf32>
  return
}

// -----

func.func @scales_of_whole_pages(%q: tensor<5x6x16xf32>, %keys: tensor<9x2x32x16xi8>,
    %scales: tensor<9x2x1x2xf32>, %runs: tensor<2x5xi32>, %table: tensor<2x3xi32>,
    %owners: tensor<5xi32>) {
  // expected-error @below {{key_scales has shape [9, 2, 1, 2], but must have [9, 2, 32, 2]}}
  %0 = partita.paged_attention %q, %keys times %scales runs %runs table %table
      owners %owners longest(4) scale 0.25 {value_size = 16}
      : (tensor<5x6x16xf32>, tensor<9x2x32x16xi8>, tensor<9x2x1x2xf32>,
         tensor<2x5xi32>, tensor<2x3xi32>, tensor<5xi32>) -> tensor<5x6x16xf32>
  return
}

// -----

func.func @scales_of_nothing(%q: tensor<5x6x16xf32>, %keys: tensor<9x2x32x16xi8>,
    %scales: tensor<9x2x32x2xf32>, %runs: tensor<2x5xi32>, %table: tensor<2x3xi32>,
    %owners: tensor<5xi32>) {
  // expected-error @below {{has scales for values, but no values}}
  %0 = partita.paged_attention %q, %keys times %scales times %scales runs %runs table %table
      owners %owners longest(4) scale 0.25 {value_size = 16}
      : (tensor<5x6x16xf32>, tensor<9x2x32x16xi8>, tensor<9x2x32x2xf32>, tensor<9x2x32x2xf32>,
         tensor<2x5xi32>, tensor<2x3xi32>, tensor<5xi32>) -> tensor<5x6x16xf32>
  return
}
