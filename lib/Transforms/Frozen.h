//===- Frozen.h - Values that frozen weights decide -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_TRANSFORMS_FROZEN_H
#define PARTITA_LIB_TRANSFORMS_FROZEN_H

#include "Dialect/Schedule/IR/Schedule.h"
#include "partita/Dialect/Partita/IR/Partita.h"
#include "partita/Dialect/Place/IR/Place.h"

namespace mlir::partita {

/// Whether `value` is a resident weight that nothing changes, or is prepared
/// from such, or is a view or a copy of one.
inline bool isFrozen(Value value) {
  auto isStatic = [&] {
    return cast<ShapedType>(value.getType()).hasStaticShape();
  };
  while (isStatic() &&
         isa_and_present<ReshapeOp, TransposeOp, CastOp, place::TransferOp>(
             value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return isStatic() &&
         isa_and_present<WeightOp, schedule::FrozenOp>(value.getDefiningOp()) &&
         !value.getDefiningOp()->hasAttr(kMutableAttrName) &&
         !place::getPlacement(value.getType()).getOffloaded();
}

} // namespace mlir::partita

#endif // PARTITA_LIB_TRANSFORMS_FROZEN_H
