//===- Devices.cpp - The driver API: devices ------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Driver/Entry.h"

#include <cstdio>
#include <cstring>

namespace partita::sim {

static int getAttribute(const Config &config, unsigned device, int attribute) {
  const Chip &chip = config.chips[device];
  constexpr int lastAttribute = 147;
  switch (attribute) {
  case 1: // MAX_THREADS_PER_BLOCK
  case 2: // MAX_BLOCK_DIM_X
  case 3: // MAX_BLOCK_DIM_Y
    return maxThreadsPerBlock;
  case 4: // MAX_BLOCK_DIM_Z
    return maxBlockDepth;
  case 5: // MAX_GRID_DIM_X
    return maxGrid[0];
  case 6: // MAX_GRID_DIM_Y
  case 7: // MAX_GRID_DIM_Z
    return maxGrid[1];
  case 8: // MAX_SHARED_MEMORY_PER_BLOCK
    return defaultSharedBytes;
  case 9:  // TOTAL_CONSTANT_MEMORY
  case 12: // MAX_REGISTERS_PER_BLOCK
  case 82: // MAX_REGISTERS_PER_MULTIPROCESSOR
    return 65536;
  case 10: // WARP_SIZE
    return warpSize;
  case 16: // MULTIPROCESSOR_COUNT
    return chip.multiprocessors;
  case 19: // CAN_MAP_HOST_MEMORY
  case 31: // CONCURRENT_KERNELS
  case 41: // UNIFIED_ADDRESSING
  case 83: // MANAGED_MEMORY
  case 99: // HOST_REGISTER_SUPPORTED
    return 1;
  case 33: // PCI_BUS_ID
    return device + 1;
  case 39: // MAX_THREADS_PER_MULTIPROCESSOR
    return chip.threadsPerMultiprocessor;
  case 75: // COMPUTE_CAPABILITY_MAJOR
    return chip.capability / 10;
  case 76: // COMPUTE_CAPABILITY_MINOR
    return chip.capability % 10;
  case 81: // MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
    return chip.sharedBytesPerBlock + reservedSharedBytes;
  case 97: // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    return chip.sharedBytesPerBlock;
  case 106: // MAX_BLOCKS_PER_MULTIPROCESSOR
    return chip.blocksPerMultiprocessor;
  case 111: // RESERVED_SHARED_MEMORY_PER_BLOCK
    return reservedSharedBytes;
  default:
    // Rates, and features that the simulator lacks.
    if (attribute < 1 || attribute > lastAttribute)
      fail(Status::InvalidValue, "there is no device attribute ", attribute);
    return 0;
  }
}

extern "C" {

Status cuInit(unsigned flags) {
  auto initialize = [&](Machine &machine) {
    if (flags != 0)
      fail(Status::InvalidValue, "the flags must be 0");
    if (machine.config.devices == 0)
      throw Fault{Status::NoDevice};
    Library::get().initialized = true;
  };
  return enter(__func__, initialize, CallKind::Initializes);
}

Status cuDriverGetVersion(int *version) {
  setIfWanted(version, 13000);
  return version ? Status::Success : Status::InvalidValue;
}

Status cuDeviceGetCount(int *count) {
  return enter(__func__, [&](Machine &machine) {
    required(count) = machine.config.devices;
  });
}

Status cuDeviceGet(int *device, int ordinal) {
  return enter(__func__, [&](Machine &machine) {
    required(device) = machine.checkDevice(ordinal);
  });
}

Status cuDeviceGetName(char *name, int capacity, int device) {
  return enter(__func__, [&](Machine &machine) {
    const Chip &chip = machine.config.chips[machine.checkDevice(device)];
    std::snprintf(&required(name), std::max(capacity, 0),
                  "Partita simulator (sm_%u)", chip.capability);
  });
}

Status cuDeviceGetUuid_v2(std::array<char, 16> *uuid, int device) {
  return enter(__func__, [&](Machine &machine) {
    required(uuid) = {"partita-sim"};
    uuid->back() = machine.checkDevice(device);
  });
}

Status cuDeviceTotalMem_v2(size_t *bytes, int device) {
  return enter(__func__, [&](Machine &machine) {
    machine.checkDevice(device);
    required(bytes) = machine.config.memoryBytes;
  });
}

Status cuDeviceGetAttribute(int *value, int attribute, int device) {
  return enter(__func__, [&](Machine &machine) {
    required(value) =
        getAttribute(machine.config, machine.checkDevice(device), attribute);
  });
}

Status cuDeviceComputeCapability(int *major, int *minor, int device) {
  return enter(__func__, [&](Machine &machine) {
    const Chip &chip = machine.config.chips[machine.checkDevice(device)];
    required(major) = chip.capability / 10;
    required(minor) = chip.capability % 10;
  });
}

Status cuDeviceCanAccessPeer(int *can, int device, int peer) {
  return enter(__func__, [&](Machine &machine) {
    required(can) = machine.checkDevice(device) != machine.checkDevice(peer) &&
                    machine.config.peerAccess != PeerAccess::Off;
  });
}

} // extern "C"

PARTITA_SIM_UNVERSIONED(cuDeviceGetUuid);
PARTITA_SIM_UNVERSIONED(cuDeviceTotalMem);

} // namespace partita::sim
