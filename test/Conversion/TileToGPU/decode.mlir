// RUN: partita-opt %s -convert-tile-to-gpu -split-input-file -verify-diagnostics | FileCheck %s

#runs = #tile.layout<lanes = [c32, r1, r2, r4, r8], warps = []>

// CHECK-LABEL: @one_wide_load
// CHECK: %[[ENTRY:.*]] = memref.load %arg1
// CHECK: vector.load %arg0{{.*}} {alignment = 16 : i64} {{.*}} vector<16xi8>
// CHECK-COUNT-32: nvvm.shfl.sync idx %{{[^,]*}}, %[[ENTRY]],
// CHECK-NOT: nvvm.shfl.sync
func.func @one_wide_load(%codes: memref<?xi8>, %book: memref<?xf32>) {
  %at = tile.iota along 1 : tensor<16x64xi32, #runs>
  %entries = tile.decode %codes[%at] table (%book : memref<?xf32>) as <table 4> run [1, 32]
      : memref<?xi8>, tensor<16x64xi32, #runs> -> tensor<16x64xf32, #runs>
  return
}

// CHECK-LABEL: @two_integers_at_once
// CHECK-COUNT-16: "llvm.nvvm.prmt"
// CHECK-NOT: nvvm
func.func @two_integers_at_once(%codes: memref<?xi8>, %half: bf16) {
  %scale = tile.splat %half : tensor<16x64xbf16, #runs>
  %at = tile.iota along 1 : tensor<16x64xi32, #runs>
  %entries = tile.decode %codes[%at] as <unsigned 4, bias = 8> run [1, 32] scale (%scale : tensor<16x64xbf16, #runs>)
      : memref<?xi8>, tensor<16x64xi32, #runs> -> tensor<16x64xbf16, #runs>
  return
}

// -----

#runs = #tile.layout<lanes = [c32, r1, r2, r4, r8], warps = []>

func.func @pairs_of_floats(%codes: memref<?xi8>) {
  %at = tile.iota along 1 : tensor<16x64xi32, #runs>
  // expected-error @below {{gives 16-bit floats only for whole words of integers}}
  %entries = tile.decode %codes[%at] as <e4m3 8> run [1, 16]
      : memref<?xi8>, tensor<16x64xi32, #runs> -> tensor<16x64xf16, #runs>
  return
}

// -----

#runs = #tile.layout<lanes = [c64, r1, r2, r4, r8], warps = []>

func.func @run_too_long(%codes: memref<?xi8>, %book: memref<?xf32>) {
  %at = tile.iota along 1 : tensor<16x128xi32, #runs>
  // expected-error @below {{needs a run along one axis, of a power of two up to 16 bytes}}
  %entries = tile.decode %codes[%at] table (%book : memref<?xf32>) as <table 4> run [1, 64]
      : memref<?xi8>, tensor<16x128xi32, #runs> -> tensor<16x128xf32, #runs>
  return
}

// -----

#sum = #tile.layout<lanes = [c1, c2, c4, c8, c16], warps = []>
#lhs = #tile.layout<lanes = [0, 0, 0, 0, 0], warps = []>

func.func @parts_in_one_thread(%a: tensor<1x8xf32, #lhs>, %b: tensor<8x32xf32, #sum>,
                               %c: tensor<2x32xf32, #sum>) {
  // expected-error @below {{needs each of its 2 parts in threads of its own}}
  %d = tile.dot %a, %b, %c parts 2
      : tensor<1x8xf32, #lhs>, tensor<8x32xf32, #sum> -> tensor<2x32xf32, #sum>
  return
}
