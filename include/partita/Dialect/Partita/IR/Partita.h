//===- Partita.h - Ops of the partita dialect -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_PARTITA_H
#define PARTITA_DIALECT_PARTITA_IR_PARTITA_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/IR/TypeUtilities.h"
#include "partita/Dialect/Partita/IR/PartitaAttrs.h"
#include "partita/Dialect/Place/IR/Place.h"

namespace mlir::partita {

/// On a weight: some function changes it, in this program or another.
constexpr StringLiteral kMutableAttrName = "partita.mutable";
/// On a function: its first input is no batch to cut into microbatches.
constexpr StringLiteral kNoBatchAttrName = "partita.no_batch";

LogicalResult verifyTensorOp(Operation *op);
LogicalResult verifyPointwise(Operation *op);

/// The name under which a device map places a weight or a named constant.
std::optional<StringRef> getWeightName(Operation *op);

/// The name of the weight or the global that `op` gives; otherwise null.
StringAttr getStoredName(Operation *op);

/// The value that the function writes back to `target`; null if there is none.
Value getUpdatedValue(Value target);

/// Every `?` has an expression, and all placed tensors are on one mesh.
template <typename ConcreteType>
struct TensorOp : OpTrait::TraitBase<ConcreteType, TensorOp> {
  static LogicalResult verifyTrait(Operation *op) { return verifyTensorOp(op); }
};

/// Each result element depends on the operands' elements at its own index.
template <typename ConcreteType>
struct Pointwise : OpTrait::TraitBase<ConcreteType, Pointwise> {
  static LogicalResult verifyTrait(Operation *op) {
    return verifyPointwise(op);
  }
};

} // namespace mlir::partita

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/SourceOps.h.inc"
#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/ElementwiseOps.h.inc"
#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/ShapeOps.h.inc"
#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/IndexOps.h.inc"
#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/ReductionOps.h.inc"
#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/LayerOps.h.inc"
#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/QuantizedOps.h.inc"

#endif // PARTITA_DIALECT_PARTITA_IR_PARTITA_H
