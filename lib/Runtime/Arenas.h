//===- Arenas.h - The memory that calls take turns with -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_ARENAS_H
#define PARTITA_LIB_RUNTIME_ARENAS_H

#include "Runtime/Forking.h"
#include "Runtime/Platform.h"

#include <list>
#include <thread>

namespace partita::runtime {

/// An arena on each device for the calls of all executables, and another such
/// set for each call that is issued at the same time.
class ArenaPool {
  struct Arena {
    Memory memory;
    int64_t capacity = 0;
  };
  struct Set {
    /// By device.
    std::vector<Arena> arenas;
    std::unique_ptr<Fence> fence;
    bool isLeased = false;
    std::thread::id lastUser;
  };

public:
  /// One call's hold on a set. Its work may stay queued, behind the fence.
  class Lease {
  public:
    explicit Lease(ArenaPool &pool);
    Lease(const Lease &) = delete;
    ~Lease();

    /// Returns at least `bytes`, and keeps at most `room` on the device.
    char *reserve(uint32_t device, int64_t bytes, int64_t room);
    /// Gives the device's arena back to the allocator.
    void release(uint32_t device);

    Fence *getFence() const { return set->fence.get(); }

  private:
    /// Frees the other sets' idle arenas, if they take more than `room`.
    void trimIdle(uint32_t device, int64_t room);

    ArenaPool &pool;
    Set *set = nullptr;
    bool hasSiblings;
  };

  static constexpr int64_t unlimited = INT64_MAX;

  explicit ArenaPool(Devices &devices) : devices(devices) {}

private:
  Devices &devices;
  /// Never held while memory is allocated or freed.
  Mutex mutex;
  std::list<Set> sets;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_ARENAS_H
