// RUN: partita-opt %s --partita-place-pipeline=tensor-parallel=2 -split-input-file -verify-diagnostics \
// RUN:   | FileCheck %s

place.device_map ["late" = 1, "named" = 1, "streamed" = "cpu", "" = 0]
!t = tensor<4x4xf32>

// `@write` chooses the home and the split, though other functions come first.
// CHECK: partita.global @cache : tensor<4x4xf32, #place.on<[gpu 2, gpu 3], split = 1>>
partita.global @cache : !t
// CHECK: partita.global @named.count : tensor<i64, #place.on<[gpu 2, gpu 3]>>
partita.global @named.count : tensor<i64>
// CHECK: partita.global @streamed.count : tensor<i64, #place.on<[gpu 2, gpu 3]>>
partita.global @streamed.count : tensor<i64>

// CHECK-LABEL: @clear
// CHECK: partita.read @cache {place.shard = array<i64: 1, 0, 2>} : tensor<4x2xf32, #place.on<gpu 2>>
// CHECK-NOT: place.transfer
// CHECK-COUNT-2: partita.update
func.func @clear() {
  %cache = partita.read @cache : !t
  %zeros = partita.full(0.0 : f32) : !t
  partita.update %cache with %zeros : !t, !t
  return
}

// CHECK-LABEL: @look
// CHECK: partita.read @cache {place.shard = array<i64: 1, 1, 2>} : tensor<4x2xf32, #place.on<gpu 3>>
func.func @look() -> tensor<4xf32> {
  %cache = partita.read @cache : !t
  %0 = partita.reduce sum %cache dims [0] : !t to tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: @write
// CHECK-NOT: place.collective
// CHECK-COUNT-2: partita.update
func.func @write(%x: !t) {
  %cache = partita.read @cache : !t
  %w = partita.weight "late" : !t
  %0 = partita.matmul %x, %w : (!t, !t) -> !t
  %1 = partita.add %cache, %0 : !t
  partita.update %cache with %1 : !t, !t
  return
}

// The weight would split by rows here, had `@write` not split it by columns.
// CHECK-LABEL: @transposed
// CHECK: partita.weight "late" {place.shard = array<i64: 1, 0, 2>}
func.func @transposed(%x: !t) -> !t {
  %w = partita.weight "late" : !t
  %t = partita.transpose %w [1, 0] : !t to !t
  %0 = partita.matmul %x, %t : (!t, !t) -> !t
  return %0 : !t
}

// -----

partita.global @g : tensor<4xf32, #place.on<gpu 0>>
func.func @read_elsewhere() {
  // expected-error @below {{has #place.on<gpu 1>, but global "g" has #place.on<gpu 0>}}
  %0 = partita.read @g : tensor<4xf32, #place.on<gpu 1>>
  return
}

// -----

func.func @writes(%x: tensor<4xf32>) {
  // expected-error @below {{weight "w" is updated with #place.on<[gpu 0, gpu 1], split = 0>}}
  %w = partita.weight "w" {place.split = 0} : tensor<4xf32>
  partita.update %w with %x : tensor<4xf32>, tensor<4xf32>
  return
}
func.func @reads() -> tensor<4xf32> {
  // expected-note @below {{but here it has #place.on<[gpu 0, gpu 1]>}}
  %w = partita.weight "w" {place.split = -1} : tensor<4xf32>
  return %w : tensor<4xf32>
}
