//===- ShortForms.h - Ops that stand for others ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_PLACE_IR_SHORTFORMS_H
#define PARTITA_LIB_DIALECT_PLACE_IR_SHORTFORMS_H

#include "partita/Dialect/Place/IR/Place.h"

#define GET_OP_CLASSES
#include "Dialect/Place/IR/ShortForms.h.inc"

namespace mlir::partita::place {

/// Replaces each `place.all_reduce` by the collective that it stands for.
void expandShortForms(Operation *root);

} // namespace mlir::partita::place

#endif // PARTITA_LIB_DIALECT_PLACE_IR_SHORTFORMS_H
