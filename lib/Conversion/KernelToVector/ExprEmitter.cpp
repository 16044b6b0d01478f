//===- ExprEmitter.cpp - Expressions as arith ops -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/ExprEmitter.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

using Kind = Expr::Atom::Kind;

bool ExprEmitter::usesVectors(const Expr &expr) const {
  return llvm::any_of(llvm::enumerate(variables), [&](auto variable) {
    return isa<VectorType>(variable.value().getType()) &&
           expr.usesVariable(variable.index());
  });
}

bool ExprEmitter::variesByLane(const Expr &expr) const {
  return usesVectors(expr) ||
         llvm::any_of(llvm::enumerate(steps), [&](auto step) {
           return step.value() && expr.usesVariable(step.index());
         });
}

/// Sums and products may wrap on the way, but other operands may not.
bool ExprEmitter::fitsInI32(const Expr &expr) const {
  auto fits = [&](const Expr &part) {
    Interval range = bounds.getInterval(part);
    return llvm::isInt<32>(range.lower) && llvm::isInt<32>(range.upper);
  };
  bool result = fits(expr);
  expr.walk([&](const Expr::Atom &atom) {
    result &= atom.isLeaf() || (fits(atom.lhs) && fits(atom.rhs));
  });
  return result;
}

Expr ExprEmitter::getVaryingTerms(const Expr &expr) const {
  Expr varying;
  for (const Expr::Term &term : expr.getTerms())
    if (variesByLane(Expr(term)))
      varying = varying + Expr(term);
  return varying;
}

Index ExprEmitter::emitScalar(const Expr &expr) {
  laneType = nullptr;
  return b.index(emit(expr, b.getIndexType()));
}

Value ExprEmitter::emitVector(const Expr &expr) {
  laneType = fitsInI32(expr) ? Type(b.getI32Type()) : b.getIndexType();
  return b.spread(emit(expr, laneType), width);
}

Value ExprEmitter::getLeaf(const Expr::Atom &atom) {
  if (atom.kind == Kind::Symbol)
    return b.getSymbol(atom.name);
  Value value = variables[atom.position];
  if (!laneType || !steps[atom.position])
    return value;
  return apply<arith::AddIOp>(convert(value, laneType),
                              b.getLaneNumbers(laneType, width));
}

Type ExprEmitter::chooseType(ArrayRef<Expr> exprs, Type) const {
  bool varies = laneType && llvm::any_of(exprs, [&](const Expr &expr) {
                  return variesByLane(expr);
                });
  return varies ? laneType : b.getIndexType();
}

Value ExprEmitter::convert(Value value, Type integer) {
  if (getElementTypeOrSelf(value) == integer)
    return value;
  auto vector = dyn_cast<VectorType>(value.getType());
  return b.createOrFold<arith::IndexCastOp>(
      vector ? Type(vector.clone(integer)) : integer, value);
}
