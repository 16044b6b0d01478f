//===- PagedManyRows.cpp - Many queries over pages ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Everything is transposed: each lane has a query, and the queries are the
// microkernel's panels. So they are packed once, the softmax never combines
// lanes, and each panel stops at the last key that it sees.
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/Combine.h"
#include "Conversion/KernelToVector/PagedUnits.h"
#include "Conversion/KernelToVector/Product.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;
using lowering::Sweep;
using Axis = Operand::Axis;

static constexpr int64_t keysPerBlock = PagedUnit::keysPerBlock;

namespace {
class ManyRowsSweep final : public lowering::SweepBuilder {
public:
  ManyRowsSweep(KernelBuilder &b, const Sweep &sweep, const PagedUnit &unit,
                SeenKeys seen);
  void emit();

private:
  void unify(MutableArrayRef<Value> values) override { b.unify(values); }
  void forEachBlock(function_ref<void()> body) override;
  void multiply() override;
  void addWeightedValues() override;
  void storeSums() override;

  void forEachRow(function_ref<void()> body) override;
  Value weigh(function_ref<Value(ArrayRef<Value>)> combine,
              Value greatest) override;
  Value mapWeights(Function function) override;
  void mapSums(Function function) override;
  Statistics getStatistics() override {
    return {load(getOwn(statistics), 0), load(getOwn(statistics), 1)};
  }
  void setStatistics(Statistics latest) override {
    store(latest.greatest, getOwn(statistics), b.index(0));
    store(latest.total, getOwn(statistics), b.index(1));
  }
  void storeStatistics(Region &region) override;

  Value exp(Value value) override { return math.exp(value); }
  Value multiplyAdd(Value lhs, Value rhs, Value addend) override {
    return b.add(arith::MulFOp::create(b, lhs, rhs), addend);
  }

  /// One matrix for each panel of the unit.
  struct Panels {
    Matrix first;
    int64_t height = 0;
  };
  Panels allocatePanels(int64_t height);
  Matrix getOwn(const Panels &panels) {
    return panels.first.from(getPlace() / panelWidth * panels.height,
                             b.index(0));
  }
  /// Where the panel starts in the unit.
  Index getPlace() { return panel.begin - unit.rows.begin; }
  Value load(const Matrix &matrix, int64_t row) {
    return load(matrix, b.index(row));
  }
  Value load(const Matrix &matrix, Index row) {
    return b.load(matrix.buffer, matrix.getOffset(row, b.index(0)),
                  {panelWidth, {}});
  }
  void store(Value value, const Matrix &matrix, Index row) {
    b.store(value, matrix.buffer, matrix.getOffset(row, b.index(0)),
            {panelWidth, {}});
  }
  void packKeys();
  void packValues();
  void run(const Matrix &lhs, const Matrix &rhs, const Matrix &result,
           Index count, Index steps, bool accumulate);

  KernelBuilder &b;
  const PagedUnit &unit;
  SeenKeys seen;
  const Sweep::Factor &factor;
  PagedMath math;
  PagedRows keyRows, valueRows;
  Type type;
  int64_t lanes, panelWidth, packing, depth;
  Panels queries, sums, statistics;
  /// `staged` holds rows of values or sums, on their way through a transpose.
  Matrix keys, values, weights, staged;

  /// Where the emitted code stands: the rows being worked on, a panel of those,
  /// a block of keys, and those of them that the panel may see.
  Span rows, panel, block, visible;
};
} // namespace

ManyRowsSweep::ManyRowsSweep(KernelBuilder &b, const Sweep &sweep,
                             const PagedUnit &unit, SeenKeys seen)
    : SweepBuilder(b, sweep), b(b), unit(unit), seen(seen),
      factor(sweep.factors.front()), math(b, sweep),
      keyRows{b, factor.rhs, unit.head}, valueRows{b, sweep.value, unit.head},
      type(math.type), lanes(math.lanes),
      panelWidth(b.unit.getPanelWidth(type)), packing(math.getPacking()),
      depth(factor.depth / packing), rows(unit.rows) {
  queries = allocatePanels(llvm::alignTo(depth, 4));
  sums = allocatePanels(sweep.width + VectorUnit::tileRows);
  statistics = allocatePanels(2);
  keys = b.allocate(type, keysPerBlock, getPaddedStride(depth));
  values = b.allocate(type, roundUp(sweep.width, 4),
                      getPaddedStride(keysPerBlock / packing));
  weights = b.allocate(type, keysPerBlock + VectorUnit::tileRows, panelWidth);
  staged = b.allocate(type, panelWidth, getPaddedStride(sweep.width));
}

