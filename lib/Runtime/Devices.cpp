//===- Devices.cpp - The logical devices of a model -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Devices.h"

#include "Runtime/Cuda/CudaPlatform.h"
#include "Runtime/Error.h"
#include "Runtime/Host/HostPlatform.h"

#include <cstring>

namespace partita::runtime {

void failAllocation(std::string_view device, int64_t bytes) {
  fail(PartitaErrorOutOfMemory, device, " has no room for ", bytes,
       " more bytes; use smaller inputs, offload weights or add a device");
}

Devices::Devices(const PartitaDevicesOptions &options)
    : target(options.target ? options.target : "") {
  if (target != "host" && target != "cuda" && target != "sim")
    failArgument("unknown target '", target, "'; use host, cuda or sim");
  if (options.threadsPerDevice < 0)
    failArgument("the number of threads for each device is negative");
  if (options.devices && options.deviceCount <= 0)
    failArgument("the binding lists no device");
  if (options.devices)
    binding.assign(options.devices, options.devices + options.deviceCount);
  if (options.memoryLimits && options.memoryLimitCount > 0)
    memoryLimits.assign(options.memoryLimits,
                        options.memoryLimits + options.memoryLimitCount);
  if (options.allocator) {
    allocator = *options.allocator;
    if (!allocator.allocate || !allocator.deallocate)
      failArgument("an allocator needs both 'allocate' and 'deallocate'");
  }
  if (target == "host")
    platform = createHostPlatform(options.threadsPerDevice);
  else
    platform =
        std::make_unique<cuda::CudaPlatform>(cuda::Api::get(target), binding);
}

void Devices::checkFits(const format::ProgramT &program,
                        const Function &function) const {
  if ((target == "host") != (program.target == "host"))
    failArgument("the program was compiled for ", program.target,
                 " and cannot run on ", target, "; compile it again");
  if (!binding.empty() && binding.size() < function.getDeviceCount())
    failArgument("@", function.format.name, " uses ", function.getDeviceCount(),
                 " logical devices, but the binding lists ", binding.size());
}

Memory Devices::freeAfterWork(Memory memory) const {
  // A call may return with work queued, and any of the GPUs may be copying.
  Memory::deleter_type release = [this,
                                  free = memory.get_deleter()](char *address) {
    platform->drain();
    free(address);
  };
  return {memory.release(), std::move(release)};
}

Memory Devices::allocateUnordered(uint32_t device, int64_t bytes) {
  if (bytes == 0)
    return nullptr;
  if (!hasAllocator())
    return platform->allocate(device, bytes);
  auto logical = static_cast<int32_t>(device);
  Memory memory(nullptr, [this, logical](char *address) {
    allocator.deallocate(allocator.userData, logical, address);
  });
  memory.reset(static_cast<char *>(
      allocator.allocate(allocator.userData, logical, bytes)));
  if (!memory)
    failAllocation(concat("device ", device), bytes);
  if (reinterpret_cast<uintptr_t>(memory.get()) % Function::bufferAlignment !=
      0)
    failArgument("the allocator gave memory that is not aligned to ",
                 Function::bufferAlignment, " bytes");
  return platform->adopt(device, std::move(memory), bytes);
}

Memory Devices::allocate(uint32_t device, int64_t bytes) {
  Memory memory = allocateUnordered(device, bytes);
  if (!memory)
    return memory;
  // A caching allocator hands out what queued work still uses. Steady calls
  // allocate nothing, so waiting here frees every user from ordering that.
  if (hasAllocator())
    platform->drain();
  return freeAfterWork(std::move(memory));
}

Memory Devices::allocateStatuses(uint32_t device, int64_t bytes) {
  if (bytes == 0)
    return nullptr;
  Memory memory = platform->allocateStatuses(device, bytes);
  std::memset(memory.get(), 0, bytes);
  return freeAfterWork(std::move(memory));
}

void Devices::write(uint32_t device, char *destination, const void *source,
                    int64_t bytes) {
  if (bytes == 0)
    return;
  platform->drain();
  platform->write(device, destination, source, bytes);
}

void Devices::read(uint32_t device, void *destination, const char *source,
                   int64_t bytes) {
  if (bytes == 0)
    return;
  platform->drain();
  platform->read(device, destination, source, bytes);
}

void Devices::clear(uint32_t device, char *destination, int64_t bytes) {
  if (bytes == 0)
    return;
  platform->drain();
  platform->clear(device, destination, bytes);
}

} // namespace partita::runtime
