//===- Config.h - The simulated machine -------------------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_SIMULATOR_SUPPORT_CONFIG_H
#define PARTITA_SIMULATOR_SUPPORT_CONFIG_H

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace partita::sim {

/// The limits that differ between GPU generations.
struct Chip {
  std::string_view name;
  /// 86 for sm_86.
  unsigned capability;
  unsigned multiprocessors;
  unsigned threadsPerMultiprocessor;
  unsigned blocksPerMultiprocessor;
  /// The most shared memory that a kernel can opt in to.
  unsigned sharedBytesPerBlock;
};

constexpr unsigned maxThreadsPerBlock = 1024;
constexpr unsigned maxBlockDepth = 64;
constexpr std::array<unsigned, 3> maxGrid = {INT32_MAX, 65535, 65535};
/// The shared memory that the system takes for each block.
constexpr unsigned reservedSharedBytes = 1024;
/// The shared memory that a kernel gets without opting in to more.
constexpr unsigned defaultSharedBytes = 48 * 1024;
/// The newest PTX that the driver of CUDA 13.0 accepts: 9.0.
constexpr unsigned newestPtxVersion = 90;

enum class PeerAccess { On, Off, Corrupt };
enum class BlasLtQuality { Exact, Sloppy, Refusing };

/// What the PARTITA_SIM_* variables choose; see docs/simulator.md.
struct Config {
  static Config fromEnvironment();

  unsigned devices;
  /// One for each device.
  std::vector<Chip> chips;
  uint64_t memoryBytes;
  PeerAccess peerAccess;
  BlasLtQuality blasLt;
  /// The driver call that fails, counted from 1; 0 for none.
  uint64_t failAt;
  /// The collective that never ends, counted from 1; 0 for none.
  uint64_t ncclFailAt;
  /// How long a rank waits for other threads before it is taken to hang.
  uint64_t ncclWaitMilliseconds;
  /// Whether NCCL's calls end before they return.
  bool ncclBlocks;
  /// The loop iterations after which a block is taken to hang.
  uint64_t loopLimit;
  bool checkRaces;
  bool reportLeaks;
};

} // namespace partita::sim

#endif // PARTITA_SIMULATOR_SUPPORT_CONFIG_H
