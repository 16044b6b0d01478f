// RUN: partita-opt %s --schedule-find-products --schedule-plan-memory -split-input-file \
// RUN:   | partita-opt -split-input-file | FileCheck %s
// RUN: partita-opt %s --schedule-find-products -split-input-file --remarks-filter=kernel 2>&1 \
// RUN:   -o /dev/null | FileCheck %s --check-prefix=WHY

!h = memref<?xbf16>

// ReLU commutes with the rounding before it.
kernel.func @whole(%x: !h, %w: !h, %bias: !h, %c: !h, %y: !h) symbols <> {
  kernel.matmul [1, 256, 512, 512] lhs(%b, %m, %k) {
    %0 = kernel.load %x[512 * %m + %k] : !h
    kernel.yield %0 : bf16
  } rhs(%b, %k, %n) {
    %0 = kernel.load %w[520 * %n + %k + 8] : !h
    kernel.yield %0 : bf16
  } epilogue(%b, %m, %n, %sum: f32) {
    %quarter = arith.constant 0.25 : f32
    %zero = arith.constant 0.0 : f32
    %0 = arith.mulf %quarter, %sum : f32
    %1 = kernel.load %c[512 * %m + %n] : !h
    %2 = arith.extf %1 : bf16 to f32
    %3 = arith.addf %2, %0 : f32
    %4 = kernel.load %bias[%n] : !h
    %5 = arith.extf %4 : bf16 to f32
    %6 = arith.addf %3, %5 : f32
    %7 = arith.truncf %6 : f32 to bf16
    %8 = arith.extf %7 : bf16 to f32
    %9 = arith.maximumf %8, %zero : f32
    %10 = arith.truncf %9 : f32 to bf16
    kernel.store %10, %y[512 * %m + %n] : !h
  }
}

// The workspace follows the other temporaries.
// CHECK: %[[ROOM:.*]] = schedule.temporary for_library on 0 bytes(4194560) at(512)
// CHECK: schedule.library_call "cublaslt.matmul"(%0, %1, %4, %[[ROOM]], %2, %3)
// CHECK-SAME: addend = #partita.sizes<0, 0, 512, 1>, alpha = 2.5{{0*}}e-01
// CHECK-SAME: bias = #partita.sizes<0, 0, 0, 1>, extents = #partita.sizes<1, 256, 512, 512>
// CHECK-SAME: lhs = #partita.sizes<0, 0, 512, 1>, operand_type = bf16, relu
// CHECK-SAME: result = #partita.sizes<0, 0, 512, 1>, result_type = bf16, rhs = #partita.sizes<8, 0, 1, 520>
// CHECK-SAME: if (1) scratch(%[[ROOM]]) else @whole(%0, %1, %2, %3) writes(%4)
schedule.func @main symbols <> {
  %0 = schedule.persistent on 0 bytes(16)
  %1 = schedule.persistent on 0 bytes(16)
  %2 = schedule.persistent on 0 bytes(16)
  %3 = schedule.persistent on 0 bytes(16)
  %4 = schedule.temporary on 0 bytes(512)
  schedule.launch @whole(%0, %1, %2, %3) writes(%4) on 0 stream 0
}

// -----

!h = memref<?xbf16>

// The library would not round the sum before it adds the residual.
// CHECK: kernel.func @finish_kernel(%[[C:.*]]: memref<?xbf16>, %[[Y:.*]]: memref<?xbf16>, %[[SUM:.*]]: memref<?xbf16>) symbols <rows>
// CHECK-NEXT: kernel.map
// CHECK-NEXT: kernel.load %[[SUM]]
// CHECK-NEXT: arith.extf
// CHECK-NEXT: kernel.load %[[C]]
// CHECK: kernel.store %{{.*}}, %[[Y]]
kernel.func @rounded_residual(%x: !h, %w: !h, %c: !h, %y: !h) symbols <rows> {
  kernel.matmul [1, rows, 512, 512] lhs(%b, %m, %k) {
    %0 = kernel.load %x[512 * %m + %k] : !h
    kernel.yield %0 : bf16
  } rhs(%b, %k, %n) {
    %0 = kernel.load %w[512 * %k + %n] : !h
    kernel.yield %0 : bf16
  } epilogue(%b, %m, %n, %sum: f32) {
    %0 = arith.truncf %sum : f32 to bf16
    %1 = arith.extf %0 : bf16 to f32
    %2 = kernel.load %c[512 * %m + %n] : !h
    %3 = arith.extf %2 : bf16 to f32
    %4 = arith.addf %1, %3 : f32
    %5 = arith.truncf %4 : f32 to bf16
    kernel.store %5, %y[512 * %m + %n] : !h
  }
}

