//===- Transfers.h - Issues the copies of a call --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_TRANSFERS_H
#define PARTITA_LIB_RUNTIME_CUDA_TRANSFERS_H

#include "Runtime/Cuda/PinnedRoute.h"
#include "Runtime/Cuda/StepWork.h"

#include <list>

namespace partita::runtime::cuda {

/// Sends each of a runner's copies directly or through pinned host memory.
class Transfers {
public:
  Transfers(const StepWork &work, bool isForCaptures);

  /// Takes the pinned memory for a phase, before that does any work.
  void reserve(const Invocation &invocation, CurrentGpu &current);

  void issue(const Invocation &invocation, CurrentGpu &current, uint32_t index,
             const Stream &stream);

  /// What the phase must wait for, if it is not to read the caller's host
  /// memory after it has returned.
  std::span<const Event *const> getHostReads() const { return hostReads; }

private:
  using BridgeRoutes =
      std::map<std::pair<const Gpu *, const Gpu *>, BridgeRoute>;

  /// Returns why a copy between two GPUs cannot go directly, or null.
  const char *findObstacle(const Invocation &invocation, uint32_t index) const;
  const Gpu &getGpu(uint32_t buffer) const {
    return driver.getGpu(function.buffers[buffer].device);
  }

  const StepWork &work;
  const CudaDriver &driver;
  const Function &function;
  /// The copies that may go through the host.
  std::vector<uint32_t> routedSteps;
  std::map<const Gpu *, HostRoute> hostRoutes;
  BridgeRoutes bridgeRoutes;
  /// Those of earlier captured calls, which the caller's graphs still use.
  std::list<BridgeRoutes> capturedRoutes;
  std::vector<const Event *> hostReads;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_TRANSFERS_H
