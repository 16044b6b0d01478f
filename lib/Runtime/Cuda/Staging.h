//===- Staging.h - Makes callers' tensors fit for kernels -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_STAGING_H
#define PARTITA_LIB_RUNTIME_CUDA_STAGING_H

#include "Runtime/Cuda/CudaDriver.h"

namespace partita::runtime::cuda {

/// Kernels need their buffers on the GPU and 16-byte aligned. A caller's tensor
/// that is not is replaced, for one phase, by a copy that is.
class Staging {
public:
  explicit Staging(CudaDriver &driver);

  /// Places the copies of the call's main phase at the ends of the arenas.
  void layOut(const PartitaCall &call, const Plan &plan,
              std::span<int64_t> arenaBytes, CallReport &report);

  /// Redirects the invocation's blocks to copies where needed. On the
  /// simulator, also makes the tensors used in place memory of their GPUs.
  void begin(const Invocation &invocation);

  /// Queue the copies on the first of each device's `lanes`.
  void copyIn(CurrentGpu &current, std::span<const Stream> lanes) const;
  void copyOut(CurrentGpu &current, std::span<const Stream> lanes) const;

  bool readsIn() const;
  bool writesBack() const;

  /// Whether the queued work uses host memory that the caller owns.
  bool borrowsHostMemory() const;

  /// Undoes `begin`.
  void end();

private:
  struct Slot {
    uint32_t block;
    int64_t arenaOffset;
  };
  struct Staged {
    const Function::External *external;
    char *original, *copy;
    int64_t bytes;
    bool isOnHost;
  };
  struct Adoption {
    int ordinal;
    const void *data;
    int64_t bytes;
  };

  bool needsCopy(const PartitaCall &call, const Plan &plan,
                 uint32_t block) const;
  void adopt(const Invocation &invocation);
  void redirect(const Invocation &invocation, uint32_t block, char *copy);

  CudaDriver &driver;
  const Function &function;
  std::vector<Slot> slots;
  /// The copies of a recipe, which are not worth room in the arenas.
  std::vector<Memory> temporaries;
  std::vector<Staged> staged;
  std::vector<Adoption> adoptions;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_STAGING_H