ManyRowsSweep::Panels ManyRowsSweep::allocatePanels(int64_t height) {
  int64_t count =
      b.getCapacity(sweep.rows, PagedUnit::maxRows, panelWidth) / panelWidth;
  return {b.allocate(type, count * height, panelWidth), height};
}

void ManyRowsSweep::forEachRow(function_ref<void()> body) {
  b.loop(rows, panelWidth, [&](Index first) {
    Span outer = std::exchange(panel, rows.slice(first, panelWidth));
    body();
    panel = outer;
  });
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

/// Passes the first column of each vector, and how many it has.
static void forEachVector(KernelBuilder &b, int64_t size, int64_t lanes,
                          function_ref<void(Index, int64_t)> body) {
  int64_t rest = size % lanes;
  b.loop(b.upTo(size - rest), lanes, [&](Index first) { body(first, lanes); });
  if (rest > 0)
    body(b.index(size - rest), rest);
}

void ManyRowsSweep::packKeys() {
  b.loop(block, 1, [&](Index key) {
    forEachVector(b, depth, lanes, [&](Index first, int64_t count) {
      b.store(math.readKey(keyRows, key, first, count), keys.buffer,
              keys.getOffset(key - block.begin, first), {lanes, {}});
    });
  });
}

void ManyRowsSweep::packValues() {
  Span steps = b.upTo(block.size().ceilDiv(packing));
  b.loop(steps, lanes, [&](Index first) {
    Span strip = steps.slice(first, lanes);
    b.loop(strip, 1, [&](Index step) {
      Index key = block.begin + step * packing;
      Index partner = (key + 1).min(block.end - 1);
      forEachVector(b, sweep.width, lanes, [&](Index column, int64_t count) {
        b.store(math.readValue(valueRows, key, partner, column, count),
                staged.buffer, staged.getOffset(step - first, column),
                {lanes, {}});
      });
    });
    transpose(b, staged, strip.size(), b.index(sweep.width),
              values.from(b.index(0), first));
  });
}

void ManyRowsSweep::forEachBlock(function_ref<void()> body) {
  auto read = [&](Value table, Index row) {
    return b.index(b.toIndex(b.load(table, row - unit.rows.begin)));
  };
  unit.forEachBlock(b, [&](Span own) {
    block = own;
    packKeys();
    packValues();
    forEachRow([&] {
      Index last = panel.end - 1;
      Index end = read(seen.firsts, last) + read(seen.counts, last);
      visible = {block.begin, block.end.min(end)};
      rows = panel;
      b.when(
          read(seen.firsts, panel.begin).max(block.begin).isLess(visible.end),
          body);
      rows = unit.rows;
    });
  });
}

void ManyRowsSweep::run(const Matrix &lhs, const Matrix &rhs,
                        const Matrix &result, Index count, Index steps,
                        bool accumulate) {
  Prefetch nothing{rhs.buffer, rhs.offset, b.index(0), b.index(0)};
  multiplyByPanel(b, lhs, /*rowStarts=*/{}, rhs, result,
                  {count, panel.size(), steps, math.isPaired},
                  b.constant(b.getI1Type(), accumulate), nothing);
}

void ManyRowsSweep::multiply() {
  run(keys, getOwn(queries), weights, visible.size(), b.index(depth),
      /*accumulate=*/false);
}

void ManyRowsSweep::addWeightedValues() {
  run(values, weights, getOwn(sums), b.index(sweep.width),
      visible.size().ceilDiv(packing), /*accumulate=*/true);
}

void ManyRowsSweep::storeSums() {
  Span columns = b.upTo(sweep.width);
  forEachRow([&] {
    b.loop(columns, lanes, [&](Index first) {
      transpose(b, getOwn(sums).from(first, b.index(0)),
                columns.slice(first, lanes).size(), panel.size(),
                staged.from(b.index(0), first));
    });
    Operand(b, sweep.epilogue, unit.head).consume(panel, columns, staged);
  });
}

//===----------------------------------------------------------------------===//
// The softmax
//===----------------------------------------------------------------------===//

/// The greatest weight ignores NaN, which the total keeps.
Value ManyRowsSweep::weigh(function_ref<Value(ArrayRef<Value>)> combine,
                           Value greatest) {
  Lanes active = b.firstLanes(panel.size(), panelWidth);
  Value counts = b.load(seen.counts, getPlace(), active);
  Value start = arith::IndexCastOp::create(b, b.getI32Type(), block.begin);
  Value places =
      apply<arith::SubIOp>(start, b.load(seen.firsts, getPlace(), active));
  auto weighKey = [&](Index key, ValueRange before) {
    Value scores = Operand(b, factor.function, unit.head)
                       .evaluate(panel.begin, block.begin + key, Axis::Rows,
                                 active, load(weights, key));
    scores = hideScores(b, combine(scores), before[1], counts);
    store(scores, weights, key);
    Value isGreater =
        arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, scores, before[0]);
    return Values{b.select(isGreater, scores, before[0]),
                  b.add(before[1], b.constant(counts.getType(), 1))};
  };
  return b.loop(b.upTo(visible.size().ceilDiv(packing) * packing), 1,
                {greatest, places}, weighKey)[0];
}

