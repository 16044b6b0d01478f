//===- AttentionRoots.cpp - The roots of attention's kernels --------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/PartitaToKernel/RootBuilder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "partita/Dialect/Partita/IR/Causality.h"
#include "partita/Dialect/Partita/IR/ScalarBuilder.h"

using namespace mlir;
using namespace mlir::partita;

static OperandIndex locateDirectly(ArrayRef<Expr> loops) {
  return {Index(loops), {}};
}

/// An operand whose heads may each serve several of the region's.
void RootBuilder::buildHeads(Region &region, Value tensor) {
  Expr heads = kernel::getIndexExtents(region)[1], own = getSizes(tensor)[1];
  buildOperand(region, tensor, [&](ArrayRef<Expr> loops) {
    OperandIndex access = locateDirectly(loops);
    if (heads != own)
      access.index[1] = floorDiv(loops[1], floorDiv(heads, own));
    return access;
  });
}

template <typename OpTy>
Value RootBuilder::emitScore(OpTy op, Scope &scope, const OperandIndex &at,
                             Value dot) {
  Type wide = dot.getType();
  OpBuilder &b = scope.builder;
  ScalarBuilder scalars(b, loc);
  Value scale =
      scalars.constant(b.getFloatAttr(wide, op.getScale().convertToDouble()));
  Value score = arith::MulFOp::create(b, loc, dot, scale);
  auto keep = [&](Value isSeen) {
    Value hidden = scalars.constant(b.getFloatAttr(wide, -HUGE_VAL));
    score = b.createOrFold<arith::SelectOp>(loc, isSeen, score, hidden);
  };
  if (op.getMask()) {
    Value mask = emitter.emit(scope, op.getMask(), at, /*otherwise=*/{});
    if (mask.getType().isInteger())
      keep(mask);
    else
      score = arith::AddFOp::create(b, loc, score,
                                    scalars.cast(mask, mask.getType(), wide));
  }
  auto keepIfAtMost = [&](const Expr &lhs, const Expr &rhs) {
    keep(arith::CmpIOp::create(b, loc, arith::CmpIPredicate::sle,
                               emitter.emit(scope, lhs),
                               emitter.emit(scope, rhs)));
  };
  if (Attribute causal = op.getCausalAttr()) {
    auto [offset, window] = Causality::get(causal);
    Expr key = at.index[3], last = at.index[2] + offset;
    keepIfAtMost(key, last);
    if (window)
      keepIfAtMost(last + 1 - *window, key);
  }
  return score;
}

/// Builds all but the values and the epilogue.
template <typename OpTy>
kernel::AttentionOp RootBuilder::buildAttention(OpTy op,
                                                const Expr &valueSize) {
  SmallVector<Expr> query = getSizes(op.getQuery());
  auto attention = kernel::AttentionOp::create(
      builder, loc,
      SmallVector<Expr>{query[0], query[1], query[2], getSizes(op.getKey())[2],
                        query[3], valueSize});
  buildHeads(attention.getQuery(), op.getQuery());
  buildHeads(attention.getKey(), op.getKey());
  Region &region = attention.getScore();
  Scope scope = emitter.open(
      region, getAccumulatorType(getElementTypeOrSelf(op.getQuery())));
  close(scope, emitScore(op, scope, locateDirectly(scope.index),
                         region.getArguments().back()));
  return attention;
}

void RootBuilder::buildLogSumExp(Region &statistics, Value result) {
  Type wide = getElementTypeOrSelf(result);
  Scope scope = emitter.open(statistics, wide);
  ScalarBuilder b(scope.builder, loc);
  Value greatest = statistics.getArgument(3), total = statistics.getArgument(4);
  Value zero = b.constant(getNumber(wide, 0));
  Value seesNothing = b.compare(Comparison::Eq, total, zero, /*isSigned=*/true);
  Value logarithm = b.make<arith::AddFOp>(greatest, b.make<math::LogOp>(total));
  emitter.store(scope, result,
                b.make<arith::SelectOp>(seesNothing, zero, logarithm),
                {scope.index[0], scope.index[1], scope.index[2], 0});
  close(scope);
}

void RootBuilder::build(AttentionOp op) {
  kernel::AttentionOp attention =
      buildAttention(op, getSizes(op.getValue()).back());
  buildHeads(attention.getValue(), op.getValue());
  buildEpilogue(attention.getEpilogue(), locateDirectly);
  if (op.getLogsumexp())
    buildLogSumExp(attention.getStatistics(), op.getLogsumexp());
}

void RootBuilder::build(AttentionLogSumExpOp op) {
  buildEpilogue(buildAttention(op, 1).getEpilogue(), locateDirectly);
}

/// With weights `p` and `s = p * (gradient @ value^T - expected) * scale`, the
/// gradients are `s @ key`, `s^T @ query` and `p^T @ gradient`.
void RootBuilder::build(AttentionGradientOp op) {
  bool byQueries = op.getOf() == AttentionOperand::Query;
  bool isGated = op.getOf() != AttentionOperand::Value;
  Value lhs = op.getQuery(), rhs = op.getKey();
  Value gateLhs = op.getGradient(), gateRhs = op.getValue();
  if (!byQueries) {
    std::swap(lhs, rhs);
    std::swap(gateLhs, gateRhs);
  }
  SmallVector<Expr> sizes = getSizes(op);
  auto chain = kernel::ChainOp::create(
      builder, loc,
      SmallVector<Expr>{sizes[0], sizes[1], sizes[2], getSizes(rhs)[2],
                        getSizes(lhs)[3], sizes[3], getSizes(gateLhs)[3]});

  using Factor = function_ref<Value(Scope &, ArrayRef<Expr>, Value, Value)>;
  // A factor gets the index of its score, its dot, and the query's statistic.
  auto buildFactor = [&](Region &region, Value statistics, Factor factor) {
    Scope scope = emitter.open(region, op.getType().getElementType());
    Index index = scope.index;
    if (!byQueries)
      std::swap(index[2], index[3]);
    Value statistic =
        emitter.emit(scope, statistics, {index[0], index[1], index[2], 0});
    close(scope, factor(scope, index, region.getArguments().back(), statistic));
  };
  buildHeads(chain.getLhs(), lhs);
  buildHeads(chain.getRhs(), rhs);
  buildFactor(
      chain.getWeight(), op.getLogsumexp(),
      [&](Scope &scope, ArrayRef<Expr> index, Value dot, Value shift) -> Value {
        Value score = emitScore(op, scope, locateDirectly(index), dot);
        return math::ExpOp::create(
            scope.builder, loc,
            arith::SubFOp::create(scope.builder, loc, score, shift));
      });
  buildHeads(chain.getValue(), isGated ? rhs : op.getGradient());
  buildEpilogue(chain.getEpilogue(), locateDirectly);
  if (!isGated)
    return;
  buildHeads(chain.getGateLhs(), gateLhs);
  buildHeads(chain.getGateRhs(), gateRhs);
  buildFactor(
      chain.getGate(), op.getExpected(),
      [&](Scope &scope, ArrayRef<Expr>, Value dot, Value expected) -> Value {
        OpBuilder &b = scope.builder;
        Value scale = ScalarBuilder(b, loc).constant(
            b.getFloatAttr(dot.getType(), op.getScale().convertToDouble()));
        return arith::MulFOp::create(
            b, loc, arith::SubFOp::create(b, loc, dot, expected), scale);
      });
}
