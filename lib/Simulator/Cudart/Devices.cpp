//===- Devices.cpp - The runtime API: devices -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Cudart/Runtime.h"

#include <cstddef>
#include <map>
#include <mutex>

namespace partita::sim::cudart {

namespace {

/// cudaDeviceProp of CUDA 13. The unused fields are of features that the
/// simulator lacks.
struct Properties {
  char name[256];
  char uuid[16];
  char unused0[16];
  size_t memoryBytes;
  size_t sharedBytesPerBlock;
  int registersPerBlock;
  int warpSize;
  size_t unused1;
  int threadsPerBlock;
  int maxBlock[3];
  int maxGrid[3];
  size_t constantBytes;
  int major;
  int minor;
  size_t unused2[2];
  int multiprocessors;
  int unused3;
  int canMapHostMemory;
  int unused4[41];
  int concurrentKernels;
  int unused5;
  int pciBus;
  int unused6[4];
  int unifiedAddressing;
  int unused7[3];
  int threadsPerMultiprocessor;
  int unused8[4];
  size_t sharedBytesPerMultiprocessor;
  int registersPerMultiprocessor;
  int managedMemory;
  int unused9[8];
  size_t optInSharedBytesPerBlock;
  int unused10[2];
  int blocksPerMultiprocessor;
  int unused11;
  size_t reservedSharedBytesPerBlock;
  int canRegisterHostMemory;
  int unused12[75];
};
static_assert(offsetof(Properties, major) == 360 &&
              offsetof(Properties, optInSharedBytesPerBlock) == 672 &&
              sizeof(Properties) == 1008);

} // namespace

static void describe(Properties &properties, int device) {
  // The numbers are those of CUdevice_attribute.
  auto get = [&](int attribute) {
    int value = 0;
    drive("cuDeviceGetAttribute", &value, attribute, device);
    return value;
  };
  properties = {};
  drive("cuDeviceGetName", properties.name, int(sizeof(properties.name)),
        device);
  drive("cuDeviceGetUuid_v2", properties.uuid, device);
  drive("cuDeviceTotalMem_v2", &properties.memoryBytes, device);
  properties.threadsPerBlock = get(1);
  for (int axis = 0; axis < 3; ++axis) {
    properties.maxBlock[axis] = get(2 + axis);
    properties.maxGrid[axis] = get(5 + axis);
  }
  properties.sharedBytesPerBlock = get(8);
  properties.constantBytes = get(9);
  properties.warpSize = get(10);
  properties.registersPerBlock = get(12);
  properties.multiprocessors = get(16);
  properties.canMapHostMemory = get(19);
  properties.concurrentKernels = get(31);
  properties.pciBus = get(33);
  properties.threadsPerMultiprocessor = get(39);
  properties.unifiedAddressing = get(41);
  properties.major = get(75);
  properties.minor = get(76);
  properties.sharedBytesPerMultiprocessor = get(81);
  properties.registersPerMultiprocessor = get(82);
  properties.managedMemory = get(83);
  properties.optInSharedBytesPerBlock = get(97);
  properties.canRegisterHostMemory = get(99);
  properties.blocksPerMultiprocessor = get(106);
  properties.reservedSharedBytesPerBlock = get(111);
}

Handle openDevice(int device) {
  // Never destroyed: PyTorch frees memory in its own exit handlers.
  static auto *contexts = new std::map<int, Handle>;
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  Handle &context = (*contexts)[device];
  if (!context)
    drive("cuDevicePrimaryCtxRetain", &context, device);
  return context;
}

static Handle getCurrentContext() {
  Handle context = 0;
  drive("cuCtxGetCurrent", &context);
  return context;
}

int getCurrentDevice() {
  int device = 0;
  if (Handle context = getCurrentContext())
    drive("cuCtxGetDevice_v2", &device, context);
  return device;
}

void bindContext() {
  // A context that another library made current must outlive that library's
  // hold on it, now that it is to own PyTorch's memory.
  Handle primary = openDevice(getCurrentDevice());
  if (!getCurrentContext())
    drive("cuCtxSetCurrent", primary);
}

extern "C" {

Status cudaGetDeviceCount(int *count) {
  *count = 0;
  return forward("cuDeviceGetCount", count);
}

Status cudaGetDevice(int *device) {
  return enter([&] { *device = getCurrentDevice(); });
}

Status cudaSetDevice(int device) {
  return enter([&] { drive("cuCtxSetCurrent", openDevice(device)); });
}

Status cudaGetDeviceProperties(void *properties, int device) {
  return enter(
      [&] { describe(*static_cast<Properties *>(properties), device); });
}

Status cudaDeviceGetAttribute(int *value, int attribute, int device) {
  return forward("cuDeviceGetAttribute", value, attribute, device);
}

Status cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  return forwardInContext("cuCtxGetStreamPriorityRange", least, greatest);
}

Status cudaDeviceSynchronize() { return forwardInContext("cuCtxSynchronize"); }

Status cudaDeviceCanAccessPeer(int *can, int device, int peer) {
  return forward("cuDeviceCanAccessPeer", can, device, peer);
}

Status cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return enter([&] {
    bindContext();
    drive("cuCtxEnablePeerAccess", openDevice(peer), flags);
  });
}

} // extern "C"

} // namespace partita::sim::cudart
