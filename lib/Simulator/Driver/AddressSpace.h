//===- AddressSpace.h - Who owns which addresses ----------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_SIMULATOR_DRIVER_ADDRESSSPACE_H
#define PARTITA_SIMULATOR_DRIVER_ADDRESSSPACE_H

#include "Simulator/Support/Fault.h"
#include "Simulator/Support/Span.h"

#include <deque>
#include <map>

namespace partita::sim {

/// Names a context, stream, event, module or function. None is ever reused.
using Handle = uintptr_t;

/// A bit for each device.
using DeviceSet = uint64_t;

/// The devices that make an access, and those whose allocations they may use.
struct Reach {
  DeviceSet devices = 0;
  DeviceSet allocations = devices;
};

struct Region {
  enum Kind { Device, Variable, Virtual, Adopted, Managed, Pinned, Registered };

  /// Otherwise every device can reach it.
  bool belongsToDevice() const { return kind <= Adopted; }
  bool isHostMemory() const { return kind >= Adopted; }
  bool isReachableBy(Reach reach) const {
    if (kind == Virtual)
      return reach.devices & granted;
    return !belongsToDevice() || (reach.allocations >> device & 1);
  }
  bool operator==(const Region &) const = default;

  Span span;
  Kind kind;
  unsigned device;
  /// The context or module with which it goes.
  Handle owner;
  /// Who may use virtual memory. Peer access between contexts does not count.
  DeviceSet granted = 0;
};

std::ostream &operator<<(std::ostream &os, const Region &region);

/// Fills pages with poisonByte, and returns false if the host has no room.
bool poison(char *memory, uint64_t bytes);

/// Device memory is host memory, at the same addresses. Only adopted regions
/// overlap others.
class AddressSpace {
public:
  AddressSpace() = default;
  AddressSpace(const AddressSpace &) = delete;
  ~AddressSpace();

  /// Returns poisoned memory, with unused addresses on both sides.
  uint64_t allocate(uint64_t bytes, Region::Kind kind, unsigned device,
                    Handle owner);
  /// Adds memory that the client owns.
  void add(const Region &region) { regions.emplace(region.span.begin, region); }
  void remove(const Region &region);

  /// Returns the region starting at `address` that `matches`, or null.
  template <typename Fn>
  const Region *findAt(uint64_t address, Fn matches) const {
    for (auto [it, end] = regions.equal_range(address); it != end; ++it)
      if (matches(it->second))
        return &it->second;
    return nullptr;
  }
  /// Returns a region that holds `span`, of `preferredDevice` if there is one.
  const Region *find(Span span, unsigned preferredDevice) const;
  /// Whether `address` lies in a live allocation.
  bool isAllocated(uint64_t address) const;
  /// Whether `address` lies in or beside an allocation, live or lately freed.
  bool isReserved(uint64_t address) const;
  std::vector<Region> list() const;

  /// Leaves out virtual memory, which counts from its creation.
  uint64_t getBytesInUse(unsigned device) const;
  SpanSet getReachable(Reach reach) const;
  /// Ends the sentence "the access ..." for a span that is out of reach.
  std::string explain(Span span) const;

private:
  std::multimap<uint64_t, Region> regions;
  /// Their addresses stay reserved, so that a stale pointer is recognised.
  std::deque<Region> freed;
};

} // namespace partita::sim

#endif // PARTITA_SIMULATOR_DRIVER_ADDRESSSPACE_H
