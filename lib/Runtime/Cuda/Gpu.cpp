//===- Gpu.cpp - A GPU and what is created on it --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/Gpu.h"

#include "Runtime/Cuda/GpuInfo.h"
#include "Runtime/Devices.h"
#include "Runtime/Error.h"

namespace partita::runtime::cuda {

std::shared_mutex &getCaptureMutex() {
  static std::shared_mutex mutex;
  return mutex;
}

Gpu::Gpu(const Api &api, int ordinal)
    : api(api), ordinal(ordinal), device(getDeviceHandle(api, ordinal)) {
  api.primaryCtxRetain(&context, device);
}

Gpu::~Gpu() { api.primaryCtxRelease.cleanUp(device); }

void Gpu::drain() const {
  drainBy([&] { api.ctxSynchronize.cleanUp(); });
}

void Gpu::drainBy(const std::function<void()> &wait) const {
  std::shared_lock lock(getCaptureMutex());
  if (api.ctxPushCurrent.attempt(context) != Result::Success)
    return;
  wait();
  Context popped = nullptr;
  api.ctxPopCurrent.cleanUp(&popped);
}

Owned<char *> allocateOnGpu(const Gpu &gpu, size_t bytes) {
  CurrentGpu current(gpu);
  char *address = nullptr;
  Result result = gpu.api.memAlloc.attempt(&address, bytes);
  if (result == Result::OutOfMemory)
    failAllocation(concat("GPU ", gpu.ordinal), static_cast<int64_t>(bytes));
  gpu.api.memAlloc.check(result);
  return {address, {&gpu, &gpu.api.memFree}};
}

Owned<char *> allocatePinned(const Gpu &gpu, size_t bytes) {
  CurrentGpu current(gpu);
  char *address = nullptr;
  gpu.api.memHostAlloc(&address, bytes, hostAllocPortable | hostAllocDeviceMap);
  return {address, {&gpu, &gpu.api.memFreeHost}};
}

Event::Event(const Gpu &gpu, bool timed) {
  CurrentGpu current(gpu);
  EventHandle event = nullptr;
  gpu.api.eventCreate(&event, timed ? 0 : eventDisableTiming);
  handle = {event, {&gpu, &gpu.api.eventDestroy}};
}

Stream::Stream(const Gpu &gpu) : gpu(gpu), marker(gpu) {
  CurrentGpu current(gpu);
  StreamHandle stream = nullptr;
  gpu.api.streamCreate(&stream, streamNonBlocking);
  handle = {stream, {&gpu, &gpu.api.streamDestroy}};
}

} // namespace partita::runtime::cuda
