// RUN: partita-opt %s --convert-kernel-to-vector --cse -split-input-file | FileCheck %s
// RUN: partita-opt %s --convert-kernel-to-vector="vector-bits=512 vector-registers=32" -split-input-file | FileCheck %s --check-prefix=WIDE
// RUN: partita-opt %s --convert-kernel-to-vector=batch-invariant -split-input-file | FileCheck %s --check-prefix=INVARIANT

// CHECK-LABEL: func.func @kernel.frozen
// CHECK-SAME: (%[[X:[^:]*]]: memref<?xf32>, %[[W:[^:]*]]: memref<?xf32>, %[[Y:[^:]*]]: memref<?xf32>
// CHECK-NOT: vector.load
// CHECK: call @partita.multiply.f32.prefetching.f32(%[[X]], %{{[^,]*}}, %{{[^,]*}}, %[[W]],
// CHECK: math.erf {{.*}} : vector<8xf32>
// CHECK: vector.store {{.*}}, %[[Y]]
// CHECK: func.func @partita.multiply.f32.prefetching.f32
// CHECK: scf.for {{.*}} -> (vector<8xf32>{{(, vector<8xf32>){11}\)}}
// CHECK: memref.prefetch

// WIDE: func.func @partita.multiply.f32.prefetching.f32
// WIDE: scf.for {{.*}} -> (vector<16xf32>{{(, vector<16xf32>){23}\)}}
kernel.func @frozen(%x: memref<?xf32>, %w: memref<?xf32>, %y: memref<?xf32>) symbols <> {
  kernel.matmul [1, 197, 256, 128] {rhs_panel = 16} lhs(%b, %m, %k) {
    %a = kernel.load %x[128 * %m + %k] : memref<?xf32>
    kernel.yield %a : f32
  } rhs(%b, %k, %n) {
    %a = kernel.load %w[2048 * (%n floordiv 16) + 16 * %k + %n mod 16] : memref<?xf32>
    kernel.yield %a : f32
  } epilogue(%b, %m, %n, %sum: f32) {
    %a = math.erf %sum : f32
    kernel.store %a, %y[256 * %m + %n] : memref<?xf32>
  }
}

// -----

// CHECK-LABEL: kernel.entry @linear
// CHECK-NEXT: kernel.variant "kernel.linear.few_rows" if(max(0, {{.*}}rows + 5))
// CHECK-NEXT: kernel.variant "kernel.linear" if(1)
// CHECK: func.func @kernel.linear.few_rows
// CHECK: call @partita.dot.bf16
// CHECK: func.func @kernel.linear(
// CHECK: arith.extf {{.*}} : vector<8xbf16> to vector<8xf32>
// CHECK: call @partita.transpose.f32
// CHECK: call @partita.multiply.f32.prefetching.bf16

// INVARIANT-LABEL: func.func @kernel.linear(
// INVARIANT-NOT: call
// INVARIANT: call @partita.dot.bf16
// INVARIANT-NOT: call
// INVARIANT: return
kernel.func @linear(%x: memref<?xbf16>, %w: memref<?xbf16>, %y: memref<?xf32>) symbols <rows> {
  kernel.matmul [1, rows, 512, 256] lhs(%b, %m, %k) {
    %a = kernel.load %x[256 * %m + %k] : memref<?xbf16>
    kernel.yield %a : bf16
  } rhs(%b, %k, %n) {
    %a = kernel.load %w[256 * %n + %k] : memref<?xbf16>
    kernel.yield %a : bf16
  } epilogue(%b, %m, %n, %sum: f32) {
    kernel.store %sum, %y[512 * %m + %n] : memref<?xf32>
  }
}

// -----

// A result that is stored transposed is computed transposed.
// CHECK-LABEL: func.func @kernel.transposed_result
// CHECK-NOT: vector.scatter
// CHECK: return
kernel.func @transposed_result(%x: memref<?xf32>, %w: memref<?xf32>, %y: memref<?xf32>) symbols <> {
  kernel.matmul [1, 64, 64, 64] lhs(%b, %m, %k) {
    %a = kernel.load %x[64 * %m + %k] : memref<?xf32>
    kernel.yield %a : f32
  } rhs(%b, %k, %n) {
    %a = kernel.load %w[64 * %k + %n] : memref<?xf32>
    kernel.yield %a : f32
  } epilogue(%b, %m, %n, %sum: f32) {
    kernel.store %sum, %y[64 * %n + %m] : memref<?xf32>
  }
}
