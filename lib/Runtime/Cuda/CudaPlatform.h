//===- CudaPlatform.h - The GPUs of a model -------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_CUDAPLATFORM_H
#define PARTITA_LIB_RUNTIME_CUDA_CUDAPLATFORM_H

#include "Runtime/Cuda/BlasLt.h"
#include "Runtime/Cuda/Nccl.h"
#include "Runtime/Cuda/PeerAccess.h"
#include "Runtime/Platform.h"

#include <map>

namespace partita::runtime::cuda {

/// Opens GPUs as they are needed, and keeps what executables share on them.
class CudaPlatform final : public Platform {
public:
  /// `binding` holds the GPU of each logical device, unless it is empty.
  CudaPlatform(const Api &api, std::vector<int32_t> binding)
      : api(api), binding(std::move(binding)) {}
  ~CudaPlatform() override { drain(); }

  Memory allocate(uint32_t device, int64_t bytes) override;
  Memory adopt(uint32_t device, Memory memory, int64_t bytes) override;
  Memory allocateStatuses(uint32_t device, int64_t bytes) override;
  void write(uint32_t device, char *destination, const void *source,
             int64_t bytes) override;
  void read(uint32_t device, void *destination, const char *source,
            int64_t bytes) override;
  void clear(uint32_t device, char *destination, int64_t bytes) override;
  void drain() const override;
  bool sharesHostMemory() const override { return false; }
  bool hasClock() const override { return !api.isSimulator(); }
  std::unique_ptr<Fence> createFence() override;
  std::unique_ptr<Driver> load(const Loading &loading) override;

  /// Throws if the device is bound to no GPU.
  int getOrdinal(uint32_t device) const;
  const Gpu &open(uint32_t device);

  /// These do their work once for all executables, and throw if it fails.
  PeerCopies connect(const Gpu &source, const Gpu &destination,
                     bool triesGraphs);
  const BlasLt &getBlasLt(const Gpu &gpu);
  NcclGroup &getNccl(const std::vector<int> &ordinals);

  const Api &api;

private:
  const std::vector<int32_t> binding;

  /// Guards what `drain` visits.
  mutable std::shared_mutex mutex;
  std::map<int, Gpu> gpus;
  std::map<std::vector<int>, std::shared_ptr<NcclGroup>> ncclGroups;

  std::mutex setupMutex;
  std::map<std::tuple<const Gpu *, const Gpu *, bool>, PeerCopies> peers;
  std::map<const Gpu *, BlasLt> blasLts;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_CUDAPLATFORM_H
