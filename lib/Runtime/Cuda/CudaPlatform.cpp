//===- CudaPlatform.cpp - The GPUs of a model -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/CudaPlatform.h"

#include "Runtime/Cuda/ArenaFence.h"
#include "Runtime/Cuda/CudaDriver.h"
#include "Runtime/Cuda/GpuInfo.h"

namespace partita::runtime::cuda {

int CudaPlatform::getOrdinal(uint32_t device) const {
  if (!binding.empty() && device >= binding.size())
    failArgument("logical device ", device, " is used, but the binding lists ",
                 binding.size());
  int ordinal = binding.empty() ? static_cast<int>(device) : binding[device];
  if (int count = countGpus(api); ordinal < 0 || ordinal >= count)
    fail(PartitaErrorUnavailable, "logical device ", device,
         " is bound to GPU ", ordinal, ", but there ",
         count == 1 ? "is only " : "are only ", count,
         "; bind several logical devices to one GPU, as with devices 0,0",
         api.isSimulator() ? ", or set PARTITA_SIM_DEVICES" : "");
  return ordinal;
}

const Gpu &CudaPlatform::open(uint32_t device) {
  int ordinal = getOrdinal(device);
  std::lock_guard lock(mutex);
  return gpus.try_emplace(ordinal, api, ordinal).first->second;
}

static Memory toMemory(Owned<char *> memory) {
  Memory::deleter_type release = memory.get_deleter();
  return {memory.release(), std::move(release)};
}

Memory CudaPlatform::allocate(uint32_t device, int64_t bytes) {
  return toMemory(allocateOnGpu(open(device), bytes));
}

Memory CudaPlatform::adopt(uint32_t device, Memory memory, int64_t bytes) {
  int ordinal = open(device).ordinal;
  if (!api.adoptsHostMemory || api.simIsAllocated(memory.get()))
    return memory;
  Memory::deleter_type release = [=, this,
                                  free = memory.get_deleter()](char *address) {
    api.simRelease(ordinal, address, bytes);
    free(address);
  };
  if (api.simAdopt(ordinal, memory.get(), bytes) != 0)
    fail(PartitaErrorDevice,
         "the simulator cannot adopt the allocator's memory");
  return {memory.release(), std::move(release)};
}

Memory CudaPlatform::allocateStatuses(uint32_t device, int64_t bytes) {
  // Kernels write them only on an error, so host memory costs nothing, and
  // saves each call a memset and a copy.
  return toMemory(allocatePinned(open(device), bytes));
}

void CudaPlatform::write(uint32_t device, char *destination, const void *source,
                         int64_t bytes) {
  CurrentGpu current(open(device));
  api.memcpyHtoDAsync(destination, source, bytes, nullptr);
  api.streamSynchronize(nullptr);
}

void CudaPlatform::read(uint32_t device, void *destination, const char *source,
                        int64_t bytes) {
  CurrentGpu current(open(device));
  api.memcpyDtoHAsync(destination, source, bytes, nullptr);
  api.streamSynchronize(nullptr);
}

void CudaPlatform::clear(uint32_t device, char *destination, int64_t bytes) {
  CurrentGpu current(open(device));
  api.memsetD8Async(destination, 0, bytes, nullptr);
  api.streamSynchronize(nullptr);
}

void CudaPlatform::drain() const {
  std::shared_lock lock(mutex);
  for (const auto &[ordinals, group] : ncclGroups)
    group->abortIfFailed();
  for (const auto &[ordinal, gpu] : gpus)
    gpu.drain();
}

std::unique_ptr<Fence> CudaPlatform::createFence() {
  return std::make_unique<ArenaFence>();
}

std::unique_ptr<Driver> CudaPlatform::load(const Loading &loading) {
  return std::make_unique<CudaDriver>(*this, loading);
}

PeerCopies CudaPlatform::connect(const Gpu &source, const Gpu &destination,
                                 bool triesGraphs) {
  std::lock_guard lock(setupMutex);
  std::tuple route(&source, &destination, triesGraphs);
  if (!peers.contains(route))
    peers.emplace(route, connectPeers(source, destination, triesGraphs));
  return peers.at(route);
}

const BlasLt &CudaPlatform::getBlasLt(const Gpu &gpu) {
  std::lock_guard lock(setupMutex);
  return blasLts.try_emplace(&gpu, gpu).first->second;
}

NcclGroup &CudaPlatform::getNccl(const std::vector<int> &ordinals) {
  std::shared_ptr<NcclGroup> group = NcclGroup::get(api, ordinals);
  group->connect();
  std::lock_guard lock(mutex);
  return *ncclGroups.try_emplace(ordinals, std::move(group)).first->second;
}

} // namespace partita::runtime::cuda
