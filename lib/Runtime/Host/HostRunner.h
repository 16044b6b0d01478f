//===- HostRunner.h - Replays steps on the thread pool --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_HOST_HOSTRUNNER_H
#define PARTITA_LIB_RUNTIME_HOST_HOSTRUNNER_H

#include "Runtime/Channels/Channel.h"
#include "Runtime/Driver.h"
#include "Runtime/Host/KernelLibrary.h"

namespace partita::runtime {

/// Indexed by kernel, then by variant.
using HostKernels = std::vector<std::vector<HostKernel>>;

std::unique_ptr<Runner> createHostRunner(const Function &function,
                                         const HostKernels &kernels,
                                         Channels channels,
                                         unsigned threadsPerDevice);

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_HOST_HOSTRUNNER_H
