//===- Allocation.cpp - The driver API: allocating memory -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Driver/Entry.h"

#include <algorithm>

namespace partita::sim {

static Status allocate(const char *name, uint64_t *address, size_t bytes,
                       Region::Kind kind) {
  return enter(name, [&](Machine &machine) {
    uint64_t &result = required(address);
    machine.captures.checkAllocation();
    result = machine.allocate(bytes, kind, machine.getCurrent());
  });
}

static Region findToFree(Machine &machine, uint64_t address,
                         std::initializer_list<Region::Kind> kinds) {
  const Region *region =
      machine.memory.findAt(address, [&](const Region &candidate) {
        return std::count(kinds.begin(), kinds.end(), candidate.kind);
      });
  if (!region)
    fail(Status::InvalidValue, Hex{address},
         " is not the start of a live allocation of this kind");
  return *region;
}

static Status release(const char *name, uint64_t address,
                      std::initializer_list<Region::Kind> kinds) {
  auto body = [&](Machine &machine) {
    machine.captures.checkAllocation();
    if (address)
      machine.release(findToFree(machine, address, kinds));
  };
  return enter(name, body, CallKind::Releases);
}

static const Region &findRegion(Machine &machine, uint64_t address) {
  std::vector<Handle> &stack = Machine::getContextStack();
  unsigned device = stack.empty() ? 0 : machine.getContext(stack.back()).device;
  const Region *region = machine.memory.find({address, address + 1}, device);
  if (!region)
    throw Fault{Status::InvalidValue};
  return *region;
}

static void getPointerAttribute(Machine &machine, void *result, int attribute,
                                uint64_t address) {
  const Region &region = findRegion(machine, address);
  auto set = [&]<typename T>(T value) {
    required(static_cast<T *>(result)) = value;
  };
  switch (attribute) {
  case 1: // CONTEXT
    return set(machine.contexts.contains(region.owner)
                   ? region.owner
                   : machine.getPrimaryContext(region.device));
  case 2: // MEMORY_TYPE: host or device
    return set(region.kind >= Region::Pinned ? 1 : 2);
  case 4: // HOST_POINTER
    if (region.belongsToDevice())
      throw Fault{Status::InvalidValue};
    [[fallthrough]];
  case 3: // DEVICE_POINTER
    return set(address);
  case 8: // IS_MANAGED
    return set(region.kind == Region::Managed);
  case 9: // DEVICE_ORDINAL
    return set(region.device);
  case 11: // RANGE_START_ADDR
    return set(region.span.begin);
  case 12: // RANGE_SIZE
    return set(region.span.size());
  default:
    fail(Status::NotSupported, "pointer attribute ", attribute,
         " is not supported");
  }
}

extern "C" {

Status cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  return allocate(__func__, address, bytes, Region::Device);
}

Status cuMemAllocPitch_v2(uint64_t *address, size_t *pitch, size_t width,
                          size_t height, unsigned) {
  setIfWanted(pitch, alignTo(width, 512));
  return allocate(__func__, address, alignTo(width, 512) * height,
                  Region::Device);
}

Status cuMemAllocManaged(uint64_t *address, size_t bytes, unsigned) {
  return allocate(__func__, address, bytes, Region::Managed);
}

Status cuMemAllocHost_v2(uint64_t *address, size_t bytes) {
  return allocate(__func__, address, bytes, Region::Pinned);
}

Status cuMemHostAlloc(uint64_t *address, size_t bytes, unsigned) {
  return allocate(__func__, address, bytes, Region::Pinned);
}

Status cuMemFree_v2(uint64_t address) {
  return release(__func__, address, {Region::Device, Region::Managed});
}

Status cuMemFreeHost(uint64_t address) {
  return release(__func__, address, {Region::Pinned});
}

// Allocating and freeing in a stream count as writes, so any use that is not
// ordered between the two is a race.

Status cuMemAllocAsync(uint64_t *address, size_t bytes, Handle handle) {
  return enter(__func__, [&](Machine &machine) {
    uint64_t &result = required(address);
    Stream &stream = machine.beginWork(handle);
    result =
        bytes ? machine.allocate(bytes, Region::Device, stream.context) : 0;
    machine.submit(stream, "an allocation",
                   {{}, SpanSet({{result, result + bytes}})});
  });
}

Status cuMemFreeAsync(uint64_t address, Handle handle) {
  auto body = [&](Machine &machine) {
    if (!address)
      return;
    Region region = findToFree(machine, address, {Region::Device});
    machine.memory.remove(region);
    machine.submit(machine.beginWork(handle), "a free",
                   {{}, SpanSet({region.span})});
    machine.timeline.forget(SpanSet({region.span}));
  };
  return enter(__func__, body, CallKind::Releases);
}

Status cuMemHostRegister_v2(uint64_t address, size_t bytes, unsigned) {
  return enter(__func__, [&](Machine &machine) {
    Span span{address, address + bytes};
    if (!address || span.end <= address)
      fail(Status::InvalidValue, "cannot register ", bytes, " bytes at ",
           Hex{address});
    if (SpanSet({span}).findOverlap(machine.memory.getReachable({})))
      throw Fault{Status::HostMemoryAlreadyRegistered};
    machine.memory.add({span, Region::Registered, machine.getCurrentDevice(),
                        machine.getCurrent()});
  });
}

Status cuMemHostUnregister(uint64_t address) {
  return release(__func__, address, {Region::Registered});
}

Status cuMemHostGetDevicePointer_v2(uint64_t *result, uint64_t address,
                                    unsigned) {
  return enter(__func__, [&](Machine &machine) {
    if (!machine.memory.getReachable({}).findEnclosing({address, address + 1}))
      fail(Status::InvalidValue, Hex{address}, " is not in pinned memory");
    required(result) = address;
  });
}

Status cuMemGetInfo_v2(size_t *free, size_t *total) {
  return enter(__func__, [&](Machine &machine) {
    setIfWanted(free, machine.getFreeBytes(machine.getCurrentDevice()));
    setIfWanted(total, machine.config.memoryBytes);
  });
}

Status cuMemGetAddressRange_v2(uint64_t *base, size_t *bytes,
                               uint64_t address) {
  return enter(__func__, [&](Machine &machine) {
    Span span = findRegion(machine, address).span;
    setIfWanted(base, span.begin);
    setIfWanted(bytes, span.size());
  });
}

Status cuPointerGetAttribute(void *result, int attribute, uint64_t address) {
  return enter(__func__, [&](Machine &machine) {
    getPointerAttribute(machine, result, attribute, address);
  });
}

} // extern "C"

PARTITA_SIM_UNVERSIONED(cuMemAlloc);
PARTITA_SIM_UNVERSIONED(cuMemAllocHost);
PARTITA_SIM_UNVERSIONED(cuMemAllocPitch);
PARTITA_SIM_UNVERSIONED(cuMemFree);
PARTITA_SIM_UNVERSIONED(cuMemGetAddressRange);
PARTITA_SIM_UNVERSIONED(cuMemGetInfo);
PARTITA_SIM_UNVERSIONED(cuMemHostGetDevicePointer);
PARTITA_SIM_UNVERSIONED(cuMemHostRegister);

} // namespace partita::sim
