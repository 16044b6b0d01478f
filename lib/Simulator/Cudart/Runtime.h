//===- Runtime.h - The CUDA runtime, over the driver ------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A library to preload into PyTorch, where it takes the calls that would go to
// libcudart.so.13 and makes them of the simulator's driver API.
//
// cudaError_t and CUresult agree on every value of Status, and the two APIs
// share their handles, so most calls only need a context to be made current.
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_SIMULATOR_CUDART_RUNTIME_H
#define PARTITA_SIMULATOR_CUDART_RUNTIME_H

#include "Simulator/Support/Fault.h"

namespace partita::sim::cudart {

/// A context, stream, event or graph.
using Handle = uintptr_t;

/// Loads and initialises the simulator, which a process that never uses CUDA
/// is spared.
void *findInDriver(const char *name);

/// Calls the driver, and throws a Fault if that fails. The arguments must have
/// exactly the types of the parameters.
template <typename... Arguments>
void drive(const char *name, Arguments... arguments) {
  auto *function =
      reinterpret_cast<Status (*)(Arguments...)>(findInDriver(name));
  if (Status status = function(arguments...); status != Status::Success)
    throw Fault{status};
}

/// Explains a fault, and keeps it for cudaGetLastError.
Status report(const Fault &fault);

/// Runs the body of a runtime call, and turns a Fault into its result.
template <typename Body>
Status enter(Body body) {
  try {
    body();
    return Status::Success;
  } catch (const Fault &fault) {
    return report(fault);
  }
}

/// Returns a device's primary context, which stays open from then on.
Handle openDevice(int device);

/// The device of this thread's context; the first if it has none.
int getCurrentDevice();

/// Makes sure that this thread has a context, as the runtime does for any call
/// that needs one.
void bindContext();

/// A runtime call that is one driver call.
template <typename... Arguments>
Status forward(const char *name, Arguments... arguments) {
  return enter([&] { drive(name, arguments...); });
}

/// The same, for one that needs a context.
template <typename... Arguments>
Status forwardInContext(const char *name, Arguments... arguments) {
  return enter([&] {
    bindContext();
    drive(name, arguments...);
  });
}

} // namespace partita::sim::cudart

#endif // PARTITA_SIMULATOR_CUDART_RUNTIME_H
