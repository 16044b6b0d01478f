//===- CudaRunner.h - Replays steps on CUDA streams -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_CUDARUNNER_H
#define PARTITA_LIB_RUNTIME_CUDA_CUDARUNNER_H

#include "Runtime/Cuda/CudaDriver.h"

namespace partita::runtime::cuda {

std::unique_ptr<Runner> createCudaRunner(CudaDriver &driver,
                                         bool isForCaptures);

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_CUDARUNNER_H
