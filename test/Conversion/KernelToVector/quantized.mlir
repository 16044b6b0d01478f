// RUN: partita-opt %s --convert-kernel-to-vector=permutes | FileCheck %s --check-prefix=AVX2
// RUN: partita-opt %s --convert-kernel-to-vector="permutes vector-bits=512 vector-registers=32" \
// RUN:   | FileCheck %s --check-prefix=AVX512
// RUN: partita-opt %s --convert-kernel-to-vector | FileCheck %s --check-prefix=PLAIN

// A run of 64 codes takes a shuffle for each byte of each 32 floats, or a permute for each 16.
// AVX2-LABEL: func.func @kernel.product.few_rows
// AVX2-COUNT-8: "llvm.x86.avx2.pshuf.b"
// AVX2-NOT: llvm.x86
// AVX2-LABEL: func.func @kernel.product(
// AVX2: "llvm.x86.avx2.pshuf.b"

// AVX512-LABEL: func.func @kernel.product.few_rows
// AVX512-COUNT-4: "llvm.x86.avx512.permvar.sf.512"
// AVX512-NOT: llvm.x86
// AVX512-LABEL: func.func @kernel.product(
// AVX512: "llvm.x86.avx512.permvar.sf.512"

// PLAIN-NOT: llvm.x86
// PLAIN: vector.gather
// PLAIN-NOT: llvm.x86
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
