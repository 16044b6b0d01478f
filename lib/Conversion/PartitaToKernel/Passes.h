//===- Passes.h - Passes that make kernels --------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_PARTITATOKERNEL_PASSES_H
#define PARTITA_LIB_CONVERSION_PARTITATOKERNEL_PASSES_H

#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Schedule/IR/Schedule.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::partita {

/// Tells the ops that have kernels of their own how to build them.
void registerKernelModels(DialectRegistry &registry);

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Conversion/PartitaToKernel/Passes.h.inc"

} // namespace mlir::partita

#endif // PARTITA_LIB_CONVERSION_PARTITATOKERNEL_PASSES_H
