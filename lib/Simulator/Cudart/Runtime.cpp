//===- Runtime.cpp - The runtime API: the driver and errors ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Cudart/Runtime.h"

#include <cstdio>
#include <dlfcn.h>
#include <utility>

namespace partita::sim::cudart {

static thread_local Status lastError = Status::Success;

static void *openSimulator() {
  // Local, or its NCCL and cuBLASLt would take PyTorch's calls of those.
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library || !dlsym(library, "partitaSimIssue"))
    fail(Status::NoDevice, "libcuda.so.1 is not the simulator: keep the "
                           "LD_LIBRARY_PATH that ./dev on-sim sets");
  auto *initialize =
      reinterpret_cast<Status (*)(unsigned)>(dlsym(library, "cuInit"));
  if (Status status = initialize(0); status != Status::Success)
    throw Fault{status};
  return library;
}

void *findInDriver(const char *name) {
  static void *library = openSimulator();
  void *function = dlsym(library, name);
  if (!function)
    fail(Status::NotSupported, "the simulator lacks ", name);
  return function;
}

Status report(const Fault &fault) {
  if (!fault.message.empty())
    std::fprintf(stderr, "partita-sim: %s\n", fault.message.c_str());
  if (fault.status != Status::NotReady)
    lastError = fault.status;
  return fault.status;
}

static Status refuseKernel() {
  return report({Status::NotSupported,
                 "a kernel that was compiled into a library cannot run: only "
                 "ATen's operators on dense tensors are computed on the CPU"});
}

static Status refuseDriverCall() {
  return report(
      {Status::NotSupported,
       "this needs a part of the driver API that the simulator lacks"});
}

extern "C" {

Status cudaGetLastError() { return std::exchange(lastError, Status::Success); }

Status cudaPeekAtLastError() { return lastError; }

Status cudaDriverGetVersion(int *version) {
  return forward("cuDriverGetVersion", version);
}

Status cudaRuntimeGetVersion(int *version) {
  return cudaDriverGetVersion(version);
}

/// PyTorch looks up all that it may ever call, and insists on finding it. So
/// what the simulator lacks fails when it is called.
Status cudaGetDriverEntryPointByVersion(const char *name, void **function,
                                        unsigned version, uint64_t flags,
                                        int *isMissing) {
  return enter([&] {
    drive("cuGetProcAddress_v2", name, function, int(version), flags,
          isMissing);
    if (!*function)
      *function = reinterpret_cast<void *>(refuseDriverCall);
    if (isMissing)
      *isMissing = 0;
  });
}

// Every way to launch a kernel fails, whatever its arguments.

Status cudaLaunchKernel() { return refuseKernel(); }
Status cudaLaunchKernelExC() { return refuseKernel(); }
Status cudaLaunchCooperativeKernel() { return refuseKernel(); }
Status cudaFuncGetAttributes() { return refuseKernel(); }
Status cudaFuncSetAttribute() { return refuseKernel(); }

// nvcc turns <<<...>>> into these. It skips the launch, and leaves no error, if
// one of the first three fails.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)

Status __cudaPushCallConfiguration() { return Status::Success; }
Status __cudaPopCallConfiguration() { return Status::Success; }
Status __cudaGetKernel() { return Status::Success; }
Status __cudaLaunchKernel() { return refuseKernel(); }

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

} // extern "C"

} // namespace partita::sim::cudart
