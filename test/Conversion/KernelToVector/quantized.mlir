// RUN: partita-opt %s --convert-kernel-to-vector=permutes | FileCheck %s --check-prefix=AVX2
// RUN: partita-opt %s --convert-kernel-to-vector="permutes adds-products vector-bits=512 vector-registers=32" \
// RUN:   | FileCheck %s --check-prefix=AVX512
// RUN: partita-opt %s --convert-kernel-to-vector=batch-invariant | FileCheck %s --check-prefix=PLAIN

// In each of two strips, a word takes a shuffle for each byte of each 4 floats, or a permute for each float.
// AVX2-LABEL: func.func @kernel.product.few_rows
// AVX2-COUNT-16: "llvm.x86.avx2.pshuf.b"
// AVX2-NOT: llvm.x86
// AVX2-LABEL: func.func @kernel.product(
// AVX2: "llvm.x86.avx2.pshuf.b"

// AVX512-LABEL: func.func @kernel.product.few_rows
// AVX512: call @partita.transpose.lines
// AVX512-COUNT-16: "llvm.x86.avx512.permvar.sf.512"
// AVX512-NOT: llvm.x86
// AVX512-LABEL: func.func @kernel.product(
// AVX512: "llvm.x86.avx512.permvar.sf.512"

// PLAIN-NOT: llvm.x86
// PLAIN: vector.gather
// PLAIN-NOT: llvm.x86
// PLAIN-NOT: func.func @kernel.product(
kernel.func @product(%x: memref<?xf32>, %codes: memref<?xi8>, %book: memref<?xf32>,
                     %scales: memref<?xf32>, %y: memref<?xf32>) symbols <rows> {
  kernel.matmul [1, rows, 256, 512] lhs(%b, %m, %k) {
    %a = kernel.load %x[512 * %m + %k] : memref<?xf32>
    kernel.yield %a : f32
  } rhs(%b, %k, %n) {
    %scale = kernel.load %scales[8 * %n + %k floordiv 64] : memref<?xf32>
    %entry = kernel.decode %codes[512 * %n + %k] table (%book : memref<?xf32>)
        as <table 4, high_first> : memref<?xi8>
    %w = arith.mulf %entry, %scale : f32
    kernel.yield %w : f32
  } epilogue(%b, %m, %n, %sum: f32) {
    kernel.store %sum, %y[256 * %m + %n] : memref<?xf32>
  }
}

// Interleaved codes are read in place, by one kernel for any number of rows.
// AVX2-LABEL: func.func @kernel.bytes.few_rows
// AVX2-COUNT-8: "llvm.x86.avx2.pmadd.ub.sw"
// AVX2-NEXT: arith.addi
// AVX512-LABEL: func.func @kernel.bytes.few_rows
// AVX512-NOT: call @
// AVX512-COUNT-16: "llvm.x86.avx512.vpdpbusd.512"
// AVX512-NOT: func.func @kernel.bytes(
kernel.func @bytes(%x: memref<?xbf16>, %codes: memref<?xi8>, %scales: memref<?xf32>,
                   %y: memref<?xf32>) symbols <rows> {
  kernel.matmul [1, rows, 256, 512] lhs(%b, %m, %k) {
    %a = kernel.load %x[512 * %m + %k] : memref<?xbf16>
    kernel.yield %a : bf16
  } rhs(%b, %k, %n) {
    %scale = kernel.load %scales[256 * (%k floordiv 128) + %n] : memref<?xf32>
    %entry = kernel.decode %codes[8192 * (%n floordiv 16) + 128 * (%k floordiv 8) + 8 * (%n mod 16) + %k mod 8]
        as <unsigned 4, bias = 8, rounds_inputs> interleave 4 : memref<?xi8>
    %wide = arith.mulf %entry, %scale : f32
    %w = arith.truncf %wide : f32 to bf16
    kernel.yield %w : bf16
  } epilogue(%b, %m, %n, %sum: f32) {
    kernel.store %sum, %y[256 * %m + %n] : memref<?xf32>
  }
}
