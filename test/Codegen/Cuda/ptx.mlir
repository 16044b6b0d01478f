// RUN: partita-opt %s -cuda-codegen-pipeline=chip=sm_80 | FileCheck %s -DVERSION=7.0 -DCHIP=sm_80
// RUN: partita-opt %s -cuda-codegen-pipeline=chip=sm_86 | FileCheck %s -DVERSION=7.1 -DCHIP=sm_86
// RUN: partita-opt %s -cuda-codegen-pipeline=chip=sm_87 | FileCheck %s -DVERSION=7.4 -DCHIP=sm_87
// RUN: partita-opt %s -cuda-codegen-pipeline=chip=sm_89 | FileCheck %s -DVERSION=7.8 -DCHIP=sm_89
// RUN: partita-opt %s -cuda-codegen-pipeline=chip=sm_90 | FileCheck %s -DVERSION=7.8 -DCHIP=sm_90
// RUN: not partita-opt %s -cuda-codegen-pipeline=chip=sm_70 2>&1 | FileCheck %s -check-prefix=OLD

// What is printed parses again, and the toolkit is optional.
// RUN: partita-opt %s -cuda-codegen-pipeline | partita-opt | FileCheck %s -DVERSION=7.0 -DCHIP=sm_80
// RUN: env CUDA_HOME=%t.missing partita-opt %s -cuda-codegen-pipeline \
// RUN:   | FileCheck %s -DVERSION=7.0 -DCHIP=sm_80 -implicit-check-not=cubin

// OLD: error: unknown chip 'sm_70'; expected one of sm_80, sm_86, sm_87, sm_89, sm_90, sm_90a, or a later one such as sm_100

// CHECK: kernel.variant "product_v0" in @product_v0 if(1) {{.*}} scratch(12288)
// CHECK: kernel.binary @product_v0 for "[[CHIP]]"
// CHECK-SAME: .version [[VERSION]]\0A.target [[CHIP]]
// CHECK-SAME: .extern .shared
// CHECK-SAME: cp.async.cg.shared.global
// CHECK-SAME: ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16
// CHECK-SAME: mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
// CHECK-SAME: ex2.approx.f32
// CHECK-SAME: st.global.v4
kernel.func @product(%x: memref<?xf16>, %y: memref<?xf32>) {
  kernel.matmul [1, 16, 32, 128] lhs(%b, %i, %k) {
    %0 = kernel.load %x[128 * %i + %k] : memref<?xf16>
    kernel.yield %0 : f16
  } rhs(%b, %k, %j) {
    %0 = kernel.load %x[32 * %k + %j] : memref<?xf16>
    kernel.yield %0 : f16
  } epilogue(%b, %i, %j, %sum: f32) {
    %0 = math.exp %sum : f32
    kernel.store %0, %y[32 * %i + %j] : memref<?xf32>
  }
}
