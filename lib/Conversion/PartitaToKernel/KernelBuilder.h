//===- KernelBuilder.h - Builds the kernel of a root ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_PARTITATOKERNEL_KERNELBUILDER_H
#define PARTITA_LIB_CONVERSION_PARTITATOKERNEL_KERNELBUILDER_H

#include "Conversion/PartitaToKernel/FusionPlan.h"
#include "Dialect/Schedule/IR/Schedule.h"

namespace mlir::partita {

/// Adds a kernel that computes `root` to `symbols`, and a dispatch of it before
/// `root`. The function's own ops are left as they are.
schedule::DispatchOp buildKernel(Operation *root, const FusionPlan &plan,
                                 SymbolTable &symbols);

} // namespace mlir::partita

#endif // PARTITA_LIB_CONVERSION_PARTITATOKERNEL_KERNELBUILDER_H
