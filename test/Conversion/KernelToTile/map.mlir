// RUN: partita-opt %s -convert-kernel-to-tile -canonicalize -cse | FileCheck %s
// RUN: %assemble %s

// CHECK-LABEL: kernel.entry @bias
// CHECK-NEXT: "bias_v0" in @bias_v0 if(1) grid [(768 * n + 2047) floordiv 2048, 1, 1] block [256, 1, 1]
// CHECK-NEXT: }
// CHECK-NOT: xi64
// CHECK-COUNT-2: tile.load {{.*}} run [1, 8]
// CHECK: tile.store {{.*}} run [1, 8]
kernel.func @bias(%x: memref<?xf16>, %b: memref<?xf16>, %y: memref<?xf16>) symbols <n in [1, 4096]> {
  kernel.map (%i < n, %j < 768) {
    %0 = kernel.load %x[768 * %i + %j] : memref<?xf16>
    %1 = kernel.load %b[%j] : memref<?xf16>
    %2 = arith.extf %0 : f16 to f32
    %3 = arith.extf %1 : f16 to f32
    %4 = arith.addf %2, %3 : f32
    %5 = arith.truncf %4 : f32 to f16
    kernel.store %5, %y[768 * %i + %j] : memref<?xf16>
  }
}

// Any length takes wide accesses, except in the last block.
// CHECK-LABEL: kernel.entry @any_length
// CHECK-NEXT: kernel.variant
// CHECK-NEXT: }
// CHECK: scf.if
// CHECK: tile.load %arg0[%{{[0-9]*}}] run [1, 4] : memref<0xf32>, tensor<1x1024xi64
// CHECK: } else {
// CHECK: tile.load %arg0[%{{[0-9]*}}] if %{{[0-9]*}} :
kernel.func @any_length(%x: memref<?xf32>, %y: memref<?xf32>) symbols <n> {
  kernel.map (%i < n) {
    %0 = kernel.load %x[%i] : memref<?xf32>
    kernel.store %0, %y[%i] : memref<?xf32>
  }
}

// Rows are aligned only if `width` is a multiple of 4; `height` does not matter.
// CHECK-LABEL: kernel.entry @aligned_for_some_sizes
// CHECK-NEXT: if(-1 * min(width - 4 * (width floordiv 4), 1) + 1)
// CHECK-NEXT: if(1)
// CHECK: gpu.module @aligned_for_some_sizes_v0
// CHECK: tile.load {{.*}} run [1, 4]
// CHECK: gpu.module @aligned_for_some_sizes_v1
// CHECK: tile.load %arg0[%{{[0-9]*}}] if %{{[0-9]*}} :
kernel.func @aligned_for_some_sizes(%x: memref<?xf32>, %y: memref<?xf32>) symbols <height, width> {
  kernel.map (%i < height, %j < width) {
    %0 = kernel.load %x[2 * width * %i + %j] : memref<?xf32>
    kernel.store %0, %y[3 * width * %i + %j] : memref<?xf32>
  }
}

// CHECK-LABEL: kernel.entry @transpose
// CHECK: %[[X:.*]] = tile.load {{.*}} run [4, 1]
// CHECK: %[[Y:.*]] = tile.convert_layout %[[X]]
// CHECK: tile.store %[[Y]], {{.*}} run [1, 4]
kernel.func @transpose(%x: memref<?xf32>, %y: memref<?xf32>) {
  kernel.map (%i < 100, %j < 200) {
    %0 = kernel.load %x[100 * %j + %i] : memref<?xf32>
    kernel.store %0, %y[200 * %i + %j] : memref<?xf32>
  }
}

// Neither an index nor a mask that is constant over a run makes a load narrow.
// CHECK-LABEL: kernel.entry @gather_and_pad
// CHECK: tile.load %arg0[{{.*}} run [1, 4]
kernel.func @gather_and_pad(%table: memref<?xf32>, %ids: memref<?xi64>, %y: memref<?xf32>) {
  kernel.map (%i < 9, %j < 24) {
    %id = kernel.load %ids[%i] : memref<?xi64>
    %row = arith.index_cast %id : i64 to index
    %width = arith.constant 16 : index
    %inside = arith.cmpi slt, %j, %width : index
    %0 = kernel.load %table[16 * %row + %j] if %inside : memref<?xf32>
    kernel.store %0, %y[24 * %i + %j] : memref<?xf32>
  }
}

// Adjacent threads add to adjacent elements, so that a warp's sums share sectors.
// CHECK-LABEL: kernel.entry @atomic
// CHECK-NOT: run [
// CHECK: tile.store atomic_add
kernel.func @atomic(%x: memref<?xf32>, %y: memref<?xf32>) {
  kernel.map (%i < 4096) {
    %0 = kernel.load %x[%i] : memref<?xf32>
    kernel.store accumulate %0, %y[%i] : memref<?xf32>
  }
}

// A thread has a column, and steps through the rows, which may collide.
// CHECK-LABEL: kernel.entry @ordered
// CHECK-NEXT: grid [2, 1, 1] block [32, 1, 1]
// CHECK: scf.for
// CHECK: tile.store atomic_add
kernel.func @ordered(%x: memref<?xf32>, %ids: memref<?xi64>, %y: memref<?xf32>) {
  kernel.map (%i < 1000, %j < 40) {
    %id = kernel.load %ids[%i] : memref<?xi64>
    %row = arith.index_cast %id : i64 to index
    %0 = kernel.load %x[40 * %i + %j] : memref<?xf32>
    kernel.store accumulate %0, %y[40 * %row + %j] : memref<?xf32>
  } {ordered}
}

// CHECK-LABEL: kernel.entry @past_32_bits
// CHECK-NEXT: grid [1048576, 1, 1]
// CHECK: tile.store {{.*}} run [1, 16] {{.*}}, tensor<1x4096xi64
kernel.func @past_32_bits(%y: memref<?xi8>) {
  kernel.map (%i < 65536, %j < 65536) {
    %0 = arith.constant 1 : i8
    kernel.store %0, %y[65536 * %i + %j] : memref<?xi8>
  }
}

// CHECK-LABEL: kernel.entry @"2nd.name"
// CHECK-NEXT: kernel.variant "_2nd_name_v0" {{.*}} grid [0, 1, 1]
kernel.func @"2nd.name"(%y: memref<?xi8>) {
  kernel.map (%i < 3, %j < 0) {
    %0 = arith.constant 1 : i8
    kernel.store %0, %y[%j] : memref<?xi8>
  }
}
