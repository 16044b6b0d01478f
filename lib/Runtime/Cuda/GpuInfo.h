//===- GpuInfo.h - Describes the GPUs of a driver -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_GPUINFO_H
#define PARTITA_LIB_RUNTIME_CUDA_GPUINFO_H

#include "Runtime/Cuda/Api.h"
#include "partita-c/runtime.h"

namespace partita::runtime::cuda {

/// Throws if there are none.
int countGpus(const Api &api);

/// Returns the CUdevice of a GPU.
int getDeviceHandle(const Api &api, int ordinal);

/// Returns 86 for sm_86.
int getComputeCapability(const Api &api, int ordinal);

bool claimsPeerAccess(const Api &api, int ordinal, int peer);

/// Whether bytes in host memory are page-locked, so that GPUs can read them.
bool isPinned(const Api &api, const char *data, int64_t bytes);

/// Whether enabling peer access covers device memory. It does that of
/// cuMemAlloc, but not that of cuMemMap or of a memory pool, which PyTorch uses
/// with `expandable_segments` and `cudaMallocAsync`.
bool isOpenToPeers(const Api &api, const char *data);

PartitaGpuInfo describeGpu(const Api &api, int ordinal);

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_GPUINFO_H
