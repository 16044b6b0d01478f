//===- Sweep.cpp - Attention and chains on the host -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/Combine.h"
#include "Conversion/KernelToVector/Roots.h"
#include "Conversion/KernelToVector/VectorSweep.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;
using lowering::Sweep;

static constexpr int64_t rowsPerUnit = 48;
static constexpr int64_t unitsPerGroup = 5;

/// Smaller blocks follow a diagonal more closely, and a chain keeps two.
static int64_t getMaxBlockColumns(const Sweep &sweep) {
  return (sweep.isAttention() ? 256 : 128) /
         (sweep.visibility.isDiagonal() ? 2 : 1);
}

/// Whether there are masks, and blocks for them to hide.
static bool looksAtMasks(const KernelBuilder &b, const Sweep &sweep) {
  return !sweep.visibility.masks.empty() &&
         !b.bounds.isAtMost(sweep.columns, getMaxBlockColumns(sweep));
}

namespace {
class DenseSweep final : public VectorSweep {
public:
  DenseSweep(KernelBuilder &b, const Sweep &sweep, bool hasFewRows)
      : VectorSweep(b, sweep,
                    {hasFewRows ? maxFewRows : rowsPerUnit * unitsPerGroup,
                     getMaxBlockColumns(sweep),
                     /*clearsSums=*/!sweep.isAttention() ||
                         sweep.visibility.firstColumn ||
                         looksAtMasks(b, sweep)}),
        visibility(sweep.visibility), hasFewRows(hasFewRows) {}
  void emit();

private:
  void forEachBlock(function_ref<void()> body) override;
  void multiply() override;
  void addWeightedValues() override;
  Value hide(Value scores, Index, Lanes lanes) override {
    return maskWithIdentity(b, Combiner::Max, scores, lanes);
  }

  void run(const Product &product, int64_t depthCapacity);
  Index getLimit(const Expr &limit, Index index) {
    return ExprEmitter(b, b.bounds, Values{head[0], head[1], index})
        .emitScalar(limit);
  }
  Span findVisibleColumns();
  Span findSeeingRows();
  Value showsAnything(Index index);
  Index skipMaskedRows(Span span);

  const kernel::Visibility &visibility;
  bool hasFewRows;
};
} // namespace

//===----------------------------------------------------------------------===//
// What is hidden
//===----------------------------------------------------------------------===//

/// Those that the group may see, in whole panels.
Span DenseSweep::findVisibleColumns() {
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
Value DenseSweep::showsAnything(Index index) {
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
Index DenseSweep::skipMaskedRows(Span span) {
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

Span DenseSweep::findSeeingRows() {
  Span seeing = group;
  if (const std::optional<Expr> &first = visibility.firstRow)
    seeing.begin = seeing.begin.max(getLimit(*first, columns.begin));
  if (const std::optional<Expr> &end = visibility.endRow)
    seeing.end = seeing.end.min(getLimit(*end, columns.end - 1));
  if (looksAtMasks(b, sweep))
    seeing.begin = skipMaskedRows(seeing);
  // The rest of a tile would get junk, so it is computed too.
  if (visibility.endRow)
    seeing = group.slice(seeing.begin,
                         seeing.size().max(0).ceilDiv(VectorUnit::tileRows) *
                             VectorUnit::tileRows);
  return seeing;
}

void DenseSweep::forEachBlock(function_ref<void()> body) {
  Span visible = findVisibleColumns();
  b.loop(visible, blockColumns, [&](Index first) {
    columns = visible.slice(first, blockColumns);
    rows = findSeeingRows();
    if (visibility.isDiagonal() || looksAtMasks(b, sweep))
      b.when(rows.begin.isLess(rows.end), body);
    else
      body();
  });
  rows = group;
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

void DenseSweep::run(const Product &product, int64_t depthCapacity) {
  if (hasFewRows)
    product.emitFewRows(rowCapacity);
  else
    product.emitBlocked(depthCapacity, product.depth.begin,
                        product.columns.begin);
}

void DenseSweep::multiply() {
  for (auto [factor, packed, own] :
       llvm::zip_equal(sweep.factors, packedRows, dots)) {
    Operand rhs(b, factor.rhs, head, /*isTransposed=*/true);
    run({b, packed.from(rows.begin - group.begin, b.index(0)), rows.size(), rhs,
         b.upTo(factor.depth), columns, own, b.constant(b.getI1Type(), 0)},
        factor.depth);
  }
}

void DenseSweep::addWeightedValues() {
  Operand value(b, sweep.value, head);
  run({b, dots.front(), rows.size(), value, columns, b.upTo(sweep.width),
       sums.from(rows.begin - group.begin, b.index(0)), hasSums()},
      blockColumns);
}

void DenseSweep::emit() {
  int64_t depth = sweep.width;
  for (const Sweep::Factor &factor : sweep.factors)
    depth += factor.depth;
  Expr cycles = floorDiv(
      min(sweep.rows + 2, rowsPerUnit) * (sweep.columns + 16) * depth, 16);
  b.forEachGroup({sweep.batch, sweep.heads, ceilDiv(sweep.rows, rowsPerUnit)},
                 KernelBuilder::getGrain(cycles), unitsPerGroup,
                 [&](ArrayRef<Index> indices, Span units) {
                   emitGroup(indices, b.upTo(sweep.rows)
                                          .slice(units.begin * rowsPerUnit,
                                                 units.size() * rowsPerUnit));
                 });
}

void host::lowerAttention(KernelBuilder &b, kernel::AttentionOp op,
                          bool hasFewRows) {
  DenseSweep(b, Sweep(op), hasFewRows).emit();
}

void host::lowerChain(KernelBuilder &b, kernel::ChainOp op) {
  DenseSweep(b, Sweep(op), /*hasFewRows=*/false).emit();
}
