//===- Memory.cpp - The runtime API: allocating and copying ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Cudart/Runtime.h"

namespace partita::sim::cudart {

namespace {

/// cudaPointerAttributes.
struct PointerAttributes {
  enum Type { Unregistered, Host, Device };

  Type type;
  int device;
  uint64_t deviceAddress;
  uint64_t hostAddress;
  long reserved[8];
};

} // namespace

/// Unlike the driver, the runtime waits for the device before it frees.
static Status release(const char *name, uint64_t address) {
  return enter([&] {
    bindContext();
    if (!address)
      return;
    drive("cuCtxSynchronize");
    drive(name, address);
  });
}

static PointerAttributes describe(uint64_t address) {
  constexpr int memoryType = 2, deviceOrdinal = 9, noDevice = -2;
  PointerAttributes found{
      PointerAttributes::Unregistered, noDevice, 0, address, {}};
  try {
    drive("cuPointerGetAttribute", &found.type, memoryType, address);
  } catch (const Fault &fault) {
    if (fault.status == Status::InvalidValue)
      return found;
    throw;
  }
  drive("cuPointerGetAttribute", &found.device, deviceOrdinal, address);
  found.deviceAddress = address;
  if (found.type == PointerAttributes::Device)
    found.hostAddress = 0;
  return found;
}

extern "C" {

Status cudaMalloc(uint64_t *address, size_t bytes) {
  *address = 0;
  return bytes ? forwardInContext("cuMemAlloc_v2", address, bytes)
               : Status::Success;
}

Status cudaFree(uint64_t address) { return release("cuMemFree_v2", address); }

Status cudaHostAlloc(uint64_t *address, size_t bytes, unsigned flags) {
  *address = 0;
  return bytes ? forwardInContext("cuMemHostAlloc", address, bytes, flags)
               : Status::Success;
}

Status cudaFreeHost(uint64_t address) {
  return release("cuMemFreeHost", address);
}

Status cudaHostRegister(uint64_t address, size_t bytes, unsigned flags) {
  return forwardInContext("cuMemHostRegister_v2", address, bytes, flags);
}

Status cudaHostUnregister(uint64_t address) {
  return release("cuMemHostUnregister", address);
}

Status cudaMemGetInfo(size_t *free, size_t *total) {
  return forwardInContext("cuMemGetInfo_v2", free, total);
}

Status cudaPointerGetAttributes(void *attributes, uint64_t address) {
  return enter([&] {
    *static_cast<PointerAttributes *>(attributes) = describe(address);
  });
}

// The addresses tell the direction of a copy.

Status cudaMemcpy(uint64_t to, uint64_t from, size_t bytes, int) {
  return forwardInContext("cuMemcpy", to, from, bytes);
}

Status cudaMemcpyAsync(uint64_t to, uint64_t from, size_t bytes, int,
                       Handle stream) {
  return forwardInContext("cuMemcpyAsync", to, from, bytes, stream);
}

Status cudaMemcpyPeerAsync(uint64_t to, int toDevice, uint64_t from,
                           int fromDevice, size_t bytes, Handle stream) {
  return enter([&] {
    bindContext();
    drive("cuMemcpyPeerAsync", to, openDevice(toDevice), from,
          openDevice(fromDevice), bytes, stream);
  });
}

Status cudaMemset(uint64_t address, int value, size_t bytes) {
  return forwardInContext("cuMemsetD8_v2", address, uint8_t(value), bytes);
}

Status cudaMemsetAsync(uint64_t address, int value, size_t bytes,
                       Handle stream) {
  return forwardInContext("cuMemsetD8Async", address, uint8_t(value), bytes,
                          stream);
}

} // extern "C"

} // namespace partita::sim::cudart
