//===- GpuInfo.cpp - Describes the GPUs of a driver -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/GpuInfo.h"

#include "Runtime/Error.h"

#include <algorithm>

namespace partita::runtime::cuda {

int countGpus(const Api &api) {
  int count = 0;
  api.deviceGetCount(&count);
  if (count == 0)
    fail(PartitaErrorUnavailable, "the CUDA driver finds no GPU");
  return count;
}

int getDeviceHandle(const Api &api, int ordinal) {
  int device = 0;
  api.deviceGet(&device, ordinal);
  return device;
}

int getComputeCapability(const Api &api, int ordinal) {
  int device = getDeviceHandle(api, ordinal), major = 0, minor = 0;
  api.deviceGetAttribute(&major, attributeComputeMajor, device);
  api.deviceGetAttribute(&minor, attributeComputeMinor, device);
  return major * 10 + minor;
}

bool claimsPeerAccess(const Api &api, int ordinal, int peer) {
  int canAccess = 0;
  api.deviceCanAccessPeer(&canAccess, getDeviceHandle(api, ordinal),
                          getDeviceHandle(api, peer));
  return canAccess;
}

/// Returns 0 for memory that the driver does not know.
static unsigned getPointerAttribute(const Api &api, int attribute,
                                    const char *data) {
  unsigned value = 0;
  void *result = &value;
  return api.pointerGetAttributes.attempt(1, &attribute, &result, data) ==
                 Result::Success
             ? value
             : 0;
}

bool isPinned(const Api &api, const char *data, int64_t bytes) {
  constexpr int memoryType = 2, host = 1;
  return getPointerAttribute(api, memoryType, data) == host &&
         getPointerAttribute(api, memoryType, data + bytes - 1) == host;
}

bool isOpenToPeers(const Api &api, const char *data) {
  // cuIpcGetMemHandle is likewise for the memory of cuMemAlloc alone.
  constexpr int isLegacyIpcCapable = 10;
  return (api.adoptsHostMemory && !api.simIsAllocated(data)) ||
         getPointerAttribute(api, isLegacyIpcCapable, data);
}

PartitaGpuInfo describeGpu(const Api &api, int ordinal) {
  PartitaGpuInfo info{};
  int device = getDeviceHandle(api, ordinal);
  api.deviceGetName(info.name, sizeof(info.name) - 1, device);
  concat("sm_", getComputeCapability(api, ordinal))
      .copy(info.chip, sizeof(info.chip) - 1);
  size_t memoryBytes = 0;
  api.deviceTotalMem(&memoryBytes, device);
  info.memoryBytes = static_cast<int64_t>(memoryBytes);
  api.driverGetVersion(&info.driverVersion);
  for (int peer = 0, count = std::min(countGpus(api), 64); peer < count; ++peer)
    if (peer != ordinal && claimsPeerAccess(api, ordinal, peer))
      info.peers |= uint64_t{1} << peer;
  return info;
}

} // namespace partita::runtime::cuda
