//===- GpuRoutine.h - A routine that queues work on a GPU -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_GPUROUTINE_H
#define PARTITA_LIB_RUNTIME_CUDA_GPUROUTINE_H

#include "Runtime/Cuda/Gpu.h"
#include "Runtime/Cuda/Settings.h"
#include "Runtime/Routine.h"

#include <span>

namespace partita::runtime::cuda {

/// All that the runtime needs of a library: guards, scratch space, graphs and
/// fallbacks are the same for all. `CudaDriver::createRoutine` lists them.
class GpuRoutine : public Routine {
public:
  /// A call that the library has accepted, for buffers anywhere.
  class Work {
  public:
    virtual ~Work() = default;
    /// If this throws, the inputs are as they were, so the fallback can run.
    virtual void issue(std::span<char *const> buffers, StreamHandle stream) = 0;
  };

  explicit GpuRoutine(const Setting &setting) : setting(setting) {}

  /// Takes arguments that suit it, with its GPU current. Throws if the library
  /// refuses, and returns null if it has noted a fallback itself. It may wait
  /// for the GPU unless the call `isCaptured`.
  virtual std::unique_ptr<Work> prepare(const RoutineArguments &arguments,
                                        bool isCaptured) const = 0;

  std::string describeFallback(std::string_view reason) const final {
    return setting.describe(reason);
  }

  const Setting &setting;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_GPUROUTINE_H
