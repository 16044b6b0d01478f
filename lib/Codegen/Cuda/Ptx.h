//===- Ptx.h - Compiles a module to PTX -------------------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_CODEGEN_CUDA_PTX_H
#define PARTITA_CODEGEN_CUDA_PTX_H

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

#include <string>

namespace mlir::partita::cuda {

/// Whether `chip` came after sm_90. It gets sm_80's PTX, assembled for itself.
bool isLaterChip(StringRef chip);

/// Emits an error at `loc`, with the choices, unless `chip` is supported.
LogicalResult verifyChip(StringRef chip, Location loc);

/// Optimises a module of the LLVM and NVVM dialects, and returns its PTX in the
/// oldest version that `chip` has. May run on several threads at once.
FailureOr<std::string> compileToPtx(gpu::GPUModuleOp module, StringRef chip);

} // namespace mlir::partita::cuda

#endif // PARTITA_CODEGEN_CUDA_PTX_H
