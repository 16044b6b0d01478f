//===- PinnedRoute.cpp - Copies through pinned host memory ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/PinnedRoute.h"

#include "Runtime/Cuda/GpuInfo.h"
#include "Runtime/MappedPages.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace partita::runtime::cuda {

int64_t PinnedRing::reserve(CurrentGpu &current, int64_t bytes) {
  constexpr int64_t minChunkBytes = 16 << 10, maxChunkBytes = 2 << 20;
  int64_t needed =
      std::bit_ceil<uint64_t>(std::clamp(bytes, minChunkBytes, maxChunkBytes));
  if (needed <= chunkBytes)
    return chunkBytes;
  std::vector<Chunk> larger;
  while (larger.size() < chunkCount) {
    Owned<char *> memory = allocatePinned(receiver.gpu, needed);
    larger.push_back({std::move(memory), Event(receiver.gpu)});
  }
  receiver.synchronize(current);
  chunks = std::move(larger);
  return chunkBytes = needed;
}

HostRoute::HostRoute(const Gpu &destination)
    : receiver(destination), ring(receiver, /*chunkCount=*/4) {}

const Event *HostRoute::copy(CurrentGpu &current, const Stream &stream,
                             char *destination, const char *source,
                             int64_t bytes, bool isMapped) {
  const Api &api = stream.gpu.api;
  int64_t chunkBytes = ring.reserve(current, bytes);
  receiver.wait(current, stream.mark(current));
  if (!isMapped && isPinned(api, source, bytes)) {
    api.memcpyHtoDAsync(destination, source, bytes, receiver.use(current));
    const Event &read = receiver.mark(current);
    stream.wait(current, read);
    return &read;
  }
  readInPieces(source, bytes, chunkBytes, isMapped,
               [&](int64_t offset, int64_t size) {
                 const PinnedRing::Chunk &chunk = ring.next();
                 api.eventSynchronize(chunk.drained.get());
                 std::memcpy(chunk.memory.get(), source + offset, size);
                 api.memcpyHtoDAsync(destination + offset, chunk.memory.get(),
                                     size, receiver.use(current));
                 receiver.record(current, chunk.drained);
               });
  stream.wait(current, receiver.mark(current));
  return nullptr;
}

BridgeRoute::BridgeRoute(const Gpu &source, const Gpu &destination)
    : sender(source), receiver(destination), ring(receiver, /*chunkCount=*/2) {}

void BridgeRoute::copy(CurrentGpu &current, const Stream &stream,
                       char *destination, const char *source, int64_t bytes) {
  const Api &api = stream.gpu.api;
  int64_t chunkBytes = ring.reserve(current, bytes);
  sender.wait(current, stream.mark(current));
  for (int64_t offset = 0; offset < bytes; offset += chunkBytes) {
    int64_t size = std::min(chunkBytes, bytes - offset);
    const PinnedRing::Chunk &chunk = ring.next();
    sender.wait(current, chunk.drained);
    api.memcpyDtoHAsync(chunk.memory.get(), source + offset, size,
                        sender.use(current));
    receiver.wait(current, sender.mark(current));
    api.memcpyHtoDAsync(destination + offset, chunk.memory.get(), size,
                        receiver.use(current));
    receiver.record(current, chunk.drained);
  }
  stream.wait(current, receiver.mark(current));
}

} // namespace partita::runtime::cuda
