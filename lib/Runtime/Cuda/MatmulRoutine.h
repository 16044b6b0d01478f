//===- MatmulRoutine.h - The routine cublaslt.matmul ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_MATMULROUTINE_H
#define PARTITA_LIB_RUNTIME_CUDA_MATMULROUTINE_H

#include "Runtime/Cuda/CudaPlatform.h"
#include "Runtime/Cuda/GpuRoutine.h"

namespace partita::runtime::cuda {

/// Without the library, the result has a refusal.
std::unique_ptr<GpuRoutine> createMatmulRoutine(CudaPlatform &platform,
                                                Devices &devices,
                                                uint32_t device,
                                                const Setting &setting);

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_MATMULROUTINE_H
