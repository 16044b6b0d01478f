//===- SolveOps.cpp - Systems of equations --------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/Verification.h"

using namespace mlir;
using namespace mlir::partita;

LogicalResult TriangularSolveOp::verify() {
  SmallVector<Expr> sizes = getSizes(getRhs());
  if (sizes.size() < 2)
    return emitOpError("needs a right-hand side of at least two dimensions");
  sizes.back() = sizes[sizes.size() - 2];
  return verifyShape(*this, "matrix", getMatrix(), sizes);
}

SmallVector<Factor> TriangularSolveOp::getFactors() {
  int64_t columns = getType().getRank() - 1;
  SmallVector<Factor> factors = getFactorsExcept(*this, {columns - 1, columns});
  factors.push_back({{Factor::kNone, columns}, {columns}});
  return factors;
}

Expr TriangularSolveOp::countOperations() {
  return product(getSizes(getRhs())) * getSizes(getMatrix()).back();
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/SolveOps.cpp.inc"

void PartitaDialect::addSolveOps() {
  addOperations<
#define GET_OP_LIST
#include "partita/Dialect/Partita/IR/SolveOps.cpp.inc"
      >();
}
