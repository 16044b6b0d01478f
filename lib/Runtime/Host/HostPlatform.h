//===- HostPlatform.h - Runs programs on the CPU --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_HOST_HOSTPLATFORM_H
#define PARTITA_LIB_RUNTIME_HOST_HOSTPLATFORM_H

#include "Runtime/Platform.h"

namespace partita::runtime {

/// `threadsPerDevice` is 0 to let one device use the whole pool.
std::unique_ptr<Platform> createHostPlatform(unsigned threadsPerDevice);

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_HOST_HOSTPLATFORM_H
