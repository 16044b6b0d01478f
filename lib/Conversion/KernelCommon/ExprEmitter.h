//===- ExprEmitter.h - Turns an Expr into arith ops -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELCOMMON_EXPREMITTER_H
#define PARTITA_LIB_CONVERSION_KERNELCOMMON_EXPREMITTER_H

#include "Conversion/KernelCommon/Scalars.h"
#include "partita/Support/Bounds.h"

namespace mlir::partita::lowering {

/// Computes expressions whose variables may be vectors or tiles. A target says
/// what the leaves are, and how wide its integers should be.
class ExprEmitter : public Broadcaster {
public:
  using Broadcaster::Broadcaster;

  /// The result has elements of type `integer`, and the least shape it can.
  Value emit(const Expr &expr, Type integer);

protected:
  static constexpr unsigned kNumGroups = 4;

  virtual const Bounds &getBounds() const = 0;
  /// The value of a symbol or a variable.
  virtual Value getLeaf(const Expr::Atom &atom) = 0;
  /// Terms of one shape form a group, so that each sum is as small as it can
  /// be. The groups are added in this order.
  virtual unsigned getGroup(const Expr &term) const = 0;
  /// The type in which to compute `exprs`. If `wanted` is given, the value is
  /// converted to that, and so may wrap around.
  virtual Type chooseType(ArrayRef<Expr> exprs, Type wanted) const = 0;
  /// Whether `expr` fits in 32 bits at every point, even one that is off.
  virtual bool neverWraps(const Expr &) const { return false; }
  /// Extends or truncates the elements.
  virtual Value convert(Value value, Type integer) = 0;

private:
  /// A value, and what it is the value of.
  struct Known {
    Value value;
    Expr expr;
  };

  Value constant(int64_t value, Type integer);
  template <typename Op>
  Known combine(const Known &lhs, const Known &rhs, const Expr &result);
  Known emit(const Expr::Term &term, Type integer);
  Value emit(const Expr::Atom &atom);
};

} // namespace mlir::partita::lowering

#endif // PARTITA_LIB_CONVERSION_KERNELCOMMON_EXPREMITTER_H
