//===- Place.h - The place dialect ----------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PLACE_IR_PLACE_H
#define PARTITA_DIALECT_PLACE_IR_PLACE_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "partita/Dialect/Place/IR/PlaceDialect.h.inc"
#include "partita/Dialect/Place/IR/PlaceEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "partita/Dialect/Place/IR/PlaceAttrs.h.inc"

namespace mlir::partita::place {

/// On a weight, a global, an argument or a result that lands on a mesh: the
/// dimension along which it rests split, -1 for replicas, or "auto".
constexpr StringLiteral kSplitAttrName = "place.split";
/// Beside that: an earlier program chose the split, rather than the user.
constexpr StringLiteral kHeldAttrName = "place.held";
/// On one device's part of any of those: [dimension, index, count].
constexpr StringLiteral kShardAttrName = "place.shard";
/// On an argument or a result: which of the caller's it is, or is a part of.
constexpr StringLiteral kPositionAttrName = "place.position";

/// The `place.shard` of the part that `rank` holds; null if that is the whole.
/// At most one axis may split the tensor.
DenseI64ArrayAttr getShard(OnAttr placement, size_t rank);

/// Whether `op` is a collective among processes.
bool spansProcesses(Operation *op);

/// The attributes in a tensor's encoding, which is absent, one, or a list.
SmallVector<Attribute, 2> getEncodingParts(RankedTensorType type);

/// Null if `type` is not a placed tensor.
OnAttr getPlacement(Type type);

/// A null `placement` removes the type's own.
RankedTensorType withPlacement(Type type, OnAttr placement);

/// Checks that every tensor in the body of `func` has a placement.
LogicalResult verifyPlaced(Operation *func);

/// Checks that the placed tensors of `op` are all in the memory of one mesh.
LogicalResult verifySameMesh(Operation *op);

} // namespace mlir::partita::place

#define GET_OP_CLASSES
#include "partita/Dialect/Place/IR/PlaceOps.h.inc"

#endif // PARTITA_DIALECT_PLACE_IR_PLACE_H
