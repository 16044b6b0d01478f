// RUN: partita-opt %s -convert-kernel-to-tile -canonicalize -cse | FileCheck %s
// RUN: %assemble %s

// The loop ends at the diagonal, and the weights never leave registers.
// CHECK-LABEL: kernel.entry @causal
// CHECK: %[[STEPS:.*]] = arith.minsi
// CHECK: scf.for %{{.*}} to %[[STEPS]]
// CHECK-COUNT-5: tile.dot
// CHECK: tile.reduce maximumf
// CHECK: %[[WEIGHTS:.*]] = math.exp2
// CHECK: tile.reduce addf %[[WEIGHTS]]
// CHECK: %[[NARROW:.*]] = arith.truncf %[[WEIGHTS]]
// CHECK: tile.dot %[[NARROW]]
kernel.func @causal(%x: memref<?xbf16>, %y: memref<?xf32>) symbols <n in [1, 8192]> {
  kernel.attention [1, 1, n, n, 80, 256] query(%b, %h, %i, %d) {
    %0 = kernel.load %x[80 * %i + %d] : memref<?xbf16>
    kernel.yield %0 : bf16
  } key(%b, %h, %j, %d) {
    %0 = kernel.load %x[80 * %j + %d] : memref<?xbf16>
    kernel.yield %0 : bf16
  } value(%b, %h, %j, %e) {
    %0 = kernel.load %x[256 * %j + %e] : memref<?xbf16>
    kernel.yield %0 : bf16
  } score(%b, %h, %i, %j, %dot: f32) {
    %hidden = arith.cmpi sgt, %j, %i : index
    %never = arith.constant 0xFF800000 : f32
    %0 = arith.select %hidden, %never, %dot : f32
    kernel.yield %0 : f32
  } epilogue(%b, %h, %i, %e, %output: f32) {
    kernel.store %output, %y[256 * %i + %e] : memref<?xf32>
  }
}

// CHECK-LABEL: kernel.entry @floats
// CHECK: %[[WEIGHTS:.*]] = math.exp2
// CHECK: tile.write %[[WEIGHTS]]
// CHECK: tile.dot
kernel.func @floats(%x: memref<?xf32>, %y: memref<?xf32>) symbols <n in [1, 8192]> {
  kernel.attention [1, 1, n, n, 128, 128] query(%b, %h, %i, %d) {
    %0 = kernel.load %x[128 * %i + %d] : memref<?xf32>
    kernel.yield %0 : f32
  } key(%b, %h, %j, %d) {
    %0 = kernel.load %x[128 * %j + %d] : memref<?xf32>
    kernel.yield %0 : f32
  } value(%b, %h, %j, %e) {
    %0 = kernel.load %x[128 * %j + %e] : memref<?xf32>
    kernel.yield %0 : f32
  } score(%b, %h, %i, %j, %dot: f32) {
    kernel.yield %dot : f32
  } epilogue(%b, %h, %i, %e, %output: f32) {
    kernel.store %output, %y[128 * %i + %e] : memref<?xf32>
  }
}

// A window gives both ends by arithmetic.
// CHECK-LABEL: kernel.entry @window
// CHECK-NOT: scf.while
// CHECK: arith.maxsi
// CHECK: scf.for
kernel.func @window(%x: memref<?xbf16>, %seen: memref<?xi8>, %y: memref<?xf32>) symbols <n in [1, 8192]> {
  kernel.attention [1, 1, n, n, 16, 16] query(%b, %h, %i, %d) {
    %0 = kernel.load %x[16 * %i + %d] : memref<?xbf16>
    kernel.yield %0 : bf16
  } key(%b, %h, %j, %d) {
    %0 = kernel.load %x[16 * %j + %d] : memref<?xbf16>
    kernel.yield %0 : bf16
  } value(%b, %h, %j, %e) {
    %0 = kernel.load %x[16 * %j + %e] : memref<?xbf16>
    kernel.yield %0 : bf16
  } score(%b, %h, %i, %j, %dot: f32) {
    %oldest = kernel.index [%i - 99]
    %recent = arith.cmpi sle, %oldest, %j : index
    %past = arith.cmpi sle, %j, %i : index
    %shows = arith.andi %recent, %past : i1
    %never = arith.constant 0xFF800000 : f32
    %0 = arith.select %shows, %dot, %never : f32
    kernel.yield %0 : f32
  } epilogue(%b, %h, %i, %e, %output: f32) {
    kernel.store %output, %y[16 * %i + %e] : memref<?xf32>
  }
}

// A mask in memory has to be looked at.
// CHECK-LABEL: kernel.entry @padding
// CHECK: scf.while
// CHECK: scf.for
kernel.func @padding(%x: memref<?xbf16>, %seen: memref<?xi8>, %y: memref<?xf32>) symbols <n in [1, 8192]> {
  kernel.attention [1, 1, n, n, 16, 16] query(%b, %h, %i, %d) {
    %0 = kernel.load %x[16 * %i + %d] : memref<?xbf16>
    kernel.yield %0 : bf16
  } key(%b, %h, %j, %d) {
    %0 = kernel.load %x[16 * %j + %d] : memref<?xbf16>
    kernel.yield %0 : bf16
  } value(%b, %h, %j, %e) {
    %0 = kernel.load %x[16 * %j + %e] : memref<?xbf16>
    kernel.yield %0 : bf16
  } score(%b, %h, %i, %j, %dot: f32) {
    %flag = kernel.load %seen[%j] : memref<?xi8>
    %shows = arith.trunci %flag : i8 to i1
    %never = arith.constant 0xFF800000 : f32
    %0 = arith.select %shows, %dot, %never : f32
    kernel.yield %0 : f32
  } epilogue(%b, %h, %i, %e, %output: f32) {
    kernel.store %output, %y[16 * %i + %e] : memref<?xf32>
  }
}