/// This loop has the time to fetch the next block.
Value ManyRowsSweep::mapWeights(Function function) {
  auto mapStep = [&](Index step, ValueRange before) {
    Index later = block.end + step * packing;
    b.when(PagedRows::startsBurst(later), [&] {
      keyRows.prefetch(later, unit.keys.end, b.index(0), factor.depth);
      valueRows.prefetch(later, unit.keys.end, b.index(0), sweep.width);
    });
    Values mapped;
    for (int64_t i : llvm::seq(packing))
      mapped.push_back(function(load(weights, step * packing + i)));
    if (math.isPaired) {
      Value low = math.roundWeights(mapped[0], 0);
      Value bits = apply<arith::OrIOp>(low, math.roundWeights(mapped[1], 1));
      mapped[0] = arith::BitcastOp::create(b, before[0].getType(), bits);
    }
    store(mapped[0], weights, step);
    return Values{math.addWeights(mapped[0], before[0])};
  };
  Value zeros = b.constant(getLaneType(type, panelWidth), 0);
  return b.loop(b.upTo(visible.size().ceilDiv(packing)), 1, zeros, mapStep)[0];
}

void ManyRowsSweep::mapSums(Function function) {
  Matrix own = getOwn(sums);
  b.loop(b.upTo(sweep.width), 1, [&](Index column) {
    store(function(load(own, column)), own, column);
  });
}

void ManyRowsSweep::storeStatistics(Region &region) {
  Matrix own = getOwn(statistics);
  b.loop(panel, 1, [&](Index row) {
    auto read = [&](int64_t which) {
      return b.load(own.buffer,
                    own.getOffset(b.index(which), row - panel.begin));
    };
    Evaluator evaluator(b);
    evaluator.bind(region.getArgument(3), read(0));
    evaluator.evaluate(region, {unit.head[0], unit.head[1], row}, read(1));
  });
}

void ManyRowsSweep::emit() {
  auto clear = [&](const Panels &panels) {
    fillWithZeros(b, getOwn(panels), b.index(panels.height),
                  b.index(panelWidth), panelWidth);
  };
  forEachRow([&] {
    // Stale scratch may hold subnormal numbers, which some CPUs are slow on.
    b.when(panel.size().isLess(panelWidth), [&] { clear(queries); });
    Operand plain(b, factor.lhs, unit.head, /*isTransposed=*/true);
    (math.isPaired ? plain.getPaired(Axis::Rows) : plain)
        .pack(b.upTo(depth), panel, depth, getOwn(queries));
    clear(sums);
    setStatistics({getIdentity(b, Combiner::Max, type), b.constant(type, 0)});
  });
  build();
}

void host::attendWithManyRows(KernelBuilder &b, const Sweep &sweep,
                              const PagedUnit &unit, SeenKeys seen) {
  ManyRowsSweep(b, sweep, unit, seen).emit();
}
