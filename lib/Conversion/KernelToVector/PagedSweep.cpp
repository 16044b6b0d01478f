//===- PagedSweep.cpp - Attention over pages ------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A step mixes runs of one token with long ones, so each group of rows chooses
// its products as it runs: few rows read the pages in place, and many pack them
// for the microkernel.
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/PageProducts.h"
#include "Conversion/KernelToVector/Roots.h"
#include "Conversion/KernelToVector/VectorSweep.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;
using lowering::Sweep;
using Axis = Operand::Axis;

static constexpr int64_t rowsPerUnit = 96, keysPerBlock = 128;
/// More rows than this repay the packing of a block.
static constexpr int64_t maxRowsInPlace = 8;

namespace {
/// Some rows of one head, and the keys that any of them sees. Either may be
/// empty.
struct Unit {
  SmallVector<Index> head;
  Span rows, keys;
};

class PagedSweep final : public VectorSweep {
public:
  PagedSweep(KernelBuilder &b, const Sweep &sweep, kernel::PagedAttentionOp op)
      : VectorSweep(b, sweep,
                    {rowsPerUnit, keysPerBlock, /*clearsSums=*/true,
                     /*isPaired=*/b.unit.multipliesPairs &&
                         sweep.operandType.isBF16() &&
                         op.getHeadSize() % 2 == 0}),
        op(op), pageKeys(op.getPageAttr().getInt()),
        firsts(b.allocate(b.getI32Type(), 1, rowCapacity).buffer),
        ends(b.allocate(b.getI32Type(), 1, rowCapacity).buffer) {}
  void emit();

private:
  void forEachBlock(function_ref<void()> body) override;
  void multiply() override;
  void addWeightedValues() override;
  Value hide(Value scores, Index column, Lanes lanes) override;

  Index evaluate(Region &region, ArrayRef<Index> indices) {
    return b.index(Evaluator(b).evaluate(region, indices));
  }
  Value narrow(Index index) {
    return arith::IndexCastOp::create(b, b.getI32Type(), index);
  }
  Unit findUnit(Index number, ArrayRef<Expr> extents);
  void tabulateLimits();

  void branchOnRows(function_ref<void()> onFew, function_ref<void()> onMany);
  void forEachPage(Span keys,
                   function_ref<void(const PageProducts &, Index)> body);
  Matrix locate(Region &region, ArrayRef<Index> ofHead, Index key);
  Matrix locateLaterKeys(Index key);
  Matrix getSeeing(const Matrix &ofGroup) {
    return ofGroup.from(rows.begin - group.begin, b.index(0));
  }
  Matrix getWeights(Index key) {
    return dots.front().from(b.index(0), key - columns.begin);
  }
  void addInPlace(Span keys);
  void pairWeights();

  kernel::PagedAttentionOp op;
  int64_t pageKeys;
  /// For each row of the group, the keys that it sees.
  Value firsts, ends;
  /// The next unit has no keys if it may fall to another thread.
  Unit unit, nextUnit;
};
} // namespace

//===----------------------------------------------------------------------===//
// What is hidden
//===----------------------------------------------------------------------===//

/// The last rows see the most, so they come first, and runs that have no such
/// rows are spread thinly among the others.
Unit PagedSweep::findUnit(Index number, ArrayRef<Expr> extents) {
  SmallVector<Index> at = b.delinearize(number, extents);
  Span own =
      b.upTo(evaluate(op.getCount(), at[1]))
          .slice((b.size(extents[0]) - 1 - at[0]) * rowsPerUnit, rowsPerUnit);
  auto findKeys = [&] {
    Index first = evaluate(op.getFirst(), {at[1], at[2], own.begin});
    Index end = evaluate(op.getEnd(), {at[1], at[2], own.end - 1});
    return Values{first / panelWidth * panelWidth,
                  b.select(first.isLess(end), end, b.index(0))};
  };
  Values keys = b.choose(own.begin.isLess(own.end), findKeys,
                         [&] { return Values(2, b.index(0)); });
  return {{at[1], at[2]}, own, {b.index(keys[0]), b.index(keys[1])}};
}

