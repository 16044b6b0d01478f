//===- Reindex.cpp - Scalar code at other indices -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Kernel/Transforms/Reindex.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::kernel;

static Expr mapVariables(const Expr &expr, function_ref<Expr(unsigned)> map) {
  return expr.substitute([&](const Expr::Atom &atom) -> std::optional<Expr> {
    if (atom.kind != Expr::Atom::Kind::Variable)
      return std::nullopt;
    return map(atom.position);
  });
}

Reindexer::Reindexer(ImplicitLocOpBuilder &builder, ValueRange indices)
    : builder(builder), variables(indices),
      bounds(getBounds(builder.getInsertionBlock()->getParentOp(), indices)) {}

std::pair<Expr, SmallVector<Value>> Reindexer::bind(const Expr &expr) const {
  Expr simple = bounds.simplify(expr);
  SmallVector<Value> operands;
  SmallVector<unsigned> positions;
  for (auto [position, variable] : llvm::enumerate(variables)) {
    positions.push_back(operands.size());
    if (simple.usesVariable(position))
      operands.push_back(variable);
  }
  return {
      mapVariables(simple,
                   [&](unsigned at) { return Expr::variable(positions[at]); }),
      operands};
}

Value Reindexer::emit(const Expr &expr) {
  auto [bound, operands] = bind(expr);
  if (bound == Expr::variable(0))
    return operands.front();
  return IndexOp::create(builder, builder.getIndexType(), bound, operands);
}

Value Reindexer::compare(const Expr &slack) {
  if (bounds.isNonNegative(slack))
    return {};
  Value zero = emit(0);
  return arith::CmpIOp::create(builder, arith::CmpIPredicate::sle, zero,
                               emit(slack));
}

Value Reindexer::load(Value buffer, const Expr &offset) {
  auto [bound, operands] = bind(offset);
  return LoadOp::create(builder, getElementTypeOrSelf(buffer), buffer, bound,
                        operands, /*mask=*/Value());
}

void Reindexer::store(Value value, Value buffer, const Expr &offset) {
  auto [bound, operands] = bind(offset);
  StoreOp::create(builder, value, buffer, bound, operands, /*mask=*/Value());
}

Value Reindexer::clone(Region &region, ArrayRef<Expr> point, ValueRange values,
                       Value mask) {
  IRMapping mapping;
  mapping.map(region.getArguments().drop_front(point.size()), values);
  auto isIndex = [&](Value value) {
    auto argument = dyn_cast<BlockArgument>(value);
    return argument && argument.getParentRegion() == &region &&
           argument.getArgNumber() < point.size();
  };
  auto getExpr = [&](Value value) {
    if (isIndex(value))
      return point[cast<BlockArgument>(value).getArgNumber()];
    Value data = mapping.lookupOrDefault(value);
    if (!llvm::is_contained(variables, data))
      variables.push_back(data);
    return Expr::variable(llvm::find(variables, data) - variables.begin());
  };

  auto cloneIndexed = [&](auto op) {
    auto [expr, operands] = bind(mapVariables(op.getExpr(), [&](unsigned at) {
      return getExpr(op.getIndices()[at]);
    }));
    auto copy = cast<decltype(op)>(builder.clone(*op, mapping));
    copy.setExpr(expr);
    copy.getIndicesMutable().assign(operands);
    return copy;
  };
  auto cloneAccess = [&](auto op) {
    Value active = op.getMask() ? mapping.lookupOrDefault(op.getMask()) : mask;
    if (mask && op.getMask())
      active = arith::AndIOp::create(builder, mask, active);
    auto copy = cloneIndexed(op);
    if (active)
      copy.getMaskMutable().assign(active);
  };
  for (Operation &op : region.front().without_terminator())
    llvm::TypeSwitch<Operation *>(&op)
        .Case<LoadOp, DecodeOp, StoreOp>(cloneAccess)
        .Case<IndexOp>(cloneIndexed)
        .Default([&](Operation *) {
          for (Value operand : op.getOperands())
            if (isIndex(operand) && !mapping.contains(operand))
              mapping.map(operand, emit(getExpr(operand)));
          builder.clone(op, mapping);
        });
  Value yielded = getYieldedValue(region);
  return yielded ? mapping.lookupOrDefault(yielded) : Value();
}
