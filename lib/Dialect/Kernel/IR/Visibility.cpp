//===- Visibility.cpp - What a mask is sure to hide -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Kernel/IR/Visibility.h"

#include "Dialect/Kernel/IR/Access.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::kernel;
using Predicate = arith::CmpIPredicate;

/// The positions of a score's indices.
constexpr unsigned kRow = 2, kColumn = 3;

static Expr substitute(const Expr &expr, ArrayRef<Expr> variables) {
  return expr.substitute([&](const Expr::Atom &atom) -> std::optional<Expr> {
    if (atom.kind != Expr::Atom::Kind::Variable)
      return std::nullopt;
    return variables[atom.position];
  });
}

/// Returns `value` in terms of its region's indices, if no data goes into it.
static std::optional<Expr> matchIndex(Value value) {
  if (!value.getType().isIndex())
    return std::nullopt;
  if (auto argument = dyn_cast<BlockArgument>(value))
    return Expr::variable(argument.getArgNumber());
  if (auto constant = value.getDefiningOp<arith::ConstantIndexOp>())
    return Expr(constant.value());
  auto index = value.getDefiningOp<IndexOp>();
  if (!index)
    return std::nullopt;
  SmallVector<Expr> operands;
  for (Value operand : index.getIndices()) {
    std::optional<Expr> expr = matchIndex(operand);
    if (!expr)
      return std::nullopt;
    operands.push_back(*expr);
  }
  return substitute(index.getExpr(), operands);
}

/// Returns what is not negative exactly where `condition` equals `outcome`.
static std::optional<Expr> matchSlack(Value condition, bool outcome) {
  auto compare = condition.getDefiningOp<arith::CmpIOp>();
  if (!compare)
    return std::nullopt;
  std::optional<Expr> lhs = matchIndex(compare.getLhs());
  std::optional<Expr> rhs = matchIndex(compare.getRhs());
  if (!lhs || !rhs)
    return std::nullopt;
  switch (outcome ? compare.getPredicate()
                  : arith::invertPredicate(compare.getPredicate())) {
  case Predicate::sle:
    return *rhs - *lhs;
  case Predicate::slt:
    return *rhs - *lhs - 1;
  case Predicate::sge:
    return *lhs - *rhs;
  case Predicate::sgt:
    return *lhs - *rhs - 1;
  default:
    return std::nullopt;
  }
}

/// Narrows the limits to where `slack` is not negative. Returns false unless
/// the edge of that is a column or a diagonal.
static bool addLimit(Visibility &visibility, const Expr &slack) {
  std::optional<Expr> across = slack.getStride(kColumn);
  std::optional<Expr> down = slack.getStride(kRow);
  if (!across || !down || (*across != 1 && *across != -1) ||
      (*down != 0 && *down != -*across))
    return false;
  auto narrow = [](std::optional<Expr> &limit, const Expr &own,
                   Expr (*choose)(const Expr &, const Expr &)) {
    limit = limit ? choose(*limit, own) : own;
  };
  // The edge is at `column = row + offset`, or else at `column = offset`.
  Expr index = Expr::variable(kRow);
  Expr offset =
      -*across * (slack - *across * Expr::variable(kColumn) - *down * index);
  bool isDiagonal = *down != 0;
  Expr edge = isDiagonal ? index + offset : offset;
  if (*across == 1) {
    narrow(visibility.firstColumn, edge, max);
    if (isDiagonal)
      narrow(visibility.endRow, index - offset + 1, min);
  } else {
    narrow(visibility.endColumn, edge + 1, min);
    if (isDiagonal)
      narrow(visibility.firstRow, index - offset, max);
  }
  return true;
}

/// Takes note of a condition that is true wherever an element is seen.
static void addCondition(Visibility &visibility, Value condition) {
  if (auto both = condition.getDefiningOp<arith::AndIOp>()) {
    addCondition(visibility, both.getLhs());
    addCondition(visibility, both.getRhs());
    return;
  }
  std::optional<Expr> slack = matchSlack(condition, /*outcome=*/true);
  if (!slack || !addLimit(visibility, *slack))
    visibility.masks.push_back(condition);
}

/// Returns the score of which a chain's weight is `exp(score - shift)`, or
/// null.
static Value matchExponent(Value weight) {
  auto exp = weight.getDefiningOp<math::ExpOp>();
  auto shifted =
      exp ? exp.getOperand().getDefiningOp<arith::SubFOp>() : nullptr;
  return shifted ? shifted.getLhs() : Value();
}

Visibility::Visibility(Region &scores) {
  Value dot = scores.getArguments().back();
  Value score = getYieldedValue(scores);
  if (isa<ChainOp>(scores.getParentOp()))
    score = matchExponent(score);

  while (score) {
    auto select = score.getDefiningOp<arith::SelectOp>();
    auto add = score.getDefiningOp<arith::AddFOp>();
    if (add && !dependsOn(add.getRhs(), dot)) {
      masks.push_back(add.getRhs());
      score = add.getLhs();
    } else if (!select || dependsOn(select.getCondition(), dot)) {
      break;
    } else if (matchPattern(select.getFalseValue(), m_NegInfFloat())) {
      addCondition(*this, select.getCondition());
      score = select.getTrueValue();
    } else if (matchPattern(select.getTrueValue(), m_NegInfFloat())) {
      if (auto slack = matchSlack(select.getCondition(), /*outcome=*/false))
        addLimit(*this, *slack);
      score = select.getFalseValue();
    } else {
      break;
    }
  }

  DenseSet<Value> needed(masks.begin(), masks.end());
  for (Operation &op : llvm::reverse(scores.front())) {
    if (llvm::none_of(op.getResults(),
                      [&](Value result) { return needed.contains(result); }))
      continue;
    maskOps.push_back(&op);
    needed.insert_range(op.getOperands());
  }
  std::reverse(maskOps.begin(), maskOps.end());
}

Expr Visibility::at(const Expr &limit, const Expr &batch, const Expr &head,
                    const Expr &index) {
  return substitute(limit, {batch, head, index});
}
