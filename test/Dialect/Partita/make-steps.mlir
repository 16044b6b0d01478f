// RUN: partita-opt %s --partita-make-steps='context=100 cache-tokens=200' | partita-opt | FileCheck %s

// The limits are the version, the vocabulary, the context, the tokens of a page,
// the pages, the slots and the tokens of a step. A page takes 2 KiB, a slot 96
// bytes, and the weights 384.
// DEFINE: %{limits} = partita-opt %s --partita-make-steps
// RUN: %{limits}='context=100' | grep -F '[1, 8, 100, 32, 50, 64, 512]'
// RUN: %{limits}='context=100000' | grep -F '[1, 8, 100000, 32, 3125, 64, 512]'
// RUN: %{limits}='context=100 cache-bytes=8192' | grep -F '[1, 8, 100, 32, 2, 42, 512]'
// RUN: %{limits}='context=100 memory-bytes=65536' | grep -F '[1, 8, 100, 32, 12, 64, 64]'
// RUN: %{limits}='context=100 memory-bytes=65536 cache-tokens=999' | grep -F '[1, 8, 100, 32, 32, 64, 64]'
// RUN: not %{limits} 2>&1 | grep 'steps need a context'

// CHECK: partita.global @step.limits = dense<[1, 8, 100, 32, 7, 64, 512]>
// CHECK-NEXT: partita.global @step.pages.0 : tensor<7x1x32x8xf32>
// CHECK-NEXT: partita.global @step.pages.1 : tensor<7x1x32x8xf32>
// CHECK-NEXT: partita.global @step.slots.0 : tensor<64x3x8xf32>

// CHECK-NEXT: func.func @step(
// CHECK-SAME: partita.unchecked
// CHECK: partita.gather {{.*}} {indices_checked}
// CHECK: partita.slot_convolution
// CHECK: %[[KEYS:.*]] = partita.scatter
// CHECK: %[[VALUES:.*]] = partita.scatter
// CHECK: partita.paged_attention %{{.*}}, %[[KEYS]], %[[VALUES]] {{.*}} longest(longest) {{.*}} {window = 4 : i64}
// CHECK-NEXT: partita.paged_attention %{{.*}}, %[[KEYS]], %[[VALUES]] runs
// CHECK: partita.gather
// CHECK: partita.choose_tokens
// CHECK: partita.rank_tokens

// CHECK: func.func @single(%arg0: tensor<1xi32>
// CHECK-COUNT-2: partita.paged_attention {{.*}} longest(1)
// CHECK-NOT: partita.gather
// CHECK: partita.choose_tokens

!ids = tensor<?xi64, #partita.sizes<tokens>>
!rows = tensor<?xi64, #partita.sizes<rows>>
!indices = tensor<?x8xi64, #partita.sizes<tokens>>
!state = tensor<?x8xf32, #partita.sizes<tokens>>
!heads = tensor<?x1x8xf32, #partita.sizes<tokens>>
!picks = tensor<?x8xi64, #partita.sizes<rows>>
!logits = tensor<?x8xf32, #partita.sizes<rows>>

func.func @forward(%ids: !ids, %positions: !ids, %rows: !rows) -> !logits
    attributes {partita.symbols = #partita.symbols<tokens, rows>} {
  %table = partita.weight "table" : tensor<8x8xf32>
  %filter = partita.weight "filter" : tensor<8x4xf32>
  %tokens = partita.broadcast %ids dims [0] : !ids to !indices
  %x = partita.gather %table[%tokens, dim 1] : (tensor<8x8xf32>, !indices) -> !state
  %y = partita.sequence_convolution %x, %filter : (!state, tensor<8x4xf32>) -> !state
  %k = partita.reshape %x : !state to !heads
  %v = partita.reshape %y : !state to !heads
  %first = partita.sequence_attention %k, %k, %v scale 1.0 {window = 4} : (!heads, !heads, !heads) -> !heads
  %second = partita.sequence_attention %first, %k, %v scale 1.0 : (!heads, !heads, !heads) -> !heads
  %state = partita.reshape %second : !heads to !state
  %picks = partita.broadcast %rows dims [0] : !rows to !picks
  %last = partita.gather %state[%picks, dim 1] : (!state, !picks) -> !logits
  %logits = partita.matmul %last, %table : (!logits, tensor<8x8xf32>) -> !logits
  return %logits : !logits
}
