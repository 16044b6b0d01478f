// RUN: partita-opt %s -split-input-file -partita-recognize-masks -canonicalize | FileCheck %s

!q = tensor<1x1x?x4xf32, #partita.sizes<n>>
!k = tensor<1x1x?x4xf32, #partita.sizes<n + past>>
!at = tensor<1x1x?x?xi64, #partita.sizes<n, n + past>>
!mask = tensor<1x1x?x?xi1, #partita.sizes<n, n + past>>
!row = tensor<?xi1, #partita.sizes<n + past>>

// CHECK-LABEL: @padded_window_after_a_cache
// CHECK-NEXT: %[[PADDING:.*]] = partita.broadcast %arg2 dims [3]
// CHECK-NEXT: partita.attention {{.*}} mask %[[PADDING]] scale {{[^ ]*}} causal offset [past] window [8] :
func.func @padded_window_after_a_cache(%q: !q, %k: !k, %padding: !row) -> !q
    attributes {partita.symbols = #partita.symbols<n, past>} {
  %row = partita.iota dim 2 : !at
  %past = partita.size [past] : !at
  %i = partita.add %row, %past : !at
  %j = partita.iota dim 3 : !at
  %eight = partita.full(8 : i64) : !at
  %far = partita.sub %i, %eight : !at
  %future = partita.compare gt %j, %i : (!at, !at) -> !mask
  %forgotten = partita.compare le %j, %far : (!at, !at) -> !mask
  %hidden = partita.or %future, %forgotten : !mask
  %band = partita.not %hidden : !mask
  %kept = partita.broadcast %padding dims [3] : !row to !mask
  %mask = partita.and %band, %kept : !mask
  %o = partita.attention %q, %k, %k mask %mask scale 1.0 : (!q, !k, !k, !mask) -> !q
  return %o : !q
}

// -----

!x = tensor<1x1x200x4xf32>
!at = tensor<1x1x200x200xi64>
!byte = tensor<1x1x200x200xi8>
!mask = tensor<1x1x200x200xi1>
!bias = tensor<1x1x200x200xf32>

// CHECK-LABEL: @forms
func.func @forms(%x: !x, %data: !mask, %bias: !bias) -> (!x, !x, !x, !x, !x, !x, !x) {
  %i = partita.iota dim 2 : !at
  %j = partita.iota dim 3 : !at
  %causal = partita.compare le %j, %i : (!at, !at) -> !mask

  // Minus infinity hides, and the bias stays.
  // CHECK: partita.attention {{.*}} mask %arg2 scale {{[^ ]*}} causal :
  %infinite = partita.full(0xFF800000 : f32) : !bias
  %m0 = partita.select %causal, %bias, %infinite : (!mask, !bias, !bias) -> !bias
  %0 = partita.attention %x, %x, %x mask %m0 scale 1.0 : (!x, !x, !x, !bias) -> !x

  // A finite number does not.
  // CHECK: partita.attention {{.*}} mask %{{[0-9]+}} scale {{[^ ]*}} :
  %least = partita.full(-3.0e38 : f32) : !bias
  %m1 = partita.select %causal, %bias, %least : (!mask, !bias, !bias) -> !bias
  %1 = partita.attention %x, %x, %x mask %m1 scale 1.0 : (!x, !x, !x, !bias) -> !x

  // Data may show a later key.
  // CHECK: partita.attention {{.*}} mask %{{[0-9]+}} scale {{[^ ]*}} :
  %m2 = partita.or %causal, %data : !mask
  %2 = partita.attention %x, %x, %x mask %m2 scale 1.0 : (!x, !x, !x, !mask) -> !x

  // Transposed, it hides the past.
  // CHECK: partita.attention %arg0, %arg0, %arg0 scale {{[^ ]*}} causal offset [199] window [200] :
  %m3 = partita.transpose %causal [0, 1, 3, 2] : !mask to !mask
  %3 = partita.attention %x, %x, %x mask %m3 scale 1.0 : (!x, !x, !x, !mask) -> !x

  // These positions wrap around.
  // CHECK: partita.attention {{.*}} mask %{{[0-9]+}} scale {{[^ ]*}} :
  %i8 = partita.cast %i : !at to !byte
  %j8 = partita.cast %j : !at to !byte
  %m4 = partita.compare le %j8, %i8 : (!byte, !byte) -> !mask
  %4 = partita.attention %x, %x, %x mask %m4 scale 1.0 : (!x, !x, !x, !mask) -> !x

  // A window on both sides, alone and narrowed by the op's own attribute.
  // CHECK: partita.attention %arg0, %arg0, %arg0 scale {{[^ ]*}} causal offset [2] window [5] :
  // CHECK: partita.attention %arg0, %arg0, %arg0 scale {{[^ ]*}} causal window [3] :
  %difference = partita.sub %i, %j : !at
  %distance = partita.abs %difference : !at
  %three = partita.full(3 : i64) : !at
  %m5 = partita.compare lt %distance, %three : (!at, !at) -> !mask
  %5 = partita.attention %x, %x, %x mask %m5 scale 1.0 : (!x, !x, !x, !mask) -> !x
  %6 = partita.attention %x, %x, %x mask %m5 scale 1.0 causal : (!x, !x, !x, !mask) -> !x
  return %0, %1, %2, %3, %4, %5, %6 : !x, !x, !x, !x, !x, !x, !x
}

// -----

!q = tensor<1x1x1x4xf32>
!k = tensor<1x1x?x4xf32, #partita.sizes<past + 1>>
!at = tensor<1x1x1x?xi64, #partita.sizes<past + 1>>
!mask = tensor<1x1x1x?xi1, #partita.sizes<past + 1>>

// CHECK-LABEL: @the_last_token_sees_all
// CHECK-NEXT: partita.attention %arg0, %arg1, %arg1 scale {{[^ ]*}} :
func.func @the_last_token_sees_all(%q: !q, %k: !k) -> !q
    attributes {partita.symbols = #partita.symbols<past>} {
  %i = partita.size [past] : !at
  %j = partita.iota dim 3 : !at
  %mask = partita.compare le %j, %i : (!at, !at) -> !mask
  %o = partita.attention %q, %k, %k mask %mask scale 1.0 : (!q, !k, !k, !mask) -> !q
  return %o : !q
}
