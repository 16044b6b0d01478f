//===- Pointers.cpp - What kind of memory an address is -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Driver/Entry.h"

namespace partita::sim {

/// `region` is null for memory that the driver does not know.
static unsigned getAttribute(const Region *region, int attribute) {
  switch (attribute) {
  case 2: // MEMORY_TYPE: none, host or device
    return !region ? 0 : region->kind >= Region::Pinned ? 1 : 2;
  case 10: // IS_LEGACY_CUDA_IPC_CAPABLE
    return region && region->kind == Region::Device;
  default:
    fail(Status::NotSupported, "pointer attribute ", attribute,
         " is not supported");
  }
}

/// Unlike cuPointerGetAttribute, this gives zeros for an unknown address.
extern "C" Status cuPointerGetAttributes(unsigned count, const int *attributes,
                                         void **results, uint64_t address) {
  return enter(__func__, [&](Machine &machine) {
    const Region *region = machine.memory.find({address, address + 1}, 0);
    for (unsigned index = 0; index < count; ++index)
      required(static_cast<unsigned *>(results[index])) =
          getAttribute(region, attributes[index]);
  });
}

} // namespace partita::sim
