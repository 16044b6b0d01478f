//===- ExprEmitter.h - Expressions as arith ops ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_EXPREMITTER_H
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_EXPREMITTER_H

#include "Conversion/KernelCommon/ExprEmitter.h"
#include "Conversion/KernelToVector/KernelBuilder.h"

namespace mlir::partita::host {

/// Computes expressions whose variables may differ from lane to lane.
class ExprEmitter final : lowering::ExprEmitter {
public:
  /// A vector `variables[i]` has a value for each lane. If `steps[i]` is set,
  /// the scalar `variables[i]` is that of the first lane, and grows by one.
  ExprEmitter(KernelBuilder &b, Bounds bounds, ValueRange variables = {},
              ArrayRef<bool> steps = {}, int64_t width = 1)
      : lowering::ExprEmitter(b), b(b), bounds(std::move(bounds)),
        variables(variables), steps(steps), width(width) {}

  /// The value in the first lane. No variable that it uses may be a vector.
  Index emitScalar(const Expr &expr);
  /// The value in each lane: i32 where that is known to be enough, else index.
  Value emitVector(const Expr &expr);

  /// The sum of the terms that may differ from lane to lane.
  Expr getVaryingTerms(const Expr &expr) const;
  /// Whether a variable that `expr` uses is a vector.
  bool usesVectors(const Expr &expr) const;

private:
  bool variesByLane(const Expr &expr) const;
  bool fitsInI32(const Expr &expr) const;
  void unify(MutableArrayRef<Value> values) override { b.unify(values); }
  const Bounds &getBounds() const override { return bounds; }
  Value getLeaf(const Expr::Atom &atom) override;
  unsigned getGroup(const Expr &term) const override {
    return laneType && variesByLane(term) ? 0 : 1;
  }
  Type chooseType(ArrayRef<Expr> exprs, Type wanted) const override;
  Value convert(Value value, Type integer) override;

  KernelBuilder &b;
  Bounds bounds;
  /// The element of the vectors being emitted; null for the first lane alone.
  Type laneType;
  Values variables;
  SmallVector<bool> steps;
  int64_t width;
};

} // namespace mlir::partita::host

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_EXPREMITTER_H
