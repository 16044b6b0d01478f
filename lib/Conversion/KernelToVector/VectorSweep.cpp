//===- VectorSweep.cpp - The rows of a sweep, in vectors ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/VectorSweep.h"

#include "Conversion/KernelToVector/Combine.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;
using lowering::Sweep;

VectorSweep::VectorSweep(KernelBuilder &b, const Sweep &sweep, Config config)
    : SweepBuilder(b, sweep), b(b), config(config),
      type(getAccumulatorType(sweep.operandType)), width(b.unit.getLanes(type)),
      panelWidth(b.unit.getPanelWidth(type)),
      rowCapacity(b.getCapacity(sweep.rows, config.maxGroupRows)),
      blockColumns(
          b.getCapacity(sweep.columns, config.maxBlockColumns, panelWidth)) {
  // A product may start at any row, and writes whole tiles.
  auto allocate = [&](const Expr &size) {
    return b.allocate(type, rowCapacity + VectorUnit::tileRows,
                      getPaddedStride(size));
  };
  for (const Sweep::Factor &factor : sweep.factors) {
    packedRows.push_back(allocate(factor.depth));
    dots.push_back(allocate(blockColumns));
  }
  sums = allocate(roundUp(sweep.width, panelWidth));
  if (sweep.isAttention()) {
    maxima = b.allocate(type, rowCapacity, 1);
    totals = b.allocate(type, rowCapacity, 1);
  }
}

Value VectorSweep::exp(Value value) { return math::ExpOp::create(b, value); }

/// The greatest weight ignores NaN, which the total keeps.
Value VectorSweep::weigh(function_ref<Value(ArrayRef<Value>)> combine,
                         Value greatest) {
  auto weighVector = [&](Index column, Lanes lanes, ValueRange before) {
    // All products have the same stride.
    Index offset =
        dots.front().getOffset(row - rows.begin, column - columns.begin);
    Values factors;
    for (auto [factor, own] : llvm::zip_equal(sweep.factors, dots))
      factors.push_back(Operand(b, factor.function, head)
                            .evaluate(row, column, Operand::Axis::Columns,
                                      lanes,
                                      b.load(own.buffer, offset, {width, {}})));
    Value weights = combine(factors);
    if (greatest)
      weights = hide(weights, column, lanes);
    b.store(weights, dots.front().buffer, offset, {width, {}});
    if (!greatest)
      return Values();
    Value isGreater =
        arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, weights, before[0]);
    return Values{b.select(isGreater, weights, before[0])};
  };
  Values lanes = b.vectorLoop(
      columns, width, isMultipleOf(sweep.columns, width),
      greatest ? Values{b.spread(greatest, width)} : Values(), weighVector);
  return greatest ? combineLanes(b, Combiner::Max, lanes[0]) : Value();
}

Value VectorSweep::mapWeights(Function function) {
  const Matrix &weights = dots.front();
  auto mapVector = [&](Index column, ValueRange total) {
    Index offset = weights.getOffset(row - rows.begin, column);
    Value mapped = function(b.load(weights.buffer, offset, {width, {}}));
    b.store(mapped, weights.buffer, offset, {width, {}});
    return Values{b.add(total[0], mapped)};
  };
  Value zeros = b.constant(getLaneType(type, width), 0);
  return combineLanes(
      b, Combiner::Sum,
      b.loop(b.upTo(columns.size()), width, zeros, mapVector)[0]);
}

void VectorSweep::mapSums(Function function) {
  b.loop(b.upTo(sweep.width), width, [&](Index column) {
    Index offset = sums.getOffset(row - group.begin, column);
    b.store(function(b.load(sums.buffer, offset, {width, {}})), sums.buffer,
            offset, {width, {}});
  });
}

void VectorSweep::storeStatistics(Region &region) {
  Statistics statistics = getStatistics();
  Evaluator evaluator(b);
  evaluator.bind(region.getArgument(3), statistics.greatest);
  evaluator.evaluate(region, {head[0], head[1], row}, statistics.total);
}

void VectorSweep::emitGroup(ArrayRef<Index> indices, Span own) {
  head.assign(indices);
  rows = group = own;
  for (auto [factor, packed] : llvm::zip_equal(sweep.factors, packedRows)) {
    Operand plain(b, factor.lhs, head);
    Operand lhs =
        config.isPaired ? plain.getPaired(Operand::Axis::Columns) : plain;
    lhs.pack(group, b.upTo(lhs.getExtent(Operand::Axis::Columns)), rowCapacity,
             packed);
  }
  if (config.clearsSums)
    fillWithZeros(b, sums, group.size() + VectorUnit::tileRows,
                  b.index(llvm::alignTo(sweep.width, panelWidth)), width);
  if (sweep.isAttention())
    forEachRow([&] {
      setStatistics({getIdentity(b, Combiner::Max, type), b.constant(type, 0)});
    });
  build();
}
