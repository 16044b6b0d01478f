// RUN: partita-opt %s --partita-place-pipeline=tensor-parallel=2 -split-input-file -verify-diagnostics \
// RUN:   | FileCheck %s

!cache = tensor<1x2x64x4xf32>
!row = tensor<1x2x1x4xf32>
!index = tensor<1x2x1x4xi64>

// The cache follows the heads that are written into it, and no row of it moves.
// CHECK-LABEL: @static_cache
// CHECK-SAME: %[[A:[^:]*]]: tensor<1x1x64x4xf32, #place.on<gpu 0>> {place.position = 2 : i64, place.shard = array<i64: 1, 0, 2>}
// CHECK-SAME: %[[B:[^:]*]]: tensor<1x1x64x4xf32, #place.on<gpu 1>> {place.position = 2 : i64, place.shard = array<i64: 1, 1, 2>}
// CHECK-NOT: place.{{transfer|collective}} {{.*}}x64x
// CHECK: %[[NEW_A:.*]] = partita.scatter {{.*}} into %[[A]][
// CHECK: %[[NEW_B:.*]] = partita.scatter {{.*}} into %[[B]][
// CHECK: partita.update %[[A]] with %[[NEW_A]]
// CHECK: partita.update %[[B]] with %[[NEW_B]]
// CHECK-NOT: place.{{transfer|collective}} {{.*}}x64x
// CHECK: return
func.func @static_cache(%x: tensor<1x8xf32>, %at: tensor<i64>, %cache: !cache {place.split = "auto"}) -> !row {
  %w = partita.weight "w" : tensor<8x8xf32>
  %0 = partita.matmul %x, %w : (tensor<1x8xf32>, tensor<8x8xf32>) -> tensor<1x8xf32>
  %row = partita.reshape %0 : tensor<1x8xf32> to !row
  %index = partita.broadcast %at dims [] : tensor<i64> to !index
  %new = partita.scatter %row into %cache[dim 0, dim 1, %index, dim 3] : (!row, !cache, !index) -> !cache
  partita.update %cache with %new : !cache, !cache
  %out = partita.attention %row, %new, %new scale 1.0 : (!row, !cache, !cache) -> !row
  return %out : !row
}

// Replicas stay replicas, so it is the new row that is gathered.
// CHECK-LABEL: @replicated_cache
// CHECK-SAME: tensor<1x2x64x4xf32, #place.on<gpu 1>> {place.position = 2 : i64})
// CHECK: place.collective all_gather {{.*}} : (tensor<1x1x1x4xf32,
// CHECK-NOT: place.{{transfer|collective}}
// CHECK-COUNT-2: partita.update
func.func @replicated_cache(%x: tensor<1x8xf32>, %at: tensor<i64>, %cache: !cache {place.split = -1}) {
  %w = partita.weight "w" : tensor<8x8xf32>
  %0 = partita.matmul %x, %w : (tensor<1x8xf32>, tensor<8x8xf32>) -> tensor<1x8xf32>
  %row = partita.reshape %0 : tensor<1x8xf32> to !row
  %index = partita.broadcast %at dims [] : tensor<i64> to !index
  %new = partita.scatter %row into %cache[dim 0, dim 1, %index, dim 3] : (!row, !cache, !index) -> !cache
  partita.update %cache with %new : !cache, !cache
  return
}

// A slice ahead of the concat leaves the choice open.
// CHECK-LABEL: @sliding_cache
// CHECK-SAME: %{{.*}}: tensor<1x1x64x4xf32, #place.on<gpu 1>> {place.position = 1 : i64, place.shard = array<i64: 1, 1, 2>})
// CHECK-SAME: tensor<1x1x64x4xf32, #place.on<gpu 1>> {place.position = 0 : i64, place.shard = array<i64: 1, 1, 2>})
// CHECK: place.transfer %arg0
// CHECK-NOT: place.{{transfer|collective}}
// CHECK: return
func.func @sliding_cache(%x: tensor<1x8xf32>, %cache: !cache {place.split = "auto"}) -> (!cache {place.split = "auto"}) {
  %rest = partita.slice %cache from [0, 0, 1, 0] step [1, 1, 1, 1] : !cache to tensor<1x2x63x4xf32>
  %w = partita.weight "w" : tensor<8x8xf32>
  %0 = partita.matmul %x, %w : (tensor<1x8xf32>, tensor<8x8xf32>) -> tensor<1x8xf32>
  %row = partita.reshape %0 : tensor<1x8xf32> to !row
  %new = partita.concat %rest, %row dim 2 : (tensor<1x2x63x4xf32>, !row) -> !cache
  return %new : !cache
}

// -----

!past = tensor<1x1x63x4xf32>
!cache = tensor<1x1x64x4xf32>
!row = tensor<1x1x1x4xf32>
!query = tensor<1x2x1x4xf32>

// The row of a single head is split within the head, which attention cannot keep.
// CHECK-LABEL: @one_key_head
// CHECK-SAME: tensor<1x1x63x4xf32, #place.on<gpu 1>> {place.position = 2 : i64})
// CHECK-SAME: tensor<1x1x64x4xf32, #place.on<gpu 1>> {place.position = 1 : i64})
// CHECK-NOT: place.{{transfer|collective}} {{.*}}x6{{3|4}}x
// CHECK: return
func.func @one_key_head(%x: tensor<1x8xf32>, %q: !query, %past: !past {place.split = "auto"})
    -> (!query {place.split = -1}, !cache {place.split = "auto"}) {
  %w = partita.weight "w" : tensor<8x4xf32>
  %0 = partita.matmul %x, %w : (tensor<1x8xf32>, tensor<8x4xf32>) -> tensor<1x4xf32>
  %row = partita.reshape %0 : tensor<1x4xf32> to !row
  %new = partita.concat %past, %row dim 2 : (!past, !row) -> !cache
  %out = partita.attention %q, %new, %new scale 1.0 : (!query, !cache, !cache) -> !query
  return %out, %new : !query, !cache
}

