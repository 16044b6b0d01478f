//===- CudaDriver.h - A function loaded onto GPUs -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_CUDADRIVER_H
#define PARTITA_LIB_RUNTIME_CUDA_CUDADRIVER_H

#include "Runtime/Channels/Channel.h"
#include "Runtime/Cuda/CudaPlatform.h"
#include "Runtime/Cuda/GpuRoutine.h"
#include "Runtime/Driver.h"

#include <set>

namespace partita::runtime::cuda {

class CudaDriver final : public Driver {
public:
  CudaDriver(CudaPlatform &platform, const Loading &loading);
  ~CudaDriver() override { drain(); }

  std::span<const Routine *const> getRoutines() const override {
    return stepRoutines;
  }
  std::unique_ptr<Capture> findCapture(const PartitaCall &call) const override;
  std::unique_ptr<Runner> createRunner(bool isForCaptures) override;

  /// Only for a device that the function uses.
  const Gpu &getGpu(uint32_t device) const { return *loaded[device].gpu; }
  KernelHandle getKernel(uint32_t device, uint32_t kernel,
                         uint32_t variant) const {
    return loaded[device].kernels[kernel][variant];
  }
  PeerCopies getPeerCopies(const Gpu &source, const Gpu &destination) const {
    return peers.at({source.ordinal, destination.ordinal});
  }

  /// Only for a step that has one.
  const GpuRoutine &getRoutine(uint32_t step) const {
    return static_cast<const GpuRoutine &>(*stepRoutines[step]);
  }
  Channels createChannels(bool isForCaptures) const;
  /// Whether a collective, with parts of that size, is to run as its fallback
  /// so that the call stays one graph.
  bool prefersCopies(const format::CollectiveT &collective,
                     int64_t bytes) const;
  bool usesNccl() const { return !ncclGroups.empty(); }
  /// Throws if a queued collective has failed.
  void pollNccl() const;

  void drain() const { platform.drain(); }

  const Api &api;
  Devices &devices;
  const Function &function;
  const PartitaProcessGroup &processGroup;
  Fallbacks &fallbacks;
  const Setting graphs{"PARTITA_CUDA_GRAPHS",
                       "steps ran in smaller CUDA graphs or in none",
                       fallbacks},
      blasLt{"PARTITA_CUBLASLT", "generated kernels ran in place of cuBLASLt",
             fallbacks},
      nccl{"PARTITA_NCCL", "collectives ran as copies in place of NCCL",
           fallbacks};

private:
  struct Device {
    const Gpu *gpu = nullptr;
    /// By name; null for those that are off or unknown.
    std::map<std::string, std::unique_ptr<GpuRoutine>> routines;
    /// Indexed by kernel, then by variant. Only those that the device launches.
    std::vector<std::vector<KernelHandle>> kernels;
  };

  Owned<ModuleHandle> loadModule(const Gpu &gpu,
                                 const format::BinaryT &binary) const;
  void loadKernel(const format::ProgramT &program, Device &device,
                  uint32_t index);
  /// Returns null if the routine is turned off or unknown.
  std::unique_ptr<GpuRoutine> createRoutine(const std::string &name,
                                            uint32_t device);
  void loadLibraryCall(const format::ProgramT &program, uint32_t step);
  void connect(const format::CopyT &copy);
  /// Returns null if the channel's collectives have to run as copies.
  NcclGroup *findNcclGroup(const format::ChannelT &channel);

  CudaPlatform &platform;
  /// By device.
  std::vector<Device> loaded;
  /// By GPU and binary.
  std::map<std::pair<int, uint32_t>, Owned<ModuleHandle>> modules;
  /// By step, or empty.
  std::vector<const Routine *> stepRoutines;
  /// By source and destination.
  std::map<std::pair<int, int>, PeerCopies> peers;
  /// Whether this is an engine's step, which one graph holds but for NCCL.
  bool isGraphableStep = false;
  /// By channel, for those that NCCL carries.
  std::map<uint32_t, NcclGroup *> ncclGroups;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_CUDADRIVER_H
