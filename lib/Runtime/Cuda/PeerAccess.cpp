//===- PeerAccess.cpp - Decides how two GPUs exchange data ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/PeerAccess.h"

#include "Runtime/Cuda/GpuInfo.h"
#include "Runtime/Cuda/Graph.h"
#include "Runtime/Error.h"

#include <numeric>
#include <vector>

namespace partita::runtime::cuda {

static bool enableAccess(const Gpu &gpu, const Gpu &peer) {
  if (!claimsPeerAccess(gpu.api, gpu.ordinal, peer.ordinal))
    return false;
  CurrentGpu current(gpu);
  Result result = gpu.api.ctxEnablePeerAccess.attempt(peer.context, 0);
  if (result == Result::PeerAccessUnsupported || result == Result::TooManyPeers)
    return false;
  if (result != Result::PeerAccessAlreadyEnabled)
    gpu.api.ctxEnablePeerAccess.check(result);
  return true;
}

/// Returns whether the driver accepts the graph.
static bool launchCopy(CurrentGpu &current, const Stream &stream,
                       const DeviceCopy &copy) {
  try {
    Graph graph(current, stream.gpu);
    current.select(copy.from);
    graph.add({}, copy);
    graph.instantiate(current);
    graph.launch(current, stream);
    return true;
  } catch (const Error &) {
    return false;
  }
}

static PeerCopies tryCopies(const Gpu &source, const Gpu &destination,
                            bool triesGraphs) {
  constexpr size_t bytes = 64 << 10;
  std::vector<uint32_t> sent(bytes / sizeof(uint32_t)), received(sent.size());
  std::iota(sent.begin(), sent.end(), 0x9e3779b9);

  const Api &api = source.api;
  Owned<char *> from = allocateOnGpu(source, bytes);
  Owned<char *> to = allocateOnGpu(destination, bytes);
  Stream sender(source), receiver(destination);
  CurrentGpu current(source);
  auto arrivesIntact = [&](const Stream &driver, bool inGraph) {
    // An earlier test may have left the pattern at this address.
    api.memsetD8Async(to.get(), 0, bytes, receiver.use(current));
    receiver.synchronize(current);
    if (!inGraph)
      api.memcpyPeerAsync(to.get(), destination.context, from.get(),
                          source.context, bytes, driver.use(current));
    else if (!launchCopy(current, driver,
                         {source, from.get(), to.get(), bytes}))
      return false;
    driver.synchronize(current);
    api.memcpyDtoHAsync(received.data(), to.get(), bytes,
                        receiver.use(current));
    receiver.synchronize(current);
    return received == sent;
  };
  // Either GPU may drive a copy, and one may push well but pull badly.
  auto works = [&](bool inGraph) {
    return arrivesIntact(sender, inGraph) && arrivesIntact(receiver, inGraph);
  };
  try {
    api.memcpyHtoDAsync(from.get(), sent.data(), bytes, sender.use(current));
    if (!works(/*inGraph=*/false))
      return PeerCopies::Corrupted;
    return triesGraphs && works(/*inGraph=*/true) ? PeerCopies::InGraphsToo
                                                  : PeerCopies::InStreams;
  } catch (...) {
    source.drain();
    destination.drain();
    throw;
  }
}

PeerCopies connectPeers(const Gpu &source, const Gpu &destination,
                        bool triesGraphs) {
  if (!enableAccess(source, destination) || !enableAccess(destination, source))
    return PeerCopies::Unsupported;
  return tryCopies(source, destination, triesGraphs);
}

} // namespace partita::runtime::cuda
