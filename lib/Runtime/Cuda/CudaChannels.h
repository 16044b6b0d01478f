//===- CudaChannels.h - What carries collectives on GPUs ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_CUDACHANNELS_H
#define PARTITA_LIB_RUNTIME_CUDA_CUDACHANNELS_H

#include "Runtime/Channels/ProcessChannel.h"
#include "Runtime/Cuda/Nccl.h"

namespace partita::runtime::cuda {

/// Carries collectives between distinct GPUs of this process.
class NcclChannel final : public Channel {
public:
  explicit NcclChannel(NcclGroup &group) : group(group) {}

  bool carries(const format::CollectiveT &collective) const override {
    return NcclGroup::supports(collective);
  }
  void reserve(const Invocation &, uint32_t) override { group.connect(); }
  void issue(const Invocation &invocation, uint32_t step,
             std::span<void *const> streams) override;

private:
  NcclGroup &group;
  std::vector<NcclGroup::Rank> ranks;
};

/// For a process group that takes only ordinary memory.
class StagedProcessChannel final : public ProcessChannel {
public:
  StagedProcessChannel(const Api &api, const PartitaProcessGroup &group)
      : ProcessChannel(group), api(api) {}

  void reserve(const Invocation &invocation, uint32_t step) override;
  void issue(const Invocation &invocation, uint32_t step,
             std::span<void *const> streams) override;

private:
  const Api &api;
  std::vector<char> onHost;
  std::vector<void *> onGpu;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_CUDACHANNELS_H
