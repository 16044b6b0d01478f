//===- VirtualMemory.h - Memory that clients map ----------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_SIMULATOR_DRIVER_VIRTUALMEMORY_H
#define PARTITA_SIMULATOR_DRIVER_VIRTUALMEMORY_H

#include "Simulator/Driver/AddressSpace.h"

namespace partita::sim {

class Machine;

/// Reserved addresses, and the blocks of device memory that are mapped there,
/// each block once. Neighbours with the same access make one Region.
class VirtualMemory {
public:
  static constexpr uint64_t granularity = 2 << 20;

  explicit VirtualMemory(Machine &machine) : machine(machine) {}
  VirtualMemory(const VirtualMemory &) = delete;
  ~VirtualMemory();

  uint64_t reserve(uint64_t bytes, uint64_t alignment);
  void unreserve(Span span);
  Handle create(uint64_t bytes, unsigned device);
  void release(Handle handle);
  void map(Span span, Handle handle);
  void unmap(Span span);
  void setAccess(Span span, unsigned device, bool isGranted);

  uint64_t getBytesInUse(unsigned device) const;

private:
  struct Block {
    uint64_t bytes;
    unsigned device;
    bool wasMapped = false;
  };
  struct Mapping {
    Region region;
    /// 0 once it has been released, when the mapping holds its memory.
    Handle block;
  };

  Block &getBlock(Handle handle);
  /// Returns the mappings that make up exactly `span`.
  std::vector<Mapping *> getMappings(Span span);
  void updateRegions();

  Machine &machine;
  /// For each reservation, the addresses that the host gave for it.
  std::map<Span, Span> reservations;
  std::map<Handle, Block> blocks;
  std::map<uint64_t, Mapping> mappings;
};

} // namespace partita::sim

#endif // PARTITA_SIMULATOR_DRIVER_VIRTUALMEMORY_H
