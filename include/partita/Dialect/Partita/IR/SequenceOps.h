//===- SequenceOps.h - Ops in which tokens meet ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_SEQUENCEOPS_H
#define PARTITA_DIALECT_PARTITA_IR_SEQUENCEOPS_H

#include "partita/Dialect/Partita/IR/Partita.h"

namespace mlir::partita {

class StepBuilder;

void addSequenceOps(Dialect &dialect);

} // namespace mlir::partita

#include "partita/Dialect/Partita/IR/SequenceInterfaces.h.inc"

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/SequenceOps.h.inc"

#endif // PARTITA_DIALECT_PARTITA_IR_SEQUENCEOPS_H
