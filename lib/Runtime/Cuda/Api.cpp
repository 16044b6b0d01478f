//===- Api.cpp - The CUDA driver API, loaded at run time ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/Api.h"

#include "Runtime/Installation.h"
#include "Simulator/Extensions.h"

namespace partita::runtime::cuda {

template <typename Function>
static Function *find(void *library, const char *name) {
  return reinterpret_cast<Function *>(dlsym(library, name));
}

Api::Api(void *library, bool isSimTarget)
    : library(library), simLastFault(find<decltype(partitaSimLastFault)>(
                            library, "partitaSimLastFault")),
      simAdopt(find<decltype(partitaSimAdopt)>(library, "partitaSimAdopt")),
      simRelease(
          find<decltype(partitaSimRelease)>(library, "partitaSimRelease")),
      simIsAllocated(find<decltype(partitaSimIsAllocated)>(
          library, "partitaSimIsAllocated")),
      adoptsHostMemory(isSimTarget) {}

static void *openCuda() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    fail(PartitaErrorUnavailable, "no CUDA driver (", dlerror(),
         "); install NVIDIA's driver, or use the target host or sim");
  return library;
}

const Api &Api::get(std::string_view target) {
  const Api *api = nullptr;
  if (target == "sim") {
    static const Api simulator(openSimulator(), /*isSimTarget=*/true);
    api = &simulator;
  } else if (target == "cuda") {
    static const Api driver(openCuda(), /*isSimTarget=*/false);
    api = &driver;
  } else {
    failArgument("the target '", target, "' has no GPUs; use cuda or sim");
  }

  Result result = api->init.attempt(0);
  if (result == Result::NoDevice)
    fail(PartitaErrorUnavailable,
         "the CUDA driver finds no GPU; check CUDA_VISIBLE_DEVICES, or use the "
         "target host or sim");
  api->init.check(result);
  return *api;
}

void *Api::require(const char *name) const {
  void *function = dlsym(library, name);
  if (!function)
    fail(PartitaErrorUnavailable, "the CUDA driver lacks ", name,
         "; update it");
  return function;
}

void Api::failCall(std::string_view name, Result result) const {
  const char *errorName = nullptr;
  if (getErrorName.attempt(result, &errorName) != Result::Success)
    errorName = "an unknown error";
  std::string message = concat(name.substr(0, name.find('_')), " failed with ",
                               errorName, " (", static_cast<int>(result), ")");
  if (result == Result::UnsupportedPtxVersion)
    message += "; update the driver, or compile where ptxas is installed";
  if (size_t length = simLastFault ? simLastFault(nullptr, 0) : 0) {
    std::string fault(length, '\0');
    simLastFault(fault.data(), length + 1);
    message += concat("; the simulator's last fault: ", fault.c_str());
  }
  fail(result == Result::OutOfMemory ? PartitaErrorOutOfMemory
                                     : PartitaErrorDevice,
       message);
}

} // namespace partita::runtime::cuda
