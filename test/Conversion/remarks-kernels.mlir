// RUN: partita-opt %s --convert-kernel-to-vector --remarks-filter=kernel -o /dev/null 2>&1 | FileCheck %s
// RUN: partita-opt %s --convert-kernel-to-tile --remarks-filter=kernel -o /dev/null 2>&1 | FileCheck %s

// CHECK: the quantised kernels need a depth that falls into runs of 16 adjacent codes
kernel.func @ragged_depth(%x: memref<?xf32>, %codes: memref<?xi8>, %table: memref<?xf32>, %y: memref<?xf32>) {
  kernel.matmul [1, 1, 8, 20] lhs(%b, %m, %k) {
    %0 = kernel.load %x[%k] : memref<?xf32>
    kernel.yield %0 : f32
  } rhs(%b, %k, %n) {
    %entry = kernel.decode %codes[20 * %n + %k] table (%table : memref<?xf32>)
        as <table 4, high_first> : memref<?xi8>
    %scale = kernel.load %x[%n] : memref<?xf32>
    %0 = arith.mulf %entry, %scale : f32
    kernel.yield %0 : f32
  } epilogue(%b, %m, %n, %sum: f32) {
    kernel.store %sum, %y[%n] : memref<?xf32>
  }
}
