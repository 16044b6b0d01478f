// REQUIRES: ptxas

// A later chip gets sm_80's code, and a cubin for itself if ptxas knows it.
// RUN: %if ptxas-sm_120 %{ partita-opt %s -cuda-codegen-pipeline=chip=sm_120 | FileCheck %s -DCHIP=sm_120 --check-prefixes=CHECK,KNOWN %}
// RUN: partita-opt %s -cuda-codegen-pipeline=chip=sm_990 2>&1 \
// RUN:   | FileCheck %s -DCHIP=sm_990 --implicit-check-not=warning --implicit-check-not=cubin

// CHECK: kernel.binary @{{.*}} for "[[CHIP]]"
// KNOWN-SAME: cubin {{.*}}-arch sm_120
// CHECK-SAME: .target sm_80
kernel.func @copy(%x: memref<?xf32>, %y: memref<?xf32>) {
  kernel.map (%i < 64) {
    %0 = kernel.load %x[%i] : memref<?xf32>
    kernel.store %0, %y[%i] : memref<?xf32>
  }
}
