//===- Staging.cpp - Makes callers' tensors fit for kernels ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/Staging.h"

#include "Runtime/Devices.h"

#include <algorithm>
#include <utility>

namespace partita::runtime::cuda {

Staging::Staging(CudaDriver &driver)
    : driver(driver), function(driver.function) {
  adoptions.reserve(function.externals.size());
}

bool Staging::needsCopy(const PartitaCall &call, const Plan &plan,
                        uint32_t block) const {
  const Function::External &external = function.externals[block];
  const PartitaTensor &tensor = external.getArgument(call);
  // The parameters upload the other weights.
  bool isUnfit =
      tensor.memory == PartitaMemoryDevice
          ? reinterpret_cast<uintptr_t>(tensor.data) %
                    Function::bufferAlignment !=
                0
          : external.kind != format::BufferKind::Weight || external.isWritten();
  return isUnfit && !external.isOffloaded() && plan.blockSizes[block] > 0;
}

void Staging::layOut(const PartitaCall &call, const Plan &plan,
                     std::span<int64_t> arenaBytes, CallReport &report) {
  constexpr int64_t alignment = 256;
  slots.clear();
  report.unaligned.clear();
  for (uint32_t block : function.main.externals) {
    if (!needsCopy(call, plan, block))
      continue;
    const Function::External &external = function.externals[block];
    int32_t device = external.tensor->device;
    int64_t offset =
        (arenaBytes[device] + alignment - 1) / alignment * alignment;
    slots.push_back({block, offset});
    arenaBytes[device] = offset + plan.blockSizes[block];
    if (external.getArgument(call).memory == PartitaMemoryDevice)
      report.unaligned.push_back(block);
    else if (external.kind == format::BufferKind::Weight)
      report.statistics[device][PartitaStatisticStreamedBytes] +=
          plan.blockSizes[block];
  }
}

void Staging::adopt(const Invocation &invocation) {
  for (uint32_t block : invocation.phase.externals) {
    const Function::External &external = function.externals[block];
    const PartitaTensor &tensor = external.getArgument(invocation.call);
    int64_t bytes = invocation.plan.blockSizes[block];
    if (bytes == 0 || external.isOffloaded() ||
        tensor.memory != PartitaMemoryDevice ||
        driver.api.simIsAllocated(tensor.data))
      continue;
    int ordinal = driver.getGpu(external.tensor->device).ordinal;
    if (driver.api.simAdopt(ordinal, tensor.data, bytes) != 0)
      fail(PartitaErrorDevice, "the simulator cannot adopt ",
           external.getName());
    adoptions.push_back({ordinal, tensor.data, bytes});
  }
}

void Staging::redirect(const Invocation &invocation, uint32_t block,
                       char *copy) {
  const Function::External &external = function.externals[block];
  staged.push_back(
      {&external, std::exchange(invocation.blocks[block], copy), copy,
       invocation.plan.blockSizes[block],
       external.getArgument(invocation.call).memory != PartitaMemoryDevice});
}

void Staging::begin(const Invocation &invocation) {
  auto getDevice = [&](uint32_t block) {
    return function.externals[block].tensor->device;
  };
  if (driver.api.adoptsHostMemory)
    adopt(invocation);
  if (invocation.isMain()) {
    for (auto [block, offset] : slots)
      redirect(invocation, block,
               invocation.blocks[function.getArenaBlock(getDevice(block))] +
                   offset);
    return;
  }
  for (uint32_t block : invocation.phase.externals) {
    if (!needsCopy(invocation.call, invocation.plan, block))
      continue;
    temporaries.push_back(driver.devices.allocate(
        getDevice(block), invocation.plan.blockSizes[block]));
    redirect(invocation, block, temporaries.back().get());
  }
}

void Staging::copyIn(CurrentGpu &current, std::span<const Stream> lanes) const {
  for (const Staged &entry : staged) {
    if (entry.external->kind == format::BufferKind::Output)
      continue;
    const auto &copy = entry.isOnHost ? driver.api.memcpyHtoDAsync
                                      : driver.api.memcpyDtoDAsync;
    copy(entry.copy, entry.original, entry.bytes,
         lanes[function.findLane(entry.external->tensor->device, 0)].use(
             current));
  }
}

void Staging::copyOut(CurrentGpu &current,
                      std::span<const Stream> lanes) const {
  for (const Staged &entry : staged) {
    if (!entry.external->isWritten())
      continue;
    const auto &copy = entry.isOnHost ? driver.api.memcpyDtoHAsync
                                      : driver.api.memcpyDtoDAsync;
    copy(entry.original, entry.copy, entry.bytes,
         lanes[function.findLane(entry.external->tensor->device, 0)].use(
             current));
  }
}

bool Staging::readsIn() const {
  return std::ranges::any_of(staged, [](const Staged &entry) {
    return entry.external->kind != format::BufferKind::Output;
  });
}

bool Staging::writesBack() const {
  return std::ranges::any_of(
      staged, [](const Staged &entry) { return entry.external->isWritten(); });
}

bool Staging::borrowsHostMemory() const {
  return !adoptions.empty() || std::ranges::any_of(staged, &Staged::isOnHost);
}

void Staging::end() {
  for (const Adoption &adoption : adoptions)
    driver.api.simRelease(adoption.ordinal, adoption.data, adoption.bytes);
  adoptions.clear();
  staged.clear();
  temporaries.clear();
}

} // namespace partita::runtime::cuda
