//===- Factors.h - The ways in which an op divides ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_PARTITA_TRANSFORMS_FACTORS_H
#define PARTITA_LIB_DIALECT_PARTITA_TRANSFORMS_FACTORS_H

#include "partita/Dialect/Partita/IR/Partita.h"

namespace mlir::partita {

/// The factor along a dimension of an operand or of a result, if there is one
/// and `total` divides every dimension that it runs along.
std::optional<Factor> findFactor(OpOperand &operand, int64_t dim,
                                 const Expr &total);
std::optional<Factor> findFactor(OpResult result, int64_t dim,
                                 const Expr &total);

/// Says why an op is not cut into `total` parts along `dim` of an operand.
std::string explainWhole(OpOperand &operand, int64_t dim, const Expr &total);

/// The type with `dim` cut to `share` parts out of `total`.
RankedTensorType getPartType(Type whole, int64_t dim, const Expr &share,
                             const Expr &total);

/// Whether `op` only shows its operand in another way, or has none, and so is
/// better made in parts than made whole and then cut.
bool isCheapToDivide(Operation *op);

/// Clones `op` with other operands and other result types.
Operation *cloneWith(OpBuilder &builder, Operation *op, ValueRange operands,
                     TypeRange types);

} // namespace mlir::partita

#endif // PARTITA_LIB_DIALECT_PARTITA_TRANSFORMS_FACTORS_H
