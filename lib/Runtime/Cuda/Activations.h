//===- Activations.h - Tests cuBLASLt's activations -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_ACTIVATIONS_H
#define PARTITA_LIB_RUNTIME_CUDA_ACTIVATIONS_H

#include "Runtime/Cuda/BlasLt.h"
#include "Runtime/Devices.h"

namespace partita::runtime::cuda {

/// NVIDIA promises neither that ReLU keeps NaN nor how precise GELU is, and
/// each algorithm is another kernel. So each is tried once, on a small product.
///
/// Returns why the activation of `matmul` cannot be trusted, or null. Without
/// `mayWait`, only an earlier test can vouch for it.
const char *findActivationFlaw(const Matmul &matmul, Devices &devices,
                               uint32_t device, bool mayWait);

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_ACTIVATIONS_H
