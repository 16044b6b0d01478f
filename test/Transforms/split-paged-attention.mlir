// RUN: partita-opt %s --partita-split-paged-attention | partita-opt | FileCheck %s -check-prefixes=CHECK,HOST
// RUN: partita-opt %s --partita-split-paged-attention=for-gpu | FileCheck %s -check-prefixes=CHECK,GPU

!pages = tensor<9x2x32x16xbf16>
!table = tensor<1x?xi32, #partita.sizes<pages>>

// CHECK-LABEL: @one_token
// HOST: partita.paged_attention_parts {{.*}} parts({{.*}}pages{{.*}}) stretch 512
// GPU: partita.paged_attention_parts {{.*}} parts({{.*}}pages{{.*}}) stretch 128
// CHECK-NOT: partita.select
// CHECK: partita.cast {{.*}} tensor<1x6x16xbf16>
func.func @one_token(%q: tensor<1x6x16xbf16>, %pages: !pages, %runs: tensor<1x5xi32>, %table: !table,
                     %owners: tensor<1xi32>) -> tensor<1x6x16xbf16>
    attributes {partita.symbols = #partita.symbols<pages in [1, 4096]>} {
  %0 = partita.paged_attention %q, %pages, %pages runs %runs table %table owners %owners
      longest(1) scale 0.25
      : (tensor<1x6x16xbf16>, !pages, !pages, tensor<1x5xi32>, !table, tensor<1xi32>)
      -> tensor<1x6x16xbf16>
  return %0 : tensor<1x6x16xbf16>
}

// The runs fill a GPU. On the host, they may not change where keys are cut.
// CHECK-LABEL: @many_runs
// HOST: parts(4) stretch 512
// GPU: parts(1) stretch 128
// CHECK: partita.select
func.func @many_runs(%q: tensor<256x6x16xbf16>, %pages: !pages, %runs: tensor<256x5xi32>,
                     %table: tensor<256x64xi32>, %owners: tensor<256xi32>) -> tensor<256x6x16xbf16> {
  %0 = partita.paged_attention %q, %pages, %pages runs %runs table %table owners %owners
      longest(1) scale 0.25
      : (tensor<256x6x16xbf16>, !pages, !pages, tensor<256x5xi32>, tensor<256x64xi32>, tensor<256xi32>)
      -> tensor<256x6x16xbf16>
  return %0 : tensor<256x6x16xbf16>
}

// CHECK-LABEL: @short_window
// CHECK: partita.paged_attention_parts {{.*}} parts(1) {{.*}} {window = 8 : i64}
// CHECK: partita.broadcast %arg5
func.func @short_window(%q: tensor<1x6x16xbf16>, %pages: !pages, %runs: tensor<1x5xi32>,
                        %table: tensor<1x64xi32>, %owners: tensor<1xi32>, %sinks: tensor<6xf32>)
    -> tensor<1x6x16xbf16> {
  %0 = partita.paged_attention %q, %pages, %pages runs %runs table %table owners %owners sinks %sinks
      longest(1) scale 0.25 {window = 8}
      : (tensor<1x6x16xbf16>, !pages, !pages, tensor<1x5xi32>, tensor<1x64xi32>, tensor<1xi32>,
         tensor<6xf32>) -> tensor<1x6x16xbf16>
  return %0 : tensor<1x6x16xbf16>
}

// CHECK-LABEL: @doubles
// HOST: partita.paged_attention_parts {{.*}} -> (tensor<1x1x6x16xf64>, tensor<1x1x6xf64>)
// GPU: partita.paged_attention %arg0
func.func @doubles(%q: tensor<1x6x16xf64>, %pages: tensor<9x2x32x16xf64>, %runs: tensor<1x5xi32>,
                   %table: tensor<1x3xi32>, %owners: tensor<1xi32>) -> tensor<1x6x16xf64> {
  %0 = partita.paged_attention %q, %pages runs %runs table %table owners %owners
      longest(1) scale 0.25 {value_size = 16}
      : (tensor<1x6x16xf64>, tensor<9x2x32x16xf64>, tensor<1x5xi32>, tensor<1x3xi32>, tensor<1xi32>)
      -> tensor<1x6x16xf64>
  return %0 : tensor<1x6x16xf64>
}
