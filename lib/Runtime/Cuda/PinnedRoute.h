//===- PinnedRoute.h - Copies through pinned host memory ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_PINNEDROUTE_H
#define PARTITA_LIB_RUNTIME_CUDA_PINNEDROUTE_H

#include "Runtime/Cuda/Gpu.h"

#include <cstdint>
#include <vector>

namespace partita::runtime::cuda {

/// Pinned chunks on their way to one GPU. One is filled while another drains,
/// so a copy of any size takes a bounded amount of pinned memory.
class PinnedRing {
public:
  struct Chunk {
    Owned<char *> memory;
    /// Reached when the GPU has read the chunk.
    Event drained;
  };

  /// `receiver` is the stream that reads the chunks.
  PinnedRing(const Stream &receiver, size_t chunkCount)
      : receiver(receiver), chunkCount(chunkCount) {}

  /// Readies the ring for a copy of `bytes`, and returns the size of a chunk.
  int64_t reserve(CurrentGpu &current, int64_t bytes);

  /// Returns the chunk that was used longest ago.
  const Chunk &next() { return chunks[turn++ % chunks.size()]; }

private:
  const Stream &receiver;
  size_t chunkCount;
  int64_t chunkBytes = 0;
  std::vector<Chunk> chunks;
  size_t turn = 0;
};

/// Streams host memory to a GPU.
class HostRoute {
public:
  explicit HostRoute(const Gpu &destination);

  void reserve(CurrentGpu &current, int64_t bytes) {
    ring.reserve(current, bytes);
  }

  /// Queues the copy on `stream`, which may be of any GPU, and drops the
  /// source's pages if it `isMapped`. Returns null once the source has been
  /// read, or for a pinned one, which the GPU reads itself, an event for that.
  const Event *copy(CurrentGpu &current, const Stream &stream,
                    char *destination, const char *source, int64_t bytes,
                    bool isMapped);

private:
  Stream receiver;
  PinnedRing ring;
};

/// Copies from one GPU to another without peer access.
class BridgeRoute {
public:
  BridgeRoute(const Gpu &source, const Gpu &destination);

  void reserve(CurrentGpu &current, int64_t bytes) {
    ring.reserve(current, bytes);
  }

  /// Queues the copy on `stream`, which may be of any GPU, without blocking.
  void copy(CurrentGpu &current, const Stream &stream, char *destination,
            const char *source, int64_t bytes);

private:
  Stream sender, receiver;
  PinnedRing ring;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_PINNEDROUTE_H