void PagedSweep::tabulateLimits() {
  b.loop(unit.rows, 1, [&](Index index) {
    SmallVector<Index> at = {unit.head[0], unit.head[1], index};
    Index end = evaluate(op.getEnd(), at);
    Index first = evaluate(op.getFirst(), at).min(end);
    b.store(narrow(first), firsts, index - unit.rows.begin);
    b.store(narrow(end), ends, index - unit.rows.begin);
  });
}

Value PagedSweep::hide(Value scores, Index column, Lanes) {
  Value first = b.load(firsts, row - group.begin);
  Value count = apply<arith::SubIOp>(b.load(ends, row - group.begin), first);
  Value start = apply<arith::SubIOp>(narrow(column), first);
  Value places =
      apply<arith::AddIOp>(b.getLaneNumbers(b.getI32Type(), width), start);
  Value isSeen = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, places,
                                       b.spread(count, width));
  return b.select(isSeen, scores, b.constant(scores.getType(), -HUGE_VAL));
}

void PagedSweep::forEachBlock(function_ref<void()> body) {
  auto skipRow = [&](Index index, ValueRange begin) {
    Index end = b.index(b.toIndex(b.load(ends, index - group.begin)));
    return Values{b.select(columns.begin.isLess(end), begin[0], index + 1)};
  };
  b.loop(unit.keys, blockColumns, [&](Index first) {
    columns = unit.keys.slice(first, blockColumns);
    rows.begin = b.index(b.loop(group, 1, Value(group.begin), skipRow)[0]);
    body();
  });
  rows = group;
}

//===----------------------------------------------------------------------===//
// Pages
//===----------------------------------------------------------------------===//

/// Passes the first key that each page has of `keys`.
void PagedSweep::forEachPage(
    Span keys, function_ref<void(const PageProducts &, Index)> body) {
  int64_t tileRows = choosePageTileRows(
      b.unit, std::max<int64_t>(sweep.rows.getKnownDivisor(), 1));
  b.loop({keys.begin / pageKeys * pageKeys, keys.end}, pageKeys,
         [&](Index start) {
           Span own = keys.slice(start, pageKeys);
           own.begin = own.begin.max(keys.begin);
           body({b, rows.size(), own.size(), tileRows, op.getHeadSize(),
                 sweep.width},
                own.begin);
         });
}

/// The rows of a page, from `key` on.
Matrix PagedSweep::locate(Region &region, ArrayRef<Index> ofHead, Index key) {
  kernel::LoadOp load = kernel::matchPlainLoad(region);
  Evaluator evaluator(b);
  evaluator.bind(region, {ofHead[0], ofHead[1], key, b.index(0)});
  for (Operation &step :
       llvm::make_range(region.front().begin(), load->getIterator()))
    evaluator.emit(step);

  auto getOffset = [&](int64_t pageRow) {
    return load.getExpr().substitute(
        [&](const Expr::Atom &atom) -> std::optional<Expr> {
          if (atom.kind != Expr::Atom::Kind::Variable)
            return std::nullopt;
          bool isKey =
              load.getIndices()[atom.position] == region.getArgument(2);
          return isKey ? pageRow : 0;
        });
  };
  return {evaluator.lookup(load.getBuffer()), evaluator.getOffset(load),
          b.size(getOffset(1) - getOffset(0))};
}

