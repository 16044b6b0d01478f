//===- Passes.h - Rewrites of tensor programs for a target ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_TRANSFORMS_PASSES_H
#define PARTITA_LIB_TRANSFORMS_PASSES_H

#include "Dialect/Schedule/IR/Schedule.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::partita {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Transforms/Passes.h.inc"

} // namespace mlir::partita

#endif // PARTITA_LIB_TRANSFORMS_PASSES_H
