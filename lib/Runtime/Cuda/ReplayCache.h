//===- ReplayCache.h - Keeps the graphs of recent calls -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_REPLAYCACHE_H
#define PARTITA_LIB_RUNTIME_CUDA_REPLAYCACHE_H

#include "Runtime/Cuda/Replay.h"

#include <list>

namespace partita::runtime::cuda {

/// Decides which calls are worth graphs, and keeps a bounded number of those.
class ReplayCache {
public:
  static constexpr size_t capacity = 16;

  explicit ReplayCache(StepWork &work);

  /// Returns graphs that are ready for this call, or null if it is the first of
  /// its kind or the driver refuses them.
  Replay *find(const Invocation &invocation, CurrentGpu &current);

private:
  /// The sizes, and the addresses that graphs hold for good.
  using Key = std::vector<int64_t>;

  struct Entry {
    Key key;
    /// Null once the driver has refused it.
    std::unique_ptr<Replay> replay;
  };

  /// Returns whether `key` was seen lately.
  bool noteSighting();
  /// Returns null if the driver refuses.
  std::unique_ptr<Replay> build(const Invocation &invocation,
                                CurrentGpu &current, bool omitsMovingRoutines);

  StepWork &work;
  std::vector<uint32_t> fixedBlocks;
  Key key;
  /// Both start with the latest. They are apart so that sizes that never come
  /// again, as those of a growing cache, evict no graph.
  std::list<Entry> entries;
  std::list<Key> sightings;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_REPLAYCACHE_H
