//===- Scratch.h - State that a failed call may leave changed -------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_PARTITA_IR_SCRATCH_H
#define PARTITA_LIB_DIALECT_PARTITA_IR_SCRATCH_H

#include "mlir/IR/Operation.h"

namespace mlir::partita {

/// On a function: its caller has no use for what a failed call has written, so
/// writes need not wait for checks. Dropping it only costs time.
constexpr StringLiteral kScratchAttrName = "partita.scratch_state";

/// Whether `op` is such a function, or lies in one.
inline bool hasScratchState(Operation *op) {
  return op &&
         (op->hasAttr(kScratchAttrName) || hasScratchState(op->getParentOp()));
}

} // namespace mlir::partita

#endif // PARTITA_LIB_DIALECT_PARTITA_IR_SCRATCH_H
