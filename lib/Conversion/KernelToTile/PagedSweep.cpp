//===- PagedSweep.cpp - Attention over pages, in tiles --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The grid has blocks for the most queries that any run may have. Each finds
// its own limits, and leaves at once if it has no query.
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToTile/Roots.h"
#include "Conversion/KernelToTile/Sweep.h"
#include "Dialect/Kernel/IR/Access.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <cmath>

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;
using lowering::Sweep;
using Predicate = arith::CmpIPredicate;

namespace {
class PagedSweep final : public TileSweep {
public:
  PagedSweep(BlockBuilder &b, const Sweep &sweep, const SweepConfig &config,
             kernel::PagedAttentionOp op)
      : TileSweep(b, sweep, config), op(op) {}
  void emit();

private:
  Steps findSteps() override;
  Value hide(Value scores) override;

  Value evaluateOnce(Region &region, ArrayRef<Expr> indices);
  Value evaluateForRows(Region &region);

  kernel::PagedAttentionOp op;
  Expr numRows;
  /// For each row, the keys that it sees.
  Value firsts, ends;
};
} // namespace

Value PagedSweep::evaluateOnce(Region &region, ArrayRef<Expr> indices) {
  Window point(b, {{1, 1}, config.layout});
  point.bindIndices(region, indices);
  return UnsplatOp::create(b, b.getI32Type(),
                           b.convert(point.evaluate(region), b.getI32Type()));
}

/// Rows that are not there repeat the last one.
Value PagedSweep::evaluateForRows(Region &region) {
  Window rows(b, {{config.shape.row, 1}, config.layout});
  Expr row = rows.open(kRowAxis, firstRow, /*extent=*/std::nullopt);
  rows.bindIndices(region, {batch, head, min(row, numRows - 1)});
  return b.convert(rows.evaluate(region), b.getI32Type());
}

Steps PagedSweep::findSteps() {
  firsts = evaluateForRows(op.getFirst());
  ends = evaluateForRows(op.getEnd());

  Expr lastRow = min(firstRow + config.shape.row, numRows) - 1;
  Value first = evaluateOnce(op.getFirst(), {batch, head, firstRow});
  Value end = evaluateOnce(op.getEnd(), {batch, head, lastRow});
  Value seesAny = arith::CmpIOp::create(b, Predicate::slt, first, end);
  auto define = [&](Value limit) {
    return b.defineVariable(
        apply<arith::SelectOp>(seesAny, limit, b.constant(0, b.getI32Type())),
        sweep.columns + 1);
  };
  Expr firstStep = floorDiv(define(first), config.shape.column);
  Expr numKeys = define(end);
  for (Region *region : {&op.getKey(), &op.getValue()})
    b.getExtents(*region)[2] = numKeys;
  return {firstStep, ceilDiv(numKeys, config.shape.column) - firstStep};
}

Value PagedSweep::hide(Value scores) {
  Type i32 = b.getI32Type();
  Value columns = IotaOp::create(
      b, getTileType({1, config.shape.column}, i32, config.layout), kColumnAxis,
      1, IntegerAttr());
  Value start = b.emit(firstColumn, i32);
  auto compare = [&](Predicate predicate, Value limits) -> Value {
    std::array<Value, 2> sides = {columns, apply<arith::SubIOp>(limits, start)};
    b.unify(sides);
    return arith::CmpIOp::create(b, predicate, sides[0], sides[1]);
  };
  Value isReached = compare(Predicate::sge, firsts);
  Value isSeen = apply<arith::AndIOp>(isReached, compare(Predicate::slt, ends));
  return apply<arith::SelectOp>(isSeen, scores,
                                b.constant(-INFINITY, b.getF32Type()));
}

void PagedSweep::emit() {
  numRows =
      b.defineVariable(evaluateOnce(op.getCount(), batch), sweep.rows + 1);
  for (Region *region :
       {&op.getQuery(), &op.getEpilogue(), &op.getStatistics()})
    b.getExtents(*region)[2] = numRows;
  auto branch =
      scf::IfOp::create(b, b.emitComparison(Predicate::slt, firstRow, numRows),
                        /*withElseRegion=*/false);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(branch.thenYield());
  build();
}

void tile::buildPagedAttention(BlockBuilder &b, kernel::PagedAttentionOp op,
                               bool hasFewQueries) {
  Sweep sweep(op);
  int64_t likelyQueries = hasFewQueries ? kRowsPerWarp : b.estimate(sweep.rows);
  SweepConfig config = configureAttention(b, sweep, likelyQueries);
  // Rows with scales wait in registers for a whole step.
  if (!kernel::matchPlainLoad(op.getKey()))
    config.shape.column = std::min<int64_t>(config.shape.column, 32);
  PagedSweep(b, sweep, config, op).emit();
}
