//===- Passes.h - Passes on the partita dialect ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_TRANSFORMS_PASSES_H
#define PARTITA_DIALECT_PARTITA_TRANSFORMS_PASSES_H

#include "partita/Dialect/Partita/IR/Partita.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::partita {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "partita/Dialect/Partita/Transforms/Passes.h.inc"

std::unique_ptr<Pass> createDecomposePass(TargetKernels target);

} // namespace mlir::partita

#endif // PARTITA_DIALECT_PARTITA_TRANSFORMS_PASSES_H
