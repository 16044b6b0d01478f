//===- Partita.h - Ops of the partita dialect -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_PARTITA_H
#define PARTITA_DIALECT_PARTITA_IR_PARTITA_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/IR/TypeUtilities.h"
#include "partita/Dialect/Partita/IR/Interfaces.h"
#include "partita/Dialect/Place/IR/Place.h"

namespace mlir::partita {

/// On a weight: some function changes it, in this program or another.
constexpr StringLiteral kMutableAttrName = "partita.mutable";
/// On a function: its first input is no batch to cut into microbatches.
constexpr StringLiteral kNoBatchAttrName = "partita.no_batch";
/// On a scatter, the short form of its attribute `ordered`.
constexpr StringLiteral kOrderedAttrName = "partita.ordered";

/// The name under which a device map places a weight or a named constant.
std::optional<StringRef> getWeightName(Operation *op);

/// The name of the weight or the global that `op` gives; otherwise null.
StringAttr getStoredName(Operation *op);

/// The value that the function writes back to `target`; null if there is none.
Value getUpdatedValue(Value target);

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
#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/SortOps.h.inc"
#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/GroupedOps.h.inc"
#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/GeluOps.h.inc"
#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/SolveOps.h.inc"
#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/RandomOps.h.inc"

#endif // PARTITA_DIALECT_PARTITA_IR_PARTITA_H
