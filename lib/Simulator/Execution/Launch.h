//===- Launch.h - Running a kernel over a grid ------------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_SIMULATOR_EXECUTION_LAUNCH_H
#define PARTITA_SIMULATOR_EXECUTION_LAUNCH_H

#include "Simulator/Execution/Kernel.h"
#include "Simulator/Extensions.h"
#include "Simulator/Support/Config.h"
#include "Simulator/Support/Fault.h"
#include "Simulator/Support/Span.h"

#include <functional>

namespace partita::sim {

using Counters = PartitaSimCounters;
using ptx::Extents;

inline uint64_t volume(const Extents &extents) {
  return uint64_t(extents[0]) * extents[1] * extents[2];
}

/// Returns the coordinates of point `index` of a grid or block, x fastest.
inline Extents delinearize(uint64_t index, const Extents &extents) {
  return {unsigned(index % extents[0]),
          unsigned(index / extents[0] % extents[1]),
          unsigned(index / extents[0] / extents[1])};
}

inline std::string toString(const Extents &point) {
  return concat("(", point[0], ", ", point[1], ", ", point[2], ")");
}

/// The global memory that a launch may touch: what its device can reach, less
/// what would race with other streams.
struct Permissions {
  SpanSet readable;
  SpanSet writable;
  /// Says why a read, or a write, of a span is not allowed.
  std::function<Fault(Span, bool)> explain;
};

struct Launch {
  const Config &config;
  const Chip &chip;
  const Kernel &kernel;
  Extents grid;
  Extents block;
  unsigned dynamicSharedBytes;
  std::vector<std::byte> parameters;
  Permissions permissions;
};

/// Runs every block, on several threads if that pays, and adds to `counters`.
/// Throws the fault of the first block that has one.
Footprint run(const Launch &launch, Counters &counters);

} // namespace partita::sim

#endif // PARTITA_SIMULATOR_EXECUTION_LAUNCH_H
