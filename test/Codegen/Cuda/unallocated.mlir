// RUN: partita-opt %s --cuda-emit-binaries -verify-diagnostics

// expected-error @below {{has no size of shared memory; run --tile-allocate-shared first}}
gpu.module @k_v0 {}

kernel.entry @k symbols <> {
  kernel.variant "k_v0" in @k_v0 if (1) grid [1, 1, 1] block [32, 1, 1] scratch (0)
}