/// The keys at the same place in the next block, which may be the first of the
/// next unit. Without any, gives those that have just been read.
Matrix PagedSweep::locateLaterKeys(Index key) {
  auto pick = [&](Value condition, Index onTrue, Index onFalse) {
    return b.index(b.select(condition, onTrue, onFalse));
  };
  Value continues = columns.end.isLess(unit.keys.end);
  Index later =
      pick(continues, columns.end, nextUnit.keys.begin) + (key - columns.begin);
  Value exists =
      later.isLess(pick(continues, unit.keys.end, nextUnit.keys.end));
  SmallVector<Index> ofHead;
  for (auto [own, next] : llvm::zip_equal(unit.head, nextUnit.head))
    ofHead.push_back(pick(exists, pick(continues, own, next), own));
  return locate(op.getKey(), ofHead, pick(exists, later, key));
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

void PagedSweep::branchOnRows(function_ref<void()> onFew,
                              function_ref<void()> onMany) {
  if (rowCapacity <= maxRowsInPlace)
    return onFew();
  b.branch(rows.size().isGreater(maxRowsInPlace), onMany, onFew);
}

void PagedSweep::multiply() {
  Matrix queries = getSeeing(packedRows.front());
  auto inPlace = [&] {
    int64_t keysPerStep = std::gcd(pageKeys, std::min<int64_t>(width, 4));
    forEachPage(columns, [&](const PageProducts &page, Index key) {
      Matrix keys = locate(op.getKey(), head, key);
      page.multiply(queries, keys, getWeights(key),
                    locate(op.getValue(), head, key), keysPerStep,
                    config.isPaired);
    });
  };
  auto packed = [&] {
    Operand plain(b, op.getKey(), head, /*isTransposed=*/true);
    Operand keys = config.isPaired ? plain.getPaired(Axis::Rows) : plain;
    int64_t depth = op.getHeadSize() / (config.isPaired ? 2 : 1);
    Product{b,
            queries,
            rows.size(),
            keys,
            b.upTo(depth),
            columns,
            dots.front(),
            b.constant(b.getI1Type(), 0)}
        .emitBlocked(depth, b.index(0), columns.begin);
  };
  branchOnRows(inPlace, packed);
}

void PagedSweep::addInPlace(Span keys) {
  forEachPage(keys, [&](const PageProducts &page, Index key) {
    Matrix weights = getWeights(key), values = locate(op.getValue(), head, key);
    Matrix laterKeys = locateLaterKeys(key);
    page.addWeighted(weights, values, getSeeing(sums), laterKeys);
  });
}

/// Rounds the weights to bf16, two to each element at the start of their row.
void PagedSweep::pairWeights() {
  const Matrix &weights = dots.front();
  b.loop(b.upTo(rows.size()), 1, [&](Index index) {
    b.loop(b.upTo(columns.size()), 2 * width, [&](Index column) {
      Index offset = weights.getOffset(index, column);
      Value low = b.load(weights.buffer, offset, {width, {}});
      Value high = b.load(weights.buffer, offset + width, {width, {}});
      auto halves = LLVM::CallIntrinsicOp::create(
          b, getLaneType(b.getBF16Type(), 2 * width),
          b.getStringAttr("llvm.x86.avx512bf16.cvtne2ps2bf16.512"),
          ValueRange{high, low});
      Value pairs =
          vector::BitCastOp::create(b, low.getType(), halves.getResult(0));
      b.store(pairs, weights.buffer, weights.getOffset(index, column / 2),
              {width, {}});
    });
  });
}

void PagedSweep::addWeightedValues() {
  auto add = [&](const Operand &values, Span depth) {
    Product{b,     dots.front(),        rows.size(),     values,
            depth, b.upTo(sweep.width), getSeeing(sums), hasSums()}
        .emitBlocked(blockColumns, depth.begin, b.index(0));
  };
  auto packed = [&] {
    Operand values(b, sweep.value, head);
    if (!config.isPaired)
      return add(values, columns);
    // The row after an odd last one may hold NaN, so they make no pair.
    Index pairedEnd = columns.end / 2 * 2;
    b.when(pairedEnd.isLess(columns.end),
           [&] { addInPlace({pairedEnd, columns.end}); });
    pairWeights();
    add(values.getPaired(Axis::Rows), {columns.begin / 2, columns.end / 2});
  };
  branchOnRows([&] { addInPlace(columns); }, packed);
}

void PagedSweep::emit() {
  SmallVector<Expr> extents = {ceilDiv(sweep.rows, rowsPerUnit), sweep.batch,
                               sweep.heads};
  Expr cycles =
      floorDiv(min(sweep.rows + 2, rowsPerUnit) * (sweep.columns + 16) *
                   (op.getHeadSize() + sweep.width),
               16);
  Span own = b.distribute(product(extents), KernelBuilder::getGrain(cycles));
  b.loop(own, 1, [&](Index number) {
    unit = findUnit(number, extents);
    b.when(unit.rows.begin.isLess(unit.rows.end), [&] {
      nextUnit = findUnit((number + 1).min(own.end - 1), extents);
      nextUnit.keys.end = b.index(b.select((number + 1).isLess(own.end),
                                           nextUnit.keys.end, b.index(0)));
      tabulateLimits();
      emitGroup(unit.head, unit.rows);
    });
  });
}

void host::lowerPagedAttention(KernelBuilder &b, kernel::PagedAttentionOp op) {
  PagedSweep(b, Sweep(op), op).emit();
}
