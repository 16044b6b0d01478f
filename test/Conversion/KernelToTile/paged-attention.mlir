// RUN: partita-opt %s | partita-opt -convert-kernel-to-tile -canonicalize -cse | FileCheck %s
// RUN: %assemble %s

// Steps that only decode have a variant. A block without queries does nothing,
// and the others copy pages straight to shared memory.
// CHECK-LABEL: kernel.entry @paged
// CHECK-COUNT-2: kernel.variant
// CHECK: gpu.func
// CHECK: scf.if
// CHECK: scf.for
// CHECK: tile.async_copy
// CHECK: tile.dot
kernel.func @paged(%x: memref<?xbf16>, %table: memref<?xi32>, %y: memref<?xf32>)
    symbols <n in [1, 512]> {
  kernel.paged_attention [1, 1, n, 1024, 64, 64] count(%b) {
    %0 = kernel.load %table[32] : memref<?xi32>
    %1 = arith.index_cast %0 : i32 to index
    kernel.yield %1 : index
  } first(%b, %h, %i) {
    %0 = arith.constant 0 : index
    kernel.yield %0 : index
  } end(%b, %h, %i) {
    %0 = kernel.index [%i + 500]
    kernel.yield %0 : index
  } query(%b, %h, %i, %d) {
    %0 = kernel.load %x[64 * %i + %d] : memref<?xbf16>
    kernel.yield %0 : bf16
  } key(%b, %h, %j, %d) {
    %0 = kernel.load %table[%j floordiv 32] : memref<?xi32>
    %page = arith.index_cast %0 : i32 to index
    %1 = kernel.load %x[2048 * %page + 64 * (%j mod 32) + %d] : memref<?xbf16>
    kernel.yield %1 : bf16
  } value(%b, %h, %j, %e) {
    %0 = kernel.load %table[%j floordiv 32] : memref<?xi32>
    %page = arith.index_cast %0 : i32 to index
    %1 = kernel.load %x[2048 * %page + 64 * (%j mod 32) + %e] : memref<?xbf16>
    kernel.yield %1 : bf16
  } score(%b, %h, %i, %j, %dot: f32) {
    kernel.yield %dot : f32
  } epilogue(%b, %h, %i, %e, %output: f32) {
    kernel.store %output, %y[64 * %i + %e] : memref<?xf32>
  } statistics(%b, %h, %i, %greatest: f32, %total: f32) {}
}
