//===- Sweep.cpp - Attention and chains on the host -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A group's packed rows, one block of weights and the sums lie in scratch
// space, which therefore does not grow with the sequence.
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelCommon/Sweep.h"
#include "Conversion/KernelToVector/Combine.h"
#include "Conversion/KernelToVector/Product.h"
#include "Conversion/KernelToVector/Roots.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;
using lowering::Sweep;

static constexpr int64_t rowsPerUnit = 48;
static constexpr int64_t unitsPerGroup = 5;

/// Smaller blocks follow a diagonal more closely, and a chain keeps two.
static int64_t getMaxBlockColumns(const Sweep &sweep) {
  return (sweep.attention ? 256 : 128) /
         (sweep.visibility.isDiagonal() ? 2 : 1);
}

namespace {
class VectorSweep final : public lowering::SweepBuilder {
public:
  VectorSweep(KernelBuilder &b, const Sweep &sweep, bool hasFewRows);
  void emit();

private:
  void unify(MutableArrayRef<Value> values) override { b.unify(values); }
  void forEachBlock(function_ref<void()> body) override;
  void multiply() override;
  void addWeightedValues() override;
  void storeSums() override {
    Operand(b, sweep.epilogue, head).consume(group, b.upTo(sweep.width), sums);
  }

  void forEachRow(function_ref<void()> body) override {
    b.loop(rows, 1, [&](Index index) {
      row = index;
      body();
    });
  }
  Value weigh(function_ref<Value(ArrayRef<Value>)> combine,
              Value greatest) override;
  Value mapWeights(Function function) override;
  void mapSums(Function function) override;
  Statistics getStatistics() override {
    return {b.load(maxima.buffer, row - group.begin),
            b.load(totals.buffer, row - group.begin)};
  }
  void setStatistics(Statistics statistics) override {
    b.store(statistics.greatest, maxima.buffer, row - group.begin);
    b.store(statistics.total, totals.buffer, row - group.begin);
  }
  void storeStatistics(Region &region) override;
  Value afterFirstBlock(Value value, Function update) override {
    return b.choose(
        hasSums(), [&] { return Values{update(value)}; },
        [&] { return Values{value}; })[0];
  }

  Value exp(Value value) override { return math::ExpOp::create(b, value); }
  Value multiplyAdd(Value lhs, Value rhs, Value addend) override {
    return b.add(arith::MulFOp::create(b, lhs, rhs), addend);
  }

  void startGroup();
  void run(const Product &product, int64_t depthCapacity);
  /// An i1 that says whether the sums hold anything yet.
  Value hasSums() {
    return clearsSums ? b.constant(b.getI1Type(), 1)
                      : columns.begin.isGreater(0);
  }

  Index getLimit(const Expr &limit, Index index) {
    return ExprEmitter(b, b.bounds, Values{head[0], head[1], index})
        .emitScalar(limit);
  }
  Span findVisibleColumns();
  Span findSeeingRows();
  Value showsAnything(Index index);
  Index skipMaskedRows(Span span);

  KernelBuilder &b;
  const kernel::Visibility &visibility;
  bool hasFewRows;
  /// Whether there are masks, and blocks for them to hide.
  bool looksAtMasks;
  /// If not, the first block sets the sums of every row that sees anything.
  bool clearsSums;
  Type type;
  int64_t width, panelWidth, rowCapacity, blockColumns;
  /// For each factor. The first one's products become the weights.
  SmallVector<Matrix, 2> packedRows, dots;
  Matrix sums, maxima, totals;

  /// Where the emitted code stands. `rows` are those of the group that see the
  /// block of `columns`, and all of them outside a block.
  SmallVector<Index> head;
  Span group, rows, columns;
  Index row;
};
} // namespace

