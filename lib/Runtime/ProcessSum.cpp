//===- ProcessSum.cpp - Hands a bucket to the process group ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/ProcessSum.h"

#include "Runtime/TensorType.h"

namespace partita::runtime {

ProcessSum::ProcessSum(const Invocation &invocation, uint32_t step)
    : group(invocation.processGroup) {
  const Function::Step &own = invocation.function.steps[step];
  const format::CollectiveT &sum = *own.format->action.AsCollective();
  dtype = static_cast<PartitaDType>(sum.dtype);
  device = static_cast<int32_t>(own.format->device);
  sizes = invocation.plan.launchSizes.data() + own.firstSize;
  for (uint32_t buffer : sum.inputs)
    tensors.push_back(invocation.getAddress(buffer));
}

int64_t ProcessSum::getBytes(size_t tensor) const {
  return sizes[tensor] * dtypes[dtype].size;
}

void ProcessSum::run(void *stream) const {
  PartitaBucket bucket{.data = tensors.data(),
                       .sizes = sizes,
                       .stream = stream,
                       .count = static_cast<int32_t>(tensors.size()),
                       .dtype = dtype,
                       .device = device};
  if (const char *message = group.allReduce(group.userData, &bucket))
    fail(PartitaErrorProcessGroup,
         "an all-reduce among processes failed: ", message);
}

} // namespace partita::runtime
