//===- Cuda.h - The CUDA back end -------------------------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_CODEGEN_CUDA_CUDA_H
#define PARTITA_CODEGEN_CUDA_CUDA_H

#include "Codegen/Backend.h"

namespace mlir::partita {

/// `chip` is sm_80, sm_86, sm_87, sm_89, sm_90, sm_90a or a later one.
std::unique_ptr<Backend> createCudaBackend(StringRef chip);

/// Registers the dialects that the pipeline passes through.
void registerCudaDialects(DialectRegistry &registry);

/// Registers the pipeline and each of its passes.
void registerCudaCodegenPasses();

} // namespace mlir::partita

#endif // PARTITA_CODEGEN_CUDA_CUDA_H
