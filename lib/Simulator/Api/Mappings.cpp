//===- Mappings.cpp - The driver API: virtual memory ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Driver/Entry.h"

#include <span>

namespace partita::sim {

namespace {

/// CUmemLocation.
struct Location {
  int type;
  int device;
};

/// The start of CUmemAllocationProp.
struct BlockProperties {
  int type;
  int sharing;
  Location location;
};

/// CUmemAccessDesc.
struct Grant {
  enum Access { None = 0, ReadWrite = 3 };

  Location location;
  int access;
};

} // namespace

static unsigned getDevice(Machine &machine, Location location) {
  constexpr int onDevice = 1;
  if (location.type != onDevice)
    fail(Status::NotSupported, "virtual memory must be that of a device");
  return machine.checkDevice(location.device);
}

extern "C" {

Status cuMemGetAllocationGranularity(size_t *bytes, const void *, int) {
  return enter(__func__, [&](Machine &) {
    required(bytes) = VirtualMemory::granularity;
  });
}

/// The address that the caller would like is only a hint.
Status cuMemAddressReserve(uint64_t *address, size_t bytes, size_t alignment,
                           uint64_t, uint64_t) {
  return enter(__func__, [&](Machine &machine) {
    uint64_t &result = required(address);
    result = machine.virtualMemory.reserve(bytes, alignment);
  });
}

Status cuMemAddressFree(uint64_t address, size_t bytes) {
  auto release = [&](Machine &machine) {
    machine.virtualMemory.unreserve({address, address + bytes});
  };
  return enter(__func__, release, CallKind::Releases);
}

Status cuMemCreate(Handle *block, size_t bytes, const void *description,
                   uint64_t) {
  return enter(__func__, [&](Machine &machine) {
    constexpr int overFabric = 8;
    Handle &result = required(block);
    auto properties =
        required(static_cast<const BlockProperties *>(description));
    if (properties.sharing & overFabric)
      throw Fault{Status::NotSupported};
    result = machine.virtualMemory.create(
        bytes, getDevice(machine, properties.location));
  });
}

Status cuMemRelease(Handle block) {
  auto release = [&](Machine &machine) {
    machine.virtualMemory.release(block);
  };
  return enter(__func__, release, CallKind::Releases);
}

Status cuMemMap(uint64_t address, size_t bytes, size_t offset, Handle block,
                uint64_t flags) {
  return enter(__func__, [&](Machine &machine) {
    if (offset || flags)
      fail(Status::InvalidValue, "the offset and the flags must be 0");
    machine.virtualMemory.map({address, address + bytes}, block);
  });
}

Status cuMemUnmap(uint64_t address, size_t bytes) {
  auto release = [&](Machine &machine) {
    machine.virtualMemory.unmap({address, address + bytes});
  };
  return enter(__func__, release, CallKind::Releases);
}

Status cuMemSetAccess(uint64_t address, size_t bytes, const void *grants,
                      size_t count) {
  return enter(__func__, [&](Machine &machine) {
    const Grant *first = &required(static_cast<const Grant *>(grants));
    for (const Grant &grant : std::span(first, count)) {
      if (grant.access != Grant::None && grant.access != Grant::ReadWrite)
        fail(Status::NotSupported, "access must be none, or read and write");
      machine.virtualMemory.setAccess({address, address + bytes},
                                      getDevice(machine, grant.location),
                                      grant.access == Grant::ReadWrite);
    }
  });
}

} // extern "C"

} // namespace partita::sim