// -----

// What only the first device needs has no replica.
// CHECK-LABEL: @no_spare_replicas(%arg0: tensor<4xf32, #place.on<gpu 0>>) -> tensor<4xf32, #place.on<gpu 0>> {
func.func @no_spare_replicas(%x: tensor<4xf32> {place.split = "auto"}) -> (tensor<4xf32> {place.split = "auto"}) {
  %0 = partita.exp %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

!w = tensor<8x6xf32>
!y = tensor<4x6xf32>

// The softmax needs whole rows, and still the gradient and the momentum follow the weight.
// CHECK-LABEL: @training_step
// CHECK: partita.weight "w.momentum" {place.shard = array<i64: 1, 1, 2>} : tensor<8x3xf32, #place.on<gpu 1>>
// CHECK: place.collective all_gather
// CHECK-NOT: place.{{transfer|collective}}
// CHECK-COUNT-2: partita.matmul {{.*}} -> tensor<8x3xf32,
// CHECK-NOT: place.{{transfer|collective}}
// CHECK-COUNT-4: partita.update {{.*}} : tensor<8x3xf32,
func.func @training_step(%x: tensor<4x8xf32> {place.split = -1}) {
  %m = partita.weight "w.momentum" : !w
  %decay = partita.full(0.9 : f32) : !w
  %decayed = partita.mul %m, %decay : !w
  %w = partita.weight "w" : !w
  %y = partita.matmul %x, %w : (tensor<4x8xf32>, !w) -> !y
  %dy = partita.softmax %y dim 1 : !y
  %xt = partita.transpose %x [1, 0] : tensor<4x8xf32> to tensor<8x4xf32>
  %dw = partita.matmul %xt, %dy : (tensor<8x4xf32>, !y) -> !w
  %new_m = partita.add %decayed, %dw : !w
  %new_w = partita.sub %w, %new_m : !w
  partita.update %m with %new_m : !w, !w
  partita.update %w with %new_w : !w, !w
  return
}

// -----

!w = tensor<4x4xf32>

// Weights of one shape share a learning rate, but not their split.
// CHECK-LABEL: @shared_rate
// CHECK-NOT: place.{{transfer|collective}}
// CHECK: return
func.func @shared_rate(%rate: tensor<f32> {place.split = -1}) {
  %rows = partita.weight "rows" {place.split = 0} : !w
  %columns = partita.weight "columns" {place.split = 1} : !w
  %whole = partita.weight "whole" : !w
  %0 = partita.broadcast %rate dims [] : tensor<f32> to !w
  %decay = partita.neg %0 : !w
  %1 = partita.mul %decay, %rows : !w
  %2 = partita.mul %decay, %columns : !w
  %3 = partita.mul %decay, %whole : !w
  partita.update %rows with %1 : !w, !w
  partita.update %columns with %2 : !w, !w
  partita.update %whole with %3 : !w, !w
  return
}

// -----

// CHECK-LABEL: @held_weights_leave_pairing_on
// CHECK: partita.weight "held" {place.shard = array<i64: 0, 0, 2>}
// CHECK: partita.weight "new" {place.shard = array<i64: 1, 0, 2>}
func.func @held_weights_leave_pairing_on(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %held = partita.weight "held" {place.split = 0, place.held} : tensor<4x4xf32>
  %new = partita.weight "new" : tensor<4x4xf32>
  %0 = partita.matmul %x, %held : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %1 = partita.matmul %0, %new : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %1 : tensor<4x4xf32>
}

// -----

place.device_map ["first" = 0, "second" = 1]

// A mask is made again in each stage, from the position.
// CHECK-LABEL: @masks_do_not_cross
// CHECK-NOT: place.transfer {{.*}}xi1
// CHECK: partita.compare {{.*}}gpu 2
// CHECK: return
func.func @masks_do_not_cross(%at: tensor<i64>) -> tensor<64xf32> {
  %keys = partita.iota dim 0 : tensor<64xi64>
  %last = partita.broadcast %at dims [] : tensor<i64> to tensor<64xi64>
  %mask = partita.compare le %keys, %last : (tensor<64xi64>, tensor<64xi64>) -> tensor<64xi1> loc("first")
  %a = partita.weight "first" : tensor<64xf32>
  %b = partita.weight "second" : tensor<64xf32>
  %0 = partita.select %mask, %a, %a : (tensor<64xi1>, tensor<64xf32>, tensor<64xf32>) -> tensor<64xf32>
  %1 = partita.select %mask, %b, %0 : (tensor<64xi1>, tensor<64xf32>, tensor<64xf32>) -> tensor<64xf32>
  return %1 : tensor<64xf32>
}

// -----

// expected-error @below {{has 'place.split' = "rows" on argument #0, which is not a dimension, -1 or "auto"}}
func.func @unknown_word(%x: tensor<4xf32> {place.split = "rows"}) {
  return
}

// -----

// expected-error @below {{has no dimension 1 to split in result #0}}
func.func @no_such_dimension(%x: tensor<4xf32>) -> (tensor<4xf32> {place.split = 1}) {
  return %x : tensor<4xf32>
}

// -----

!blocks = tensor<4x4xf32, #place.on<[gpu 0, gpu 1, gpu 2, gpu 3] as [dp = 2, tp = 2], split = [dp = 0, tp = 1]>>
// expected-error @below {{but what outlasts a call may only be split, and along one axis}}
func.func @two_splits_at_rest(%x: !blocks {place.split = "auto"}) {
  return
}