VectorSweep::VectorSweep(KernelBuilder &b, const Sweep &sweep, bool hasFewRows)
    : SweepBuilder(b, sweep), b(b), visibility(sweep.visibility),
      hasFewRows(hasFewRows),
      looksAtMasks(
          !visibility.masks.empty() &&
          !b.bounds.isAtMost(sweep.columns, getMaxBlockColumns(sweep))),
      clearsSums(!sweep.attention || visibility.firstColumn || looksAtMasks),
      type(getAccumulatorType(sweep.operandType)), width(b.unit.getLanes(type)),
      panelWidth(b.unit.getPanelWidth(type)),
      rowCapacity(b.getCapacity(
          sweep.rows, hasFewRows ? maxFewRows : rowsPerUnit * unitsPerGroup)),
      blockColumns(
          b.getCapacity(sweep.columns, getMaxBlockColumns(sweep), panelWidth)) {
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
  if (sweep.attention) {
    maxima = b.allocate(type, rowCapacity, 1);
    totals = b.allocate(type, rowCapacity, 1);
  }
}

//===----------------------------------------------------------------------===//
// What is hidden
//===----------------------------------------------------------------------===//

/// Those that the group may see, in whole panels.
Span VectorSweep::findVisibleColumns() {
  Span visible = b.upTo(sweep.columns);
  if (const std::optional<Expr> &first = visibility.firstColumn)
    visible.begin =
        getLimit(*first, group.begin).max(0) / panelWidth * panelWidth;
  if (const std::optional<Expr> &end = visibility.endColumn)
    visible.end = visible.end.min(
        getLimit(*end, group.end - 1).max(0).ceilDiv(panelWidth) * panelWidth);
  return visible;
}

/// Returns an i1: whether the masks let a row see any of the block.
Value VectorSweep::showsAnything(Index index) {
  Region &region = sweep.factors.front().function;
  Value none = b.constant(getLaneType(b.getI1Type(), width), 0);
  auto look = [&](Index column, Lanes lanes, ValueRange seen) {
    Evaluator evaluator = Evaluator(b).along(region.getArgument(3), lanes);
    evaluator.bind(region, {head[0], head[1], index, column});
    for (Operation *op : visibility.maskOps)
      evaluator.emit(*op);
    Value shown = lanes.mask;
    for (Value mask : visibility.masks) {
      Value shows = b.spread(evaluator.lookup(mask), width);
      if (isa<FloatType>(mask.getType()))
        shows = arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, shows,
                                      b.constant(shows.getType(), -HUGE_VAL));
      shown = shown ? b.select(shown, shows, none) : shows;
    }
    return Values{arith::OrIOp::create(b, seen[0], shown)};
  };
  return b.isAny(b.vectorLoop(
      columns, width, isMultipleOf(sweep.columns, width), none, look)[0]);
}

/// Returns the first row of `span` that the masks let see any of the block, or
/// its end. So masks that hide nothing cost one look.
Index VectorSweep::skipMaskedRows(Span span) {
  Value rowIndex = sweep.factors.front().function.getArgument(2);
  bool varies = llvm::any_of(visibility.masks, [&](Value mask) {
    return kernel::dependsOn(mask, rowIndex);
  });
  auto test = [&](OpBuilder &, Location, ValueRange next) {
    Index index = b.index(next[0]);
    Value isFound = b.choose(
        index.isLess(span.end), [&] { return Values{showsAnything(index)}; },
        [&] { return Values{b.constant(b.getI1Type(), 1)}; })[0];
    scf::ConditionOp::create(
        b, arith::XOrIOp::create(b, isFound, b.constant(b.getI1Type(), 1)),
        next);
  };
  auto advance = [&](OpBuilder &, Location, ValueRange next) {
    scf::YieldOp::create(b, Value(varies ? b.index(next[0]) + 1 : span.end));
  };
  return b.index(scf::WhileOp::create(b, TypeRange(b.getIndexType()),
                                      Value(span.begin), test, advance)
                     .getResult(0));
}

