//===- Transfers.cpp - Issues the copies of a call ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/Transfers.h"

#include <algorithm>
#include <utility>

namespace partita::runtime::cuda {

Transfers::Transfers(const StepWork &work, bool isForCaptures)
    : work(work), driver(work.driver), function(driver.function) {
  for (uint32_t index = 0; index < function.steps.size(); ++index) {
    const format::ActionUnion &action = function.steps[index].format->action;
    if (work.canCarry(action))
      index += function.steps[index].fallbackSize;
    const format::CopyT *copy = action.AsCopy();
    if (!copy)
      continue;
    if (function.buffers[copy->source].device != PARTITA_OFFLOADED) {
      const Gpu &from = getGpu(copy->source), &to = getGpu(copy->destination);
      if (&from == &to || (!isForCaptures && driver.getPeerCopies(from, to) >=
                                                 PeerCopies::InStreams))
        continue;
    }
    routedSteps.push_back(index);
  }
}

const char *Transfers::findObstacle(const Invocation &invocation,
                                    uint32_t index) const {
  const format::CopyT &copy = *function.steps[index].format->action.AsCopy();
  PeerCopies copies =
      driver.getPeerCopies(getGpu(copy.source), getGpu(copy.destination));
  if (copies == PeerCopies::Unsupported)
    return "they have no peer access";
  if (copies == PeerCopies::Corrupted)
    return "a direct test copy arrived corrupted";
  return invocation.capture ? work.findGraphObstacle(invocation, index)
                            : nullptr;
}

void Transfers::reserve(const Invocation &invocation, CurrentGpu &current) {
  hostReads.clear();
  if (invocation.capture && !bridgeRoutes.empty())
    capturedRoutes.push_back(std::exchange(bridgeRoutes, {}));
  int64_t bytes = 0;
  for (uint32_t index : routedSteps)
    bytes = std::max(bytes, invocation.plan.steps[index].bytes);

  for (uint32_t index : routedSteps) {
    if (!invocation.hasWork(index))
      continue;
    const format::CopyT &copy = *function.steps[index].format->action.AsCopy();
    const Gpu &to = getGpu(copy.destination);
    if (function.buffers[copy.source].device == PARTITA_OFFLOADED) {
      if (invocation.capture)
        failArgument("a call cannot be captured while ",
                     function.getExternal(copy.source)->getName(),
                     " is offloaded");
      hostRoutes.try_emplace(&to, to).first->second.reserve(current, bytes);
    } else if (const char *obstacle = findObstacle(invocation, index)) {
      const Gpu &from = getGpu(copy.source);
      auto [route, isNew] = bridgeRoutes.try_emplace({&from, &to}, from, to);
      if (isNew)
        driver.fallbacks.add(concat("copies from GPU ", from.ordinal,
                                    " to GPU ", to.ordinal,
                                    " went through the host: ", obstacle));
      route->second.reserve(current, bytes);
    }
  }
}

void Transfers::issue(const Invocation &invocation, CurrentGpu &current,
                      uint32_t index, const Stream &stream) {
  const format::CopyT &copy = *function.steps[index].format->action.AsCopy();
  const Plan::Step &planned = invocation.plan.steps[index];
  char *destination =
      invocation.getAddress(copy.destination) + planned.destinationOffset;
  const char *source =
      invocation.getAddress(copy.source) + planned.sourceOffset;
  const Gpu &to = getGpu(copy.destination);

  if (function.buffers[copy.source].device == PARTITA_OFFLOADED) {
    PartitaMemory memory =
        function.getExternal(copy.source)->getArgument(invocation.call).memory;
    // This copy may block behind a collective.
    driver.pollNccl();
    const Event *read = hostRoutes.at(&to).copy(
        current, stream, destination, source, planned.bytes,
        memory == PartitaMemoryMappedFile);
    if (read && !std::ranges::count(hostReads, read))
      hostReads.push_back(read);
    return;
  }
  const Gpu &from = getGpu(copy.source);
  if (&from != &to && findObstacle(invocation, index))
    bridgeRoutes.at({&from, &to})
        .copy(current, stream, destination, source, planned.bytes);
  // A copy that names its contexts cannot be captured.
  else if (&from == &to || invocation.capture)
    driver.api.memcpyDtoDAsync(destination, source, planned.bytes,
                               stream.use(current));
  else
    driver.api.memcpyPeerAsync(destination, to.context, source, from.context,
                               planned.bytes, stream.use(current));
}

} // namespace partita::runtime::cuda
