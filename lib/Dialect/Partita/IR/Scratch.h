//===- Scratch.h - What a function's caller does without ------------------===//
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

/// On a function: its caller vouches for its inputs, so no kernel fails a call.
/// A bad index or divisor gives any value, and touches no other memory.
constexpr StringLiteral kUncheckedAttrName = "partita.unchecked";

inline bool isUnchecked(Operation *func) {
  return func->hasAttr(kUncheckedAttrName);
}

/// On a function: several calls may run at once, on different parts of its
/// globals. It does not compile if it would have to copy one.
constexpr StringLiteral kInPlaceAttrName = "partita.in_place";

} // namespace mlir::partita

#endif // PARTITA_LIB_DIALECT_PARTITA_IR_SCRATCH_H