Span VectorSweep::findSeeingRows() {
  Span seeing = group;
  if (const std::optional<Expr> &first = visibility.firstRow)
    seeing.begin = seeing.begin.max(getLimit(*first, columns.begin));
  if (const std::optional<Expr> &end = visibility.endRow)
    seeing.end = seeing.end.min(getLimit(*end, columns.end - 1));
  if (looksAtMasks)
    seeing.begin = skipMaskedRows(seeing);
  // The rest of a tile would get junk, so it is computed too.
  if (visibility.endRow)
    seeing = group.slice(seeing.begin,
                         seeing.size().max(0).ceilDiv(VectorUnit::tileRows) *
                             VectorUnit::tileRows);
  return seeing;
}

void VectorSweep::forEachBlock(function_ref<void()> body) {
  Span visible = findVisibleColumns();
  b.loop(visible, blockColumns, [&](Index first) {
    columns = visible.slice(first, blockColumns);
    rows = findSeeingRows();
    if (visibility.isDiagonal() || looksAtMasks)
      b.when(rows.begin.isLess(rows.end), body);
    else
      body();
  });
  rows = group;
}

//===----------------------------------------------------------------------===//
// Blocks and rows
//===----------------------------------------------------------------------===//

void VectorSweep::run(const Product &product, int64_t depthCapacity) {
  if (hasFewRows)
    product.emitFewRows(rowCapacity);
  else
    product.emitBlocked(depthCapacity, product.depth.begin,
                        product.columns.begin);
}

void VectorSweep::multiply() {
  for (auto [factor, packed, own] :
       llvm::zip_equal(sweep.factors, packedRows, dots)) {
    Operand rhs(b, factor.rhs, head, /*isTransposed=*/true);
    run({b, packed.from(rows.begin - group.begin, b.index(0)), rows.size(), rhs,
         b.upTo(factor.depth), columns, own, b.constant(b.getI1Type(), 0)},
        factor.depth);
  }
}

void VectorSweep::addWeightedValues() {
  Operand value(b, sweep.value, head);
  run({b, dots.front(), rows.size(), value, columns, b.upTo(sweep.width),
       sums.from(rows.begin - group.begin, b.index(0)), hasSums()},
      blockColumns);
}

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
      weights = maskWithIdentity(b, Combiner::Max, weights, lanes);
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

void VectorSweep::startGroup() {
  for (auto [factor, packed] : llvm::zip_equal(sweep.factors, packedRows))
    Operand(b, factor.lhs, head)
        .pack(group, b.upTo(factor.depth), rowCapacity, packed);
  if (clearsSums)
    fillWithZeros(b, sums, group.size() + VectorUnit::tileRows,
                  b.index(llvm::alignTo(sweep.width, panelWidth)), width);
  if (sweep.attention)
    forEachRow([&] {
      setStatistics({getIdentity(b, Combiner::Max, type), b.constant(type, 0)});
    });
}

void VectorSweep::emit() {
  int64_t depth = sweep.width;
  for (const Sweep::Factor &factor : sweep.factors)
    depth += factor.depth;
  Expr cycles = floorDiv(
      min(sweep.rows + 2, rowsPerUnit) * (sweep.columns + 16) * depth, 16);
  b.forEachGroup({sweep.batch, sweep.heads, ceilDiv(sweep.rows, rowsPerUnit)},
                 KernelBuilder::getGrain(cycles), unitsPerGroup,
                 [&](ArrayRef<Index> indices, Span units) {
                   head.assign(indices);
                   rows = group = b.upTo(sweep.rows)
                                      .slice(units.begin * rowsPerUnit,
                                             units.size() * rowsPerUnit);
                   startGroup();
                   build();
                 });
}

void host::lowerAttention(KernelBuilder &b, kernel::AttentionOp op,
                          bool hasFewRows) {
  VectorSweep(b, Sweep(op), hasFewRows).emit();
}

void host::lowerChain(KernelBuilder &b, kernel::ChainOp op) {
  VectorSweep(b, Sweep(op), /*hasFewRows=*/false).emit();
}
