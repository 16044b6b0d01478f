//===- ExprEmitter.cpp - Turns an Expr into arith ops ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelCommon/ExprEmitter.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::lowering;

Value ExprEmitter::constant(int64_t value, Type integer) {
  if (integer.isInteger(32))
    value = llvm::SignExtend64<32>(value);
  return arith::ConstantOp::create(builder,
                                   builder.getIntegerAttr(integer, value));
}

/// A sum or product may wrap around on the way to a result that fits. Where it
/// cannot, saying so lets LLVM move constants into addresses.
template <typename Op>
ExprEmitter::Known ExprEmitter::combine(const Known &lhs, const Known &rhs,
                                        const Expr &result) {
  std::array<Value, 2> operands = {lhs.value, rhs.value};
  unify(operands);
  bool isExact =
      neverWraps(lhs.expr) && neverWraps(rhs.expr) && neverWraps(result);
  return {builder.createOrFold<Op>(operands[0], operands[1],
                                   isExact ? arith::IntegerOverflowFlags::nsw
                                           : arith::IntegerOverflowFlags::none),
          result};
}

Value ExprEmitter::emit(const Expr::Atom &atom) {
  if (atom.isLeaf())
    return getLeaf(atom);

  Type type = chooseType({atom.lhs, atom.rhs}, /*wanted=*/{});
  Value lhs = emit(atom.lhs, type), rhs = emit(atom.rhs, type);
  if (atom.kind == Expr::Atom::Kind::Min)
    return apply<arith::MinSIOp>(lhs, rhs);
  if (atom.kind == Expr::Atom::Kind::Max)
    return apply<arith::MaxSIOp>(lhs, rhs);

  const Bounds &bounds = getBounds();
  // A divisor may be zero where the quotient is not used, and must not trap.
  if (atom.rhs.usesVariables() || bounds.getInterval(atom.rhs).lower < 1)
    rhs = apply<arith::MaxSIOp>(rhs, constant(1, type));
  return bounds.isNonNegative(atom.lhs) ? apply<arith::DivUIOp>(lhs, rhs)
                                        : apply<arith::FloorDivSIOp>(lhs, rhs);
}

ExprEmitter::Known ExprEmitter::emit(const Expr::Term &term, Type integer) {
  Known product = {constant(term.coefficient, integer), term.coefficient};
  for (const Expr::AtomRef &atom : term.factors) {
    Known factor = {convert(emit(*atom), integer), Expr(atom)};
    product =
        combine<arith::MulIOp>(factor, product, factor.expr * product.expr);
  }
  return product;
}

Value ExprEmitter::emit(const Expr &expr, Type integer) {
  std::array<Expr, kNumGroups> groups;
  for (const Expr::Term &term : expr.getTerms()) {
    Expr &group = groups[getGroup(Expr(term))];
    group = group + Expr(term);
  }

  auto add = [&](Known &sum, const Known &addend) {
    sum = combine<arith::AddIOp>(addend, sum, addend.expr + sum.expr);
  };
  Known sum = {constant(0, integer), 0};
  for (const Expr &group : groups) {
    if (group == 0)
      continue;
    Type type = chooseType(group, integer);
    Known part = {constant(0, type), 0};
    for (const Expr::Term &term : group.getTerms())
      add(part, emit(term, type));
    add(sum, {convert(part.value, integer), group});
  }
  return sum.value;
}
