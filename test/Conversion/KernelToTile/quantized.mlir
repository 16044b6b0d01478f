// RUN: partita-opt %s -convert-kernel-to-tile -canonicalize -cse | FileCheck %s
// RUN: %assemble %s

// CHECK-LABEL: kernel.entry @halves
// CHECK-NEXT: if(max(0, -1 * rows + 2)) grid [256, 1, 1] block [256, 1, 1]
// CHECK-NEXT: if(max(0, -1 * rows + 33))
// CHECK-NEXT: if(1)
// CHECK-LABEL: gpu.func @halves_v0
// CHECK: %[[ENTRIES:.*]] = tile.decode {{.*}} run [32, 1]
// CHECK: tile.dot %{{.*}}, %[[ENTRIES]], %{{.*}} parts 64
// CHECK-LABEL: gpu.func @halves_v1
// CHECK: tile.decode {{.*}} run [1, 32]
// CHECK-NOT: tile.write
// CHECK: tile.dot {{.*}} parts 8 run 32
// CHECK-LABEL: gpu.func @halves_v2
// CHECK: tile.decode {{.*}} run [16, 1]
// CHECK-NOT: tile.write
// CHECK: tile.dot {{.*}} run 16
kernel.func @halves(%x: memref<?xbf16>, %codes: memref<?xi8>, %book: memref<?xf32>,
                    %small: memref<?xi8>, %large: memref<?xf32>, %factors: memref<?xf32>,
                    %y: memref<?xbf16>) symbols <rows> {
  kernel.matmul [1, rows, 4096, 4096] lhs(%b, %m, %k) {
    %a = kernel.load %x[4096 * %m + %k] : memref<?xbf16>
    kernel.yield %a : bf16
  } rhs(%b, %k, %n) {
    %code = kernel.load %small[64 * %n + %k floordiv 64] : memref<?xi8>
    %at = arith.index_castui %code : i8 to index
    %unit = kernel.load %large[%at] : memref<?xf32>
    %factor = kernel.load %factors[%n floordiv 4] : memref<?xf32>
    %scale = arith.mulf %unit, %factor : f32
    %entry = kernel.decode %codes[4096 * %n + %k] table (%book : memref<?xf32>)
        as <table 4, high_first> : memref<?xi8>
    %wide = arith.mulf %entry, %scale : f32
    %w = arith.truncf %wide : f32 to bf16
    kernel.yield %w : bf16
  } epilogue(%b, %m, %n, %sum: f32) {
    %rounded = arith.truncf %sum : f32 to bf16
    kernel.store %rounded, %y[4096 * %m + %n] : memref<?xbf16>
  }
}

// The backward pass sums across the blocks, so its tiles are decoded into shared memory.
// CHECK-LABEL: gpu.func @transposed_v0
// CHECK: tile.decode {{.*}} run [1, 8]
// CHECK: tile.write
// CHECK: tile.dot
kernel.func @transposed(%x: memref<?xf16>, %codes: memref<?xi8>, %book: memref<?xf32>,
                        %scales: memref<?xf32>, %y: memref<?xf32>) {
  kernel.matmul [1, 512, 4096, 4096] lhs(%b, %m, %k) {
    %a = kernel.load %x[4096 * %m + %k] : memref<?xf16>
    kernel.yield %a : f16
  } rhs(%b, %k, %n) {
    %scale = kernel.load %scales[64 * %k + %n floordiv 64] : memref<?xf32>
    %entry = kernel.decode %codes[4096 * %k + %n] table (%book : memref<?xf32>)
        as <table 4, high_first> : memref<?xi8>
    %wide = arith.mulf %entry, %scale : f32
    %w = arith.truncf %wide : f32 to f16
    kernel.yield %w : f16
  } epilogue(%b, %m, %n, %sum: f32) {
    kernel.store %sum, %y[4096 * %m + %n] : memref<?xf32>
  }
}

// Integers are decoded in pairs, and a scale for all of a warp's codes multiplies their sum.
// CHECK-LABEL: gpu.func @integers_v0
// CHECK: %[[CODES:.*]] = tile.decode {{.*}} interleave 4 run [1, 8] scale {{.*}} -> tensor<16x512xbf16
// CHECK: %[[SUM:.*]] = tile.dot %[[CODES]]
// CHECK: math.fma %[[SUM]]
kernel.func @integers(%x: memref<?xbf16>, %codes: memref<?xi8>, %scales: memref<?xf32>,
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
