//===- Devices.h - The logical devices of a model -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_DEVICES_H
#define PARTITA_LIB_RUNTIME_DEVICES_H

#include "Runtime/Arenas.h"

namespace partita::runtime {

/// Owns what a model's executables share on its devices: contexts, channels and
/// arenas. All device memory comes from here. Safe to use from any thread.
class Devices {
public:
  explicit Devices(const PartitaDevicesOptions &options);
  Devices(const Devices &) = delete;

  const std::string &getTarget() const { return target; }
  bool sharesHostMemory() const { return platform->sharesHostMemory(); }
  bool hasAllocator() const { return allocator.allocate; }
  /// Returns 0 for none.
  int64_t getMemoryLimit(uint32_t device) const {
    return device < memoryLimits.size() ? memoryLimits[device] : 0;
  }
  Platform &getPlatform() { return *platform; }
  ArenaPool &getArenas() { return arenas; }

  /// Returns memory that no work uses, or null for no bytes. Dropping it waits
  /// for queued work. It must not outlive the devices.
  Memory allocate(uint32_t device, int64_t bytes);
  /// As `allocate`, but it waits neither now nor when dropped.
  Memory allocateUnordered(uint32_t device, int64_t bytes);
  /// Returns zeros that both the host and the device's kernels can use.
  Memory allocateStatuses(uint32_t device, int64_t bytes);

  /// These follow all queued work, and are done when they return.
  void write(uint32_t device, char *destination, const void *source,
             int64_t bytes);
  void read(uint32_t device, void *destination, const char *source,
            int64_t bytes);
  void clear(uint32_t device, char *destination, int64_t bytes);

  /// Throws unless a function can be loaded here.
  void checkFits(const format::ProgramT &program,
                 const Function &function) const;

private:
  Memory freeAfterWork(Memory memory) const;

  std::string target;
  /// Empty if logical device i is GPU i.
  std::vector<int32_t> binding;
  std::vector<int64_t> memoryLimits;
  PartitaAllocator allocator = {};
  std::unique_ptr<Platform> platform;
  ArenaPool arenas{*this};
};

/// Throws the error for a device that has run out of memory.
[[noreturn]] void failAllocation(std::string_view device, int64_t bytes);

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_DEVICES_H
