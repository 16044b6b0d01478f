//===- CudaChannels.cpp - What carries collectives on GPUs ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/CudaChannels.h"

#include "Runtime/Driver.h"
#include "Runtime/TensorType.h"

namespace partita::runtime::cuda {

void NcclChannel::issue(const Invocation &invocation, uint32_t step,
                        std::span<void *const> streams) {
  const format::CollectiveT &collective =
      *invocation.function.steps[step].format->action.AsCollective();
  ranks.clear();
  for (size_t rank = 0; rank < streams.size(); ++rank)
    ranks.push_back({invocation.getAddress(collective.inputs[rank]),
                     invocation.getAddress(collective.outputs[rank]),
                     static_cast<StreamHandle>(streams[rank])});
  if (int64_t bytes = invocation.plan.steps[step].bytes)
    group.issue(collective, bytes, ranks);
}

void StagedProcessChannel::reserve(const Invocation &invocation,
                                   uint32_t step) {
  if (invocation.capture)
    failArgument("a call cannot be captured if its process group takes only "
                 "host memory");
  if (int64_t bytes = invocation.plan.steps[step].bytes;
      bytes > std::ssize(onHost))
    onHost.resize(bytes);
}

void StagedProcessChannel::issue(const Invocation &invocation, uint32_t step,
                                 std::span<void *const> streams) {
  auto *stream = static_cast<StreamHandle>(streams.front());
  PartitaBucket bucket = describe(invocation, step);
  auto getBytes = [&](size_t tensor) {
    return bucket.sizes[tensor] * dtypes[bucket.dtype].size;
  };
  onGpu = tensors;
  char *next = onHost.data();
  for (size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    tensors[tensor] = next;
    if (int64_t bytes = getBytes(tensor))
      api.memcpyDtoHAsync(next, onGpu[tensor], bytes, stream);
    next += getBytes(tensor);
  }
  api.streamSynchronize(stream);
  sum(bucket);
  for (size_t tensor = 0; tensor < tensors.size(); ++tensor)
    if (int64_t bytes = getBytes(tensor))
      api.memcpyHtoDAsync(onGpu[tensor], tensors[tensor], bytes, stream);
  api.streamSynchronize(stream);
}

} // namespace partita::runtime::cuda
