//===- Attention.cpp - Lowers kernel.attention ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A group of queries meets the keys one block at a time, under an online
// softmax, so scratch space does not grow with the sequence.

#include "Conversion/KernelToVector/Combine.h"
#include "Conversion/KernelToVector/Product.h"
#include "Conversion/KernelToVector/Roots.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

using Axis = Operand::Axis;

static constexpr int64_t queriesPerUnit = 48;
static constexpr int64_t unitsPerGroup = 5;

namespace {
class AttentionLowering {
public:
  AttentionLowering(KernelBuilder &b, kernel::AttentionOp op, bool hasFewRows);
  void emit();

private:
  void emitGroup(ArrayRef<Index> head, Span queries);
  void multiply(const Product &product, int64_t depthCapacity);
  Value scoreRow(const Operand &score, Index query, Span keys, Index row);
  void updateRow(const Operand &score, Index query, Span keys, Index row);
  void scaleOutputRow(Index row, function_ref<Value(Value)> scale);
  Value exponentiate(Value values, Value shift);

  KernelBuilder &b;
  kernel::AttentionOp op;
  bool hasFewRows;
  Type type;
  int64_t width, panelWidth, rowCapacity, blockKeys;
  /// For each query: the packed query, a block's scores and then their weights,
  /// the weighted sum of values, the greatest score and the sum of weights.
  Matrix packedQueries, scores, outputs, maxima, totals;
};
} // namespace

AttentionLowering::AttentionLowering(KernelBuilder &b, kernel::AttentionOp op,
                                     bool hasFewRows)
    : b(b), op(op), hasFewRows(hasFewRows),
      type(getAccumulatorType(op.getOperandType())),
      width(b.unit.getLanes(type)), panelWidth(b.unit.getPanelWidth(type)),
      rowCapacity(b.getCapacity(op.getQueries(),
                                hasFewRows ? maxFewRows
                                           : queriesPerUnit * unitsPerGroup)) {
  // Smaller blocks follow a causal mask's diagonal more closely.
  blockKeys =
      b.getCapacity(op.getKeys(), op.getCausal() ? 128 : 256, panelWidth);
  // A product may start at any row, and writes whole tiles.
  Expr rows = rowCapacity + VectorUnit::tileRows;
  packedQueries = b.allocate(type, rows, getPaddedStride(op.getHeadSize()));
  scores = b.allocate(type, rows, getPaddedStride(blockKeys));
  outputs = b.allocate(type, rows,
                       getPaddedStride(roundUp(op.getValueSize(), panelWidth)));
  maxima = b.allocate(type, rowCapacity, 1);
  totals = b.allocate(type, rowCapacity, 1);
}

void AttentionLowering::multiply(const Product &product,
                                 int64_t depthCapacity) {
  if (hasFewRows)
    product.emitFewRows(rowCapacity);
  else
    product.emitBlocked(depthCapacity, product.depth.begin,
                        product.columns.begin);
}

/// Turns a row's products into scores, padded to whole vectors with minus
/// infinity. Returns the greatest so far. It ignores NaN, which the sum keeps.
Value AttentionLowering::scoreRow(const Operand &score, Index query, Span keys,
                                  Index row) {
  auto scoreVector = [&](Index key, Lanes lanes, ValueRange greatest) {
    Index offset = scores.getOffset(row, key - keys.begin);
    Value value = score.evaluate(query, key, Axis::Columns, lanes,
                                 b.load(scores.buffer, offset, {width, {}}));
    value = maskWithIdentity(b, Combiner::Max, value, lanes);
    b.store(value, scores.buffer, offset, {width, {}});
    Value isGreater =
        arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, value, greatest[0]);
    return Values{b.select(isGreater, value, greatest[0])};
  };
  Value greatest = b.spread(b.load(maxima.buffer, row), width);
  greatest = b.vectorLoop(keys, width, isMultipleOf(op.getKeys(), width),
                          greatest, scoreVector)[0];
  return combineLanes(b, Combiner::Max, greatest);
}

Value AttentionLowering::exponentiate(Value values, Value shift) {
  return math::ExpOp::create(
      b, arith::SubFOp::create(b, values, b.spread(shift, width)));
}

void AttentionLowering::scaleOutputRow(Index row,
                                       function_ref<Value(Value)> scale) {
  b.loop(b.upTo(op.getValueSize()), width, [&](Index column) {
    Index offset = outputs.getOffset(row, column);
    b.store(scale(b.load(outputs.buffer, offset, {width, {}})), outputs.buffer,
            offset, {width, {}});
  });
}

