//===- LibraryCalls.h - Issues a runner's library calls -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_LIBRARYCALLS_H
#define PARTITA_LIB_RUNTIME_CUDA_LIBRARYCALLS_H

#include "Runtime/Cuda/CudaDriver.h"
#include "Runtime/Cuda/Graph.h"

namespace partita::runtime::cuda {

/// Has routines do the steps that a runner's plan leaves to them.
class LibraryCalls {
public:
  explicit LibraryCalls(const CudaDriver &driver) : driver(driver) {}

  /// Whether a library takes the step.
  bool accepts(const Invocation &invocation, CurrentGpu &current,
               uint32_t index);

  /// Returns false if the step's own kernel has to run instead.
  bool issue(const Invocation &invocation, CurrentGpu &current, uint32_t index,
             const Stream &stream);

  /// Returns what `issue` would queue. Throws if the library refuses.
  Owned<GraphHandle> capture(const Invocation &invocation, CurrentGpu &current,
                             uint32_t index);

private:
  struct Prepared {
    /// Those of the last call.
    std::optional<std::vector<RoutineArguments::Argument>> arguments;
    /// Null if the library has refused.
    std::unique_ptr<GpuRoutine::Work> work;
  };

  /// Returns null unless a library takes the step.
  Prepared *prepare(const Invocation &invocation, CurrentGpu &current,
                    uint32_t index);
  /// The result lasts until the next call.
  std::span<char *const> locate(const Invocation &invocation, uint32_t index);

  const CudaDriver &driver;
  /// By routine and fallback kernel, so that a model's layers share one.
  std::map<std::pair<const GpuRoutine *, uint32_t>, Prepared> prepared;
  /// They only ever capture, so that a failed capture spoils no lane.
  std::map<const Gpu *, Stream> captureStreams;
  std::vector<char *> addresses;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_LIBRARYCALLS_H
