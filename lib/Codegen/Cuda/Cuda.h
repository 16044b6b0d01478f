//===- Cuda.h - The CUDA back end -------------------------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_CODEGEN_CUDA_CUDA_H
#define PARTITA_CODEGEN_CUDA_CUDA_H

#include "mlir/IR/DialectRegistry.h"
#include "mlir/IR/Types.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::partita {

/// Adds the passes that replace each `kernel.func` of a module by an entry and
/// its binaries. `chip` is sm_80, sm_86, sm_87, sm_89, sm_90, sm_90a or a later
/// one.
void buildCudaCodegenPipeline(OpPassManager &pm, StringRef chip);

/// Whether the back end takes such a `kernel.attention`.
bool isFusedAttentionSupported(Type element, int64_t headSize,
                               int64_t valueSize);

/// Registers the dialects that the pipeline passes through.
void registerCudaDialects(DialectRegistry &registry);

/// Registers the pipeline and each of its passes.
void registerCudaCodegenPasses();

} // namespace mlir::partita

#endif // PARTITA_CODEGEN_CUDA_CUDA_H
