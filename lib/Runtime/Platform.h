//===- Platform.h - What a target must provide ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_PLATFORM_H
#define PARTITA_LIB_RUNTIME_PLATFORM_H

#include "Runtime/Fallbacks.h"
#include "Runtime/Function.h"

#include <functional>
#include <memory>

namespace partita::runtime {

class Devices;
class Driver;

/// Memory of some device, given back when dropped.
using Memory = std::unique_ptr<char, std::function<void(char *)>>;

/// What a target needs to order the calls that take turns with some arenas.
class Fence {
public:
  virtual ~Fence() = default;
};

/// What a driver is made from. All of it outlives the driver.
struct Loading {
  Devices &devices;
  const format::ProgramT &program;
  const Function &function;
  const PartitaProcessGroup &processGroup;
  Fallbacks &fallbacks;
};

/// The part of `Devices` that differs by target. Safe to use from any thread.
class Platform {
public:
  virtual ~Platform() = default;

  /// Dropping the result waits for nothing.
  virtual Memory allocate(uint32_t device, int64_t bytes) = 0;

  /// Readies memory from the caller's allocator for the device's kernels.
  virtual Memory adopt(uint32_t /*device*/, Memory memory, int64_t /*bytes*/) {
    return memory;
  }

  /// Returns memory that both the host and the device's kernels can use.
  virtual Memory allocateStatuses(uint32_t device, int64_t bytes) {
    return allocate(device, bytes);
  }

  /// These are done when they return, and ordered after no other work.
  virtual void write(uint32_t device, char *destination, const void *source,
                     int64_t bytes) = 0;
  virtual void read(uint32_t device, void *destination, const char *source,
                    int64_t bytes) = 0;
  virtual void clear(uint32_t device, char *destination, int64_t bytes) = 0;

  /// Waits for all work on the devices in use, whether or not it fails.
  virtual void drain() const {}

  /// Whether kernels read host memory in place.
  virtual bool sharesHostMemory() const = 0;

  /// Whether runners can time their steps.
  virtual bool hasClock() const = 0;

  /// Returns null if calls leave no work queued.
  virtual std::unique_ptr<Fence> createFence() { return nullptr; }

  virtual std::unique_ptr<Driver> load(const Loading &loading) = 0;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_PLATFORM_H