// Calls take turns with the room for the sum.
// CHECK: %[[ROOM:.*]] = schedule.temporary for_library
// CHECK-NEXT: %[[SUM:.*]] = schedule.temporary for_library on 0 bytes(1024 * rows)
// CHECK-COUNT-2: "cublaslt.matmul"(%0, %1, %[[SUM]], %[[ROOM]]) {{.*}} if ({{.*}}rows{{.*}}) scratch(%[[ROOM]], %[[SUM]]) then @finish_kernel(%2, %3, %[[SUM]]) else @rounded_residual
schedule.func @main symbols <rows> {
  %0 = schedule.persistent on 0 bytes(16)
  %1 = schedule.persistent on 0 bytes(16)
  %2 = schedule.persistent on 0 bytes(16)
  %3 = schedule.temporary on 0 bytes(512)
  schedule.launch @rounded_residual(%0, %1, %2) writes(%3) on 0 stream 0
  schedule.launch @rounded_residual(%0, %1, %2) writes(%3) on 0 stream 0
}

// -----

!h = memref<?xbf16>

// A bias must have the result's type, and this sum is not rounded in time.
kernel.func @wide_sum(%x: !h, %y: !h) symbols <> {
  kernel.matmul [1, 512, 512, 512] lhs(%b, %m, %k) {
    %0 = kernel.load %x[512 * %m + %k] : !h
    kernel.yield %0 : bf16
  } rhs(%b, %k, %n) {
    %0 = kernel.load %x[512 * %k + %n] : !h
    kernel.yield %0 : bf16
  } epilogue(%b, %m, %n, %sum: f32) {
    %0 = kernel.load %x[%n] : !h
    %1 = arith.extf %0 : bf16 to f32
    %2 = arith.addf %sum, %1 : f32
    %3 = arith.mulf %2, %2 : f32
    %4 = arith.truncf %3 : f32 to bf16
    kernel.store %4, %y[512 * %m + %n] : !h
  }
}

// CHECK: schedule.library_call {{.*}} operand_type = bf16, {{.*}} result_type = f32
// CHECK-SAME: then @finish_kernel(%0, %1, %{{[0-9]+}}) else @wide_sum
schedule.func @main symbols <> {
  %0 = schedule.persistent on 0 bytes(16)
  %1 = schedule.temporary on 0 bytes(512)
  schedule.launch @wide_sum(%0) writes(%1) on 0 stream 0
}

// -----

!f = memref<?xf32>

// CHECK-LABEL: kernel.func @few_rows
// CHECK-NOT: schedule.library_call
// CHECK-NOT: finish_kernel
kernel.func @few_rows(%x: !f, %y: !f) symbols <rows in [1, 63]> {
  kernel.matmul [1, rows, 4096, 4096] lhs(%b, %m, %k) {
    %0 = kernel.load %x[4096 * %m + %k] : !f
    kernel.yield %0 : f32
  } rhs(%b, %k, %n) {
    %0 = kernel.load %x[4096 * %k + %n] : !f
    kernel.yield %0 : f32
  } epilogue(%b, %m, %n, %sum: f32) {
    kernel.store %sum, %y[4096 * %m + %n] : !f
  }
}

// WHY: cuBLASLt cannot do the epilogue, and the product is too shallow
kernel.func @too_shallow_for_two_passes(%x: !f, %y: !f) symbols <> {
  kernel.matmul [1, 4096, 4096, 64] lhs(%b, %m, %k) {
    %0 = kernel.load %x[64 * %m + %k] : !f
    kernel.yield %0 : f32
  } rhs(%b, %k, %n) {
    %0 = kernel.load %x[64 * %n + %k] : !f
    kernel.yield %0 : f32
  } epilogue(%b, %m, %n, %sum: f32) {
    %0 = math.exp %sum : f32
    kernel.store %0, %y[4096 * %m + %n] : !f
  }
}

// WHY-COUNT-2: cuBLASLt takes only strided matrices of floats
kernel.func @operand_is_not_strided(%x: !f, %y: !f) symbols <> {
  kernel.matmul [1, 512, 512, 512] lhs(%b, %m, %k) {
    %0 = kernel.load %x[512 * (%m floordiv 2) + %k] : !f
    kernel.yield %0 : f32
  } rhs(%b, %k, %n) {
    %0 = kernel.load %x[512 * %k + %n] : !f
    kernel.yield %0 : f32
  } epilogue(%b, %m, %n, %sum: f32) {
    kernel.store %sum, %y[512 * %m + %n] : !f
  }
}

kernel.func @operand_is_computed(%x: !f, %y: !f) symbols <> {
  kernel.matmul [1, 512, 512, 512] lhs(%b, %m, %k) {
    %0 = kernel.load %x[512 * %m + %k] : !f
    %1 = arith.negf %0 : f32
    kernel.yield %1 : f32
  } rhs(%b, %k, %n) {
    %0 = kernel.load %x[512 * %k + %n] : !f
    kernel.yield %0 : f32
  } epilogue(%b, %m, %n, %sum: f32) {
    kernel.store %sum, %y[512 * %m + %n] : !f
  }
}

schedule.func @main symbols <rows in [1, 63]> {
  %0 = schedule.persistent on 0 bytes(16)
  %1 = schedule.temporary on 0 bytes(512)
  schedule.launch @few_rows(%0) writes(%1) on 0 stream 0
  schedule.launch @too_shallow_for_two_passes(%0) writes(%1) on 0 stream 0
  schedule.launch @operand_is_not_strided(%0) writes(%1) on 0 stream 0
  schedule.launch @operand_is_computed(%0) writes(%1) on 0 stream 0
}
