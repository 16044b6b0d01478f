//===- ProcessChannel.cpp - Collectives through the caller's group --------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Channels/ProcessChannel.h"

#include "Runtime/Driver.h"

namespace partita::runtime {

PartitaBucket ProcessChannel::describe(const Invocation &invocation,
                                       uint32_t step) {
  const Function::Step &own = invocation.function.steps[step];
  const format::CollectiveT &collective = *own.format->action.AsCollective();
  tensors.clear();
  for (uint32_t buffer : collective.inputs)
    tensors.push_back(invocation.getAddress(buffer));
  return {.data = tensors.data(),
          .sizes = invocation.plan.launchSizes.data() + own.firstSize,
          .count = static_cast<int32_t>(tensors.size()),
          .dtype = static_cast<PartitaDType>(collective.dtype),
          .device = static_cast<int32_t>(own.format->device)};
}

void ProcessChannel::sum(const PartitaBucket &bucket) const {
  if (const char *message = group.allReduce(group.userData, &bucket))
    fail(PartitaErrorProcessGroup,
         "an all-reduce among processes failed: ", message);
}

void ProcessChannel::issue(const Invocation &invocation, uint32_t step,
                           std::span<void *const> streams) {
  PartitaBucket bucket = describe(invocation, step);
  bucket.stream = streams.empty() ? nullptr : streams.front();
  sum(bucket);
}

} // namespace partita::runtime
