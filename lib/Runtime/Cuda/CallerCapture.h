//===- CallerCapture.h - A call that the caller is capturing --------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_CALLERCAPTURE_H
#define PARTITA_LIB_RUNTIME_CUDA_CALLERCAPTURE_H

#include "Runtime/Cuda/CudaDriver.h"

namespace partita::runtime::cuda {

/// Returns null unless one of the call's streams is being captured.
std::unique_ptr<Capture> findCallerCapture(const CudaDriver &driver,
                                           const PartitaCall &call);

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_CALLERCAPTURE_H
