//===- Api.h - The CUDA driver API, loaded at run time --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_API_H
#define PARTITA_LIB_RUNTIME_CUDA_API_H

// Declared here so that Partita builds without a CUDA toolkit. Device addresses
// are `char *`, which the ABI passes as it does CUdeviceptr.

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

namespace partita::runtime::cuda {

using Context = struct OpaqueContext *;
using StreamHandle = struct OpaqueStream *;
using EventHandle = struct OpaqueEvent *;
using ModuleHandle = struct OpaqueModule *;
using KernelHandle = struct OpaqueKernel *;

/// The values of CUresult that we tell apart.
enum class Result : int {
  Success = 0,
  OutOfMemory = 2,
  NoDevice = 100,
  InvalidImage = 200,
  NoBinaryForGpu = 209,
  PeerAccessUnsupported = 217,
  UnsupportedPtxVersion = 222,
  InvalidSource = 300,
  NotReady = 600,
  PeerAccessAlreadyEnabled = 704,
  TooManyPeers = 711,
};

/// Whether work on the GPU has gone wrong, which ends its context.
inline bool isFault(Result result) {
  auto code = static_cast<int>(result);
  return code == 226 || code == 700 || code == 702 || code == 710 ||
         (code >= 714 && code <= 719) || code == 721 || code == 810 ||
         code == 911;
}

inline constexpr unsigned streamNonBlocking = 1;
inline constexpr int captureModeRelaxed = 2;
inline constexpr unsigned eventDisableTiming = 2;
inline constexpr unsigned hostAllocPortable = 1;
inline constexpr unsigned hostAllocDeviceMap = 2;
inline constexpr int attributeComputeMajor = 75;
inline constexpr int attributeComputeMinor = 76;
inline constexpr int attributeMaxDynamicSharedBytes = 8;

/// CUDA_KERNEL_NODE_PARAMS_v2, which also has all that a plain launch needs.
struct KernelLaunch {
  KernelHandle kernel = nullptr;
  std::array<unsigned, 3> grid = {1, 1, 1}, block = {1, 1, 1};
  unsigned sharedBytes = 0;
  void **arguments = nullptr, **extra = nullptr;
  void *libraryKernel = nullptr;
  Context context = nullptr;
};

/// The driver of a target. It stays loaded for the life of the process.
class Api {
public:
  /// One function of the driver. Calling it throws unless it succeeds.
  template <typename... Parameters>
  class Entry {
  public:
    Entry(const Api *api, const char *name)
        : api(api), name(name),
          function(
              reinterpret_cast<Result (*)(Parameters...)>(api->require(name))) {
    }

    void operator()(Parameters... arguments) const {
      check(function(arguments...));
    }

    [[nodiscard]] Result attempt(Parameters... arguments) const {
      return function(arguments...);
    }

    /// For destructors and failure paths, which cannot report another error.
    void cleanUp(Parameters... arguments) const { function(arguments...); }

    void check(Result result) const {
      if (result != Result::Success)
        api->failCall(name, result);
    }

  private:
    const Api *api;
    const char *name;
    Result (*function)(Parameters...);
  };

  /// Returns the initialised driver for "cuda" or "sim".
  static const Api &get(std::string_view target);

  bool isSimulator() const { return simAdopt; }

private:
  Api(void *library, bool isSimTarget);

  void *require(const char *name) const;
  [[noreturn]] void failCall(std::string_view name, Result result) const;

  void *library;
  size_t (*simLastFault)(char *, size_t);

public:
  /// Null unless this is the simulator.
  int (*simAdopt)(int, const void *, size_t);
  int (*simRelease)(int, const void *, size_t);
  bool (*simIsAllocated)(const void *);
  /// Whether ordinary memory passes for a GPU's, as on the target "sim".
  bool adoptsHostMemory;

  Entry<unsigned> init{this, "cuInit"};
  Entry<Result, const char **> getErrorName{this, "cuGetErrorName"};
  Entry<int *> driverGetVersion{this, "cuDriverGetVersion"};

