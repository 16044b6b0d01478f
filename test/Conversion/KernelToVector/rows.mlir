// RUN: partita-opt %s --convert-kernel-to-vector --cse -split-input-file | FileCheck %s

// CHECK-LABEL: func.func @kernel.long_rows
// CHECK: scf.for {{.*}} -> (vector<32xf64>)
// CHECK: scf.for {{.*}} -> (vector<32xf32>)
// CHECK: vector.shuffle
// CHECK: arith.truncf {{.*}} : f64 to f32
// CHECK: memref.store
kernel.func @long_rows(%x: memref<?xf32>, %y: memref<?xf32>) symbols <> {
  kernel.rows (%i < 16) {
    %sum = kernel.reduce sum (%k < 65536) {
      %a = kernel.load %x[65536 * %i + %k] : memref<?xf32>
      kernel.yield %a : f32
    } : f32
    kernel.store %sum, %y[%i] : memref<?xf32>
  }
}

// -----

// CHECK-LABEL: func.func @kernel.leading_dimension
// CHECK: vector.load {{.*}} vector<32xf32>
// CHECK-NOT: vector.shuffle
// CHECK: vector.store {{.*}} vector<32xf32>
kernel.func @leading_dimension(%x: memref<?xf32>, %y: memref<?xf32>) symbols <> {
  kernel.rows (%i < 256) {
    %max = kernel.reduce max (%k < 100) {
      %a = kernel.load %x[256 * %k + %i] : memref<?xf32>
      kernel.yield %a : f32
    } : f32
    kernel.store %max, %y[%i] : memref<?xf32>
  }
}

// -----

// CHECK-LABEL: func.func @kernel.scan
// CHECK: scf.for {{.*}} -> (f64)
// CHECK: arith.addf {{.*}} : f64
// CHECK: memref.store
kernel.func @scan(%x: memref<?xf32>, %y: memref<?xf32>) symbols <n> {
  kernel.rows (%i < 1) {
    kernel.scan sum [n] element(%k) {
      %a = kernel.load %x[%k] : memref<?xf32>
      kernel.yield %a : f32
    } epilogue(%k, %prefix: f32) {
      kernel.store %prefix, %y[%k] : memref<?xf32>
    }
  }
}

// -----

// Two sums of one row share a loop.
// CHECK-LABEL: func.func @kernel.moments
// CHECK: scf.for {{.*}} -> (vector<16xf32>, vector<16xf32>)
// CHECK-NOT: scf.for
kernel.func @moments(%x: memref<?xf32>, %y: memref<?xf32>) symbols <> {
  kernel.rows (%i < 1) {
    %sum = kernel.reduce sum (%k < 1024) {
      %a = kernel.load %x[%k] : memref<?xf32>
      kernel.yield %a : f32
    } : f32
    %squares = kernel.reduce sum (%k < 1024) {
      %a = kernel.load %x[%k] : memref<?xf32>
      %b = arith.mulf %a, %a : f32
      kernel.yield %b : f32
    } : f32
    %ratio = arith.divf %sum, %squares : f32
    kernel.store %ratio, %y[0] : memref<?xf32>
  }
}
