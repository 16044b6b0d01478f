//===- Parts.h - A tensor on a mesh, device by device ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_PLACE_TRANSFORMS_PARTS_H
#define PARTITA_LIB_DIALECT_PLACE_TRANSFORMS_PARTS_H

#include "mlir/IR/Builders.h"
#include "partita/Dialect/Partita/IR/Partita.h"

namespace mlir::partita::place {

/// A tensor on a mesh, as one tensor on each of its devices.
struct Parts {
  OnAttr placement;
  SmallVector<Value> values;
};

/// The type of the part of `whole` that the device of that rank holds.
RankedTensorType getLocalType(Type whole, size_t rank);

/// Builds the copies, slices and collectives that give a tensor another
/// placement, which is neither partial nor offloaded.
Parts moveParts(OpBuilder &builder, Location loc, Parts source,
                OnAttr destination);

} // namespace mlir::partita::place

#endif // PARTITA_LIB_DIALECT_PLACE_TRANSFORMS_PARTS_H