  Entry<int *> deviceGetCount{this, "cuDeviceGetCount"};
  Entry<int *, int> deviceGet{this, "cuDeviceGet"};
  Entry<char *, int, int> deviceGetName{this, "cuDeviceGetName"};
  Entry<int *, int, int> deviceGetAttribute{this, "cuDeviceGetAttribute"};
  Entry<size_t *, int> deviceTotalMem{this, "cuDeviceTotalMem_v2"};
  Entry<int *, int, int> deviceCanAccessPeer{this, "cuDeviceCanAccessPeer"};

  Entry<Context *, int> primaryCtxRetain{this, "cuDevicePrimaryCtxRetain"};
  Entry<int> primaryCtxRelease{this, "cuDevicePrimaryCtxRelease_v2"};
  Entry<Context> ctxPushCurrent{this, "cuCtxPushCurrent_v2"};
  Entry<Context *> ctxPopCurrent{this, "cuCtxPopCurrent_v2"};
  Entry<Context> ctxSetCurrent{this, "cuCtxSetCurrent"};
  Entry<> ctxSynchronize{this, "cuCtxSynchronize"};
  Entry<Context, unsigned> ctxEnablePeerAccess{this, "cuCtxEnablePeerAccess"};

  Entry<ModuleHandle *, const void *> moduleLoadData{this, "cuModuleLoadData"};
  Entry<ModuleHandle> moduleUnload{this, "cuModuleUnload"};
  Entry<KernelHandle *, ModuleHandle, const char *> moduleGetFunction{
      this, "cuModuleGetFunction"};
  Entry<KernelHandle, int, int> funcSetAttribute{this, "cuFuncSetAttribute"};
  Entry<KernelHandle, unsigned, unsigned, unsigned, unsigned, unsigned,
        unsigned, unsigned, StreamHandle, void **, void **>
      launchKernel{this, "cuLaunchKernel"};

  Entry<char **, size_t> memAlloc{this, "cuMemAlloc_v2"};
  Entry<char *> memFree{this, "cuMemFree_v2"};
  Entry<char **, size_t, unsigned> memHostAlloc{this, "cuMemHostAlloc"};
  Entry<char *> memFreeHost{this, "cuMemFreeHost"};
  Entry<unsigned, int *, void **, const char *> pointerGetAttributes{
      this, "cuPointerGetAttributes"};
  Entry<char *, unsigned char, size_t, StreamHandle> memsetD8Async{
      this, "cuMemsetD8Async"};

  using CopyEntry = Entry<void *, const void *, size_t, StreamHandle>;
  CopyEntry memcpyHtoDAsync{this, "cuMemcpyHtoDAsync_v2"};
  CopyEntry memcpyDtoHAsync{this, "cuMemcpyDtoHAsync_v2"};
  CopyEntry memcpyDtoDAsync{this, "cuMemcpyDtoDAsync_v2"};
  Entry<char *, Context, const char *, Context, size_t, StreamHandle>
      memcpyPeerAsync{this, "cuMemcpyPeerAsync"};

  Entry<StreamHandle *, unsigned> streamCreate{this, "cuStreamCreate"};
  Entry<StreamHandle> streamDestroy{this, "cuStreamDestroy_v2"};
  Entry<StreamHandle> streamQuery{this, "cuStreamQuery"};
  Entry<StreamHandle, int *> streamIsCapturing{this, "cuStreamIsCapturing"};
  Entry<int *> exchangeCaptureMode{this, "cuThreadExchangeStreamCaptureMode"};
  Entry<StreamHandle> streamSynchronize{this, "cuStreamSynchronize"};
  Entry<StreamHandle, EventHandle, unsigned> streamWaitEvent{
      this, "cuStreamWaitEvent"};

  Entry<EventHandle *, unsigned> eventCreate{this, "cuEventCreate"};
  Entry<EventHandle> eventDestroy{this, "cuEventDestroy_v2"};
  Entry<EventHandle, StreamHandle> eventRecord{this, "cuEventRecord"};
  Entry<EventHandle> eventQuery{this, "cuEventQuery"};
  Entry<EventHandle> eventSynchronize{this, "cuEventSynchronize"};
  Entry<float *, EventHandle, EventHandle> eventElapsedTime{
      this, "cuEventElapsedTime"};
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_API_H
