//===- SlotOps.h - Ops whose state rests in slots -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_SLOTOPS_H
#define PARTITA_DIALECT_PARTITA_IR_SLOTOPS_H

#include "partita/Dialect/Partita/IR/Partita.h"

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/SlotOps.h.inc"

namespace mlir::partita {

void addSlotOps(Dialect &dialect);

/// Checks that the operands of a recurrence agree. `rate` may be null.
LogicalResult verifyRecurrence(Operation *op, Value query, Value key,
                               Value value, Value decay, Value rate);

} // namespace mlir::partita

#endif // PARTITA_DIALECT_PARTITA_IR_SLOTOPS_H