/// Turns a row's products into weights, relative to its greatest score so far.
void AttentionLowering::updateRow(const Operand &score, Index query, Span keys,
                                  Index row) {
  Value before = b.load(maxima.buffer, row);
  Value greatest = scoreRow(score, query, keys, row);
  b.store(greatest, maxima.buffer, row);
  Value seesNothing =
      arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, greatest,
                            getIdentity(b, Combiner::Max, type));
  Value shift = b.select(seesNothing, b.constant(type, 0), greatest);

  Value sums = b.constant(getLaneType(type, width), 0);
  sums = b.loop(b.upTo(keys.size()), width, sums, [&](Index j, ValueRange sum) {
    Index offset = scores.getOffset(row, j);
    Value weights =
        exponentiate(b.load(scores.buffer, offset, {width, {}}), shift);
    b.store(weights, scores.buffer, offset, {width, {}});
    return Values{b.add(sum[0], weights)};
  })[0];
  Value total = combineLanes(b, Combiner::Sum, sums);

  auto addEarlierBlocks = [&]() -> Values {
    Value factors = exponentiate(b.spread(before, width), shift);
    if (op.hasValues())
      scaleOutputRow(row, [&](Value output) -> Value {
        return arith::MulFOp::create(b, output, factors);
      });
    Value factor = vector::ExtractOp::create(b, factors, 0);
    return {b.add(
        total, arith::MulFOp::create(b, b.load(totals.buffer, row), factor))};
  };
  total = b.choose(keys.begin.isGreater(0), addEarlierBlocks,
                   [&] { return Values{total}; })[0];
  b.store(total, totals.buffer, row);
}

void AttentionLowering::emitGroup(ArrayRef<Index> head, Span queries) {
  Operand query(b, op.getQuery(), head), score(b, op.getScore(), head);
  Operand key(b, op.getKey(), head, /*isTransposed=*/true);
  Operand value(b, op.getValue(), head);
  Span features = b.upTo(op.getHeadSize());
  Span columns = b.upTo(op.getValueSize());
  Index zero = b.index(0);

  query.pack(queries, features, rowCapacity, packedQueries);
  b.loop(b.upTo(queries.size()), 1, [&](Index row) {
    b.store(getIdentity(b, Combiner::Max, type), maxima.buffer, row);
    b.store(b.constant(type, 0), totals.buffer, row);
  });

  Span visible = b.upTo(op.getKeys());
  if (op.getCausal())
    visible.end = visible.end.min(queries.end.ceilDiv(panelWidth) * panelWidth);
  b.loop(visible, blockKeys, [&](Index first) {
    Span keys = visible.slice(first, blockKeys);
    Span seeing = queries;
    if (op.getCausal())
      seeing.begin = seeing.begin.max(first);
    Index top = seeing.begin - queries.begin;
    multiply({b, packedQueries.from(top, zero), seeing.size(), key, features,
              keys, scores.from(top, zero), b.constant(b.getI1Type(), 0)},
             op.getHeadSize());
    b.loop(seeing, 1,
           [&](Index i) { updateRow(score, i, keys, i - queries.begin); });
    if (op.hasValues())
      multiply({b, scores.from(top, zero), seeing.size(), value, keys, columns,
                outputs.from(top, zero), first.isGreater(0)},
               blockKeys);
  });

  b.loop(b.upTo(queries.size()), 1, [&](Index row) {
    Value total = b.load(totals.buffer, row);
    Value seesNothing = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ,
                                              total, b.constant(type, 0));
    if (Region &region = op.getStatistics(); !region.empty()) {
      Evaluator evaluator(b);
      evaluator.bind(region.getArgument(3), b.load(maxima.buffer, row));
      evaluator.evaluate(region, {head[0], head[1], queries.begin + row},
                         total);
    }
    Value factor = arith::DivFOp::create(b, b.constant(type, 1), total);
    scaleOutputRow(row, [&](Value output) {
      if (op.hasValues())
        output = arith::MulFOp::create(b, output, b.spread(factor, width));
      else
        output = b.add(b.spread(b.load(maxima.buffer, row), width),
                       math::LogOp::create(b, b.spread(total, width)));
      return b.select(seesNothing, b.constant(output.getType(), 0), output);
    });
  });
  Operand(b, op.getEpilogue(), head).consume(queries, columns, outputs);
}

void AttentionLowering::emit() {
  Expr cycles =
      floorDiv(min(op.getQueries() + 2, queriesPerUnit) * (op.getKeys() + 16) *
                   (op.getHeadSize() + op.getValueSize()),
               16);
  b.forEachGroup(
      {op.getBatch(), op.getHeads(), ceilDiv(op.getQueries(), queriesPerUnit)},
      KernelBuilder::getGrain(cycles), unitsPerGroup,
      [&](ArrayRef<Index> head, Span units) {
        emitGroup(head, b.upTo(op.getQueries())
                            .slice(units.begin * queriesPerUnit,
                                   units.size() * queriesPerUnit));
      });
}

void host::lowerAttention(KernelBuilder &b, kernel::AttentionOp op,
                          bool hasFewRows) {
  AttentionLowering(b, op, hasFewRows).emit();
}
