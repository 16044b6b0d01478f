//===- Arenas.cpp - The memory that calls take turns with -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Arenas.h"

#include "Runtime/Devices.h"
#include "Runtime/Error.h"

#include <algorithm>
#include <utility>

namespace partita::runtime {

ArenaPool::Lease::Lease(ArenaPool &pool) : pool(pool) {
  std::lock_guard lock(pool.mutex);
  // A thread keeps to its set, since graphs are keyed by the addresses.
  for (Set &other : pool.sets)
    if (!other.isLeased &&
        (!set || other.lastUser == std::this_thread::get_id()))
      set = &other;
  if (!set)
    set = &pool.sets.emplace_back(
        Set{.fence = pool.devices.getPlatform().createFence()});
  set->isLeased = true;
  set->lastUser = std::this_thread::get_id();
  hasSiblings = pool.sets.size() > 1;
}

ArenaPool::Lease::~Lease() {
  std::lock_guard lock(pool.mutex);
  set->isLeased = false;
}

void ArenaPool::Lease::trimIdle(uint32_t device, int64_t room) {
  std::vector<Arena> dropped;
  std::lock_guard lock(pool.mutex);
  for (Set &other : pool.sets) {
    if (other.isLeased || device >= other.arenas.size())
      continue;
    if (Arena &arena = other.arenas[device]; arena.capacity <= room)
      room -= arena.capacity;
    else
      dropped.push_back(std::exchange(arena, {}));
  }
}

char *ArenaPool::Lease::reserve(uint32_t device, int64_t bytes, int64_t room) {
  if (device >= set->arenas.size())
    set->arenas.resize(device + 1);
  Arena &arena = set->arenas[device];
  int64_t capacity = arena.capacity;
  if (capacity > room)
    capacity = bytes;
  // Sizes creep up during generation, so leave some to spare.
  else if (capacity < bytes)
    capacity = std::max(bytes, std::min(capacity + capacity / 4, room));
  if (hasSiblings && room != unlimited)
    trimIdle(device, room - capacity);

  if (capacity != arena.capacity) {
    arena = {};
    try {
      arena = {pool.devices.allocate(device, capacity), capacity};
    } catch (const Error &error) {
      if (error.code != PartitaErrorOutOfMemory || capacity == bytes)
        throw;
      arena = {pool.devices.allocate(device, bytes), bytes};
    }
  }
  // Graphs are keyed by this address, so one that they ignore should not vary.
  return bytes ? arena.memory.get() : nullptr;
}

void ArenaPool::Lease::release(uint32_t device) {
  if (device < set->arenas.size())
    set->arenas[device] = {};
}

} // namespace partita::runtime
