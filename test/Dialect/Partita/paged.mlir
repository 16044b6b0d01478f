// RUN: partita-opt %s | partita-opt | FileCheck %s
// RUN: partita-opt %s --partita-decompose | FileCheck %s -check-prefix=DENSE

// CHECK-LABEL: @grouped
// CHECK: partita.paged_attention %arg0, %arg1, %arg1 runs %arg2 table %arg3 owners %arg4 sinks %arg5
// CHECK-SAME: longest(4) scale 2.500000e-01 {soft_cap = 3.000000e+01 : f64, window = 8 : i64}
// DENSE-LABEL: @grouped
// DENSE: partita.matmul {{.*}} -> tensor<2x2x12x96xf32>
// DENSE: partita.tanh
// DENSE: partita.matmul {{.*}} -> tensor<2x2x12x16xbf16>
func.func @grouped(%q: tensor<5x6x16xbf16>, %pages: tensor<9x2x32x16xbf16>, %runs: tensor<2x5xi32>,
                   %table: tensor<2x3xi32>, %owners: tensor<5xi32>, %sinks: tensor<6xf32>)
    -> tensor<5x6x16xbf16> {
  %0 = partita.paged_attention %q, %pages, %pages runs %runs table %table owners %owners sinks %sinks
      longest(4) scale 0.25 {window = 8, soft_cap = 30.0}
      : (tensor<5x6x16xbf16>, tensor<9x2x32x16xbf16>, tensor<9x2x32x16xbf16>, tensor<2x5xi32>,
         tensor<2x3xi32>, tensor<5xi32>, tensor<6xf32>) -> tensor<5x6x16xbf16>
  return %0 : tensor<5x6x16xbf16>
}

// CHECK-LABEL: @latent
// CHECK: partita.paged_attention %arg0, %arg1 runs {{.*}} {chunk = 64 : i64, value_size = 8 : i64}
// DENSE-LABEL: @latent
// DENSE: partita.matmul {{.*}} -> tensor<2x1x24x8xf32>
func.func @latent(%q: tensor<5x6x16xf32>, %pages: tensor<9x1x32x16xf32>, %runs: tensor<2x5xi32>,
                  %table: tensor<2x3xi32>, %owners: tensor<5xi32>) -> tensor<5x6x8xf32> {
  %0 = partita.paged_attention %q, %pages runs %runs table %table owners %owners
      longest(4) scale 0.25 {chunk = 64, value_size = 8}
      : (tensor<5x6x16xf32>, tensor<9x1x32x16xf32>, tensor<2x5xi32>, tensor<2x3xi32>, tensor<5xi32>)
      -> tensor<5x6x8xf32>
  return %0 : tensor<5x6x8xf32>
}

// CHECK-LABEL: @eight_bits
// CHECK: partita.paged_attention %arg0, %arg1 times %arg2, %arg1 times %arg2 runs
// DENSE-LABEL: @eight_bits
// DENSE: partita.mul {{.*}} tensor<2x1x96x16xf32>
// DENSE: partita.matmul
func.func @eight_bits(%q: tensor<5x6x16xf16>, %pages: tensor<9x1x32x16xi8>,
                      %scales: tensor<9x1x32x2xf32>, %runs: tensor<2x5xi32>,
                      %table: tensor<2x3xi32>, %owners: tensor<5xi32>) -> tensor<5x6x16xf16> {
  %0 = partita.paged_attention %q, %pages times %scales, %pages times %scales
      runs %runs table %table owners %owners longest(4) scale 0.25
      : (tensor<5x6x16xf16>, tensor<9x1x32x16xi8>, tensor<9x1x32x2xf32>, tensor<9x1x32x16xi8>,
         tensor<9x1x32x2xf32>, tensor<2x5xi32>, tensor<2x3xi32>, tensor<5xi32>)
      -> tensor<5x6x16xf16>
  return %0 : tensor<5x6x16xf16>
}
