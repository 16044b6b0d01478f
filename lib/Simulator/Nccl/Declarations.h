//===- Declarations.h - NCCL's types ----------------------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_SIMULATOR_NCCL_DECLARATIONS_H
#define PARTITA_SIMULATOR_NCCL_DECLARATIONS_H

// With NCCL's own header, the compiler checks every signature against it.
#ifdef PARTITA_SIM_HAS_NCCL_HEADER
#include <nccl.h>
#else

enum ncclResult_t : unsigned { // NOLINT(readability-identifier-naming)
  ncclSuccess,
  ncclUnhandledCudaError,
  ncclSystemError,
  ncclInternalError,
  ncclInvalidArgument,
  ncclInvalidUsage,
  ncclRemoteError,
  ncclInProgress,
};
using ncclDataType_t = unsigned;
using ncclRedOp_t = unsigned;
using ncclComm_t = void *;
using cudaStream_t = void *;
using ncclUniqueId = struct {
  char internal[128];
};

#endif

#endif // PARTITA_SIMULATOR_NCCL_DECLARATIONS_H
