//===- Nccl.h - Collectives through NCCL ----------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_NCCL_H
#define PARTITA_LIB_RUNTIME_CUDA_NCCL_H

#include "Runtime/Container.h"
#include "Runtime/Cuda/Gpu.h"

#include <span>
#include <vector>

namespace partita::runtime::cuda {

struct NcclApi;

/// NCCL's communicators for a list of distinct GPUs. They are slow to create
/// and large, so all executables share them.
class NcclGroup {
public:
  /// What one rank passes to a collective.
  struct Rank {
    const char *input;
    char *output;
    StreamHandle stream;
  };

  /// Throws if NCCL is not installed.
  static std::shared_ptr<NcclGroup> get(const Api &api,
                                        const std::vector<int> &ordinals);

  static bool supports(const format::CollectiveT &collective);

  NcclGroup(const Api &api, const NcclApi &nccl,
            const std::vector<int> &ordinals);
  ~NcclGroup();

  /// Creates the communicators, unless they exist.
  void connect();

  /// `bytes` is the size of the collective's count of elements.
  void issue(const format::CollectiveT &collective, int64_t bytes,
             std::span<const Rank> ranks);

  /// Lets streams end even if queued work has failed; `poll` reports it.
  void abortIfFailed();

  /// Throws if queued work has failed.
  void poll();

private:
  /// These need the lock on NCCL.
  void createCommunicators();
  /// Releases the ranks that wait. The next collective starts afresh.
  void abort();
  /// Returns the first error among the communicators, or whether any is busy.
  int getState() const;
  /// Waits for a call that is still in progress. On an error, aborts and
  /// throws.
  void check(int result, std::string_view call);

  const NcclApi &nccl;
  std::vector<int> ordinals;
  /// Keeps the contexts alive for as long as the communicators.
  std::vector<std::unique_ptr<Gpu>> gpus;
  std::vector<struct OpaqueCommunicator *> communicators;
  int unreported = 0;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_NCCL_H
