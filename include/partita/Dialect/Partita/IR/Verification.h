//===- Verification.h - Checks that several ops share ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_VERIFICATION_H
#define PARTITA_DIALECT_PARTITA_IR_VERIFICATION_H

#include "partita/Dialect/Partita/IR/Partita.h"
#include "partita/Support/Bounds.h"

namespace mlir::partita {

Bounds getBounds(SymbolsAttr symbols);

SymbolsAttr filterSymbols(SymbolsAttr symbols,
                          function_ref<bool(StringAttr)> keep);

/// The ranges of the size symbols that are in scope at `op`.
inline Bounds getSymbolBounds(Operation *op) {
  return getBounds(getDeclaredSymbols(op));
}

/// The conditions for `index`, whose variables range over `loops`, to be within
/// `tensor`. It is also enough if `wider`, which reaches all that it does, is.
SmallVector<SizeCondition> getAccessConditions(Operation *op, Value tensor,
                                               ArrayRef<Expr> index,
                                               ArrayRef<Expr> wider,
                                               ArrayRef<Expr> loops);

/// The variables 0 to `count - 1`.
SmallVector<Expr> getVariables(size_t count);

LogicalResult verifyShape(Operation *op, const Twine &name, Value tensor,
                          ArrayRef<Expr> expected);

/// Checks that `dims` ascend and are below `rank`.
LogicalResult verifyDims(Operation *op, ArrayRef<int64_t> dims, int64_t rank);

/// Checks that a list has one entry for each of `rank` dimensions.
LogicalResult verifyCount(Operation *op, StringRef name, size_t count,
                          size_t rank);

/// Whether every target can run `op` in the body of a `partita.structured`.
bool isScalarOpSupported(Operation *op);

} // namespace mlir::partita

#endif // PARTITA_DIALECT_PARTITA_IR_VERIFICATION_H
