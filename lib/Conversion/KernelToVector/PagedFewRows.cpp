//===- PagedFewRows.cpp - Few queries over pages --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The products read the pages where they lie, and rearrange them in registers.
// They are bound by memory, so each fetches what the other needs next, a row
// for each of its own.
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/PagedUnits.h"
#include "Conversion/KernelToVector/VectorSweep.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;
using lowering::Sweep;

/// The vectors of values that each row of a tile sums into.
static constexpr int64_t tileVectors = 4;

namespace {
class FewRowsSweep final : public VectorSweep {
public:
  FewRowsSweep(KernelBuilder &b, const Sweep &sweep, const PagedUnit &unit,
               SeenKeys seen, const PagedUnit &next)
      : VectorSweep(b, sweep,
                    {b.unit.getLanes(), PagedUnit::keysPerBlock,
                     /*clearsSums=*/true, PagedMath(b, sweep).isPaired}),
        unit(unit), next(next), seen(seen), math(b, sweep),
        keys{b, sweep.factors.front().rhs, unit.head},
        values{b, sweep.value, unit.head},
        headSize(sweep.factors.front().depth),
        depth(headSize / math.getPacking()),
        weights(math.isPaired ? b.allocate(type, rowCapacity, blockColumns / 2)
                              : dots.front()) {}
  void emit() { emitGroup(unit.head, unit.rows); }

private:
  void forEachBlock(function_ref<void()> body) override {
    unit.forEachBlock(b, [&](Span block) {
      columns = block;
      body();
    });
  }
  void multiply() override;
  void addWeightedValues() override;
  Value hide(Value scores, Index column, Lanes lanes) override;
  Value mapWeights(Function function) override;
  Value exp(Value value) override { return math.exp(value); }

  /// Cuts the heads that share keys into even tiles.
  int64_t chooseTileRows(int64_t most) const {
    int64_t count = std::max<int64_t>(sweep.rows.getKnownDivisor(), 1);
    return llvm::divideCeil(count, llvm::divideCeil(count, most));
  }
  /// Rows past the end repeat the last one.
  Value spreadElement(const Matrix &matrix, Index ownRow, Index column) {
    Index offset = matrix.getOffset(ownRow.min(rows.size() - 1), column);
    return b.spread(b.load(matrix.buffer, offset), width);
  }
  Values addProducts(Index firstRow, Index firstKey, Index first, int64_t count,
                     ValueRange before);
  void prefetchKeys(Index key, Index column, int64_t count);
  void addWeightedTile(Index firstRow, int64_t tileRows, Index column,
                       int64_t count);

  const PagedUnit &unit, &next;
  SeenKeys seen;
  PagedMath math;
  PagedRows keys, values;
  int64_t headSize, depth;
  /// As the product with the values takes them.
  Matrix weights;
};
} // namespace

//===----------------------------------------------------------------------===//
// Queries times keys
//===----------------------------------------------------------------------===//

/// Transposes as many vectors as they have lanes: within 128 bits, and then
/// those pieces as wholes. Each such shuffle is one instruction.
static Values transposeVectors(LoopBuilder &b, ArrayRef<Value> vectors) {
  auto lanes = static_cast<int64_t>(vectors.size());
  int64_t side = 128 / getElementTypeOrSelf(vectors[0]).getIntOrFloatBitWidth();
  Values turned;
  for (int64_t first = 0; first < lanes; first += side)
    llvm::append_range(turned,
                       transposeSquares(b, Values(vectors.slice(first, side))));
  for (int64_t pieces = lanes / side; pieces > 1; pieces /= 2) {
    Values next;
    for (int64_t i : llvm::seq(lanes)) {
      int64_t parity = i / (lanes / 2), place = i % (lanes / 2);
      auto mask = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t lane) {
        return ((lane / side * 2 + parity) * side) + (lane % side);
      });
      int64_t low = (place / side * 2 * side) + (place % side);
      next.push_back(
          vector::ShuffleOp::create(b, turned[low], turned[low + side], mask));
    }
    turned = next;
  }
  return turned;
}

/// Adds `count` steps of the depth, from `first` on, to a vector for each row
/// of a tile, whose lanes are keys.
Values FewRowsSweep::addProducts(Index firstRow, Index firstKey, Index first,
                                 int64_t count, ValueRange before) {
  Values ofKeys;
  for (int64_t lane : llvm::seq(width)) {
    Index key = firstKey + lane;
    if (!isMultipleOf(sweep.columns, width))
      key = key.min(columns.end - 1);
    ofKeys.push_back(math.readKey(keys, key, first, count));
  }
  Values ofSteps = transposeVectors(b, ofKeys), tile = before;
  for (int64_t step : llvm::seq(count))
    for (auto [i, dot] : llvm::enumerate(tile))
      dot = math.multiplyAdd(
          spreadElement(packedRows.front(), firstRow + i, first + step),
          ofSteps[step], dot);
  return tile;
}

void FewRowsSweep::multiply() {
  int64_t tileRows = chooseTileRows(b.unit.registers / 4);
  int64_t whole = depth / width, pieces = llvm::divideCeil(depth, width);
  int64_t bursts = llvm::divideCeil(width, PagedRows::burstKeys);
  auto multiplyTile = [&](Index firstRow, Index firstKey) {
    auto addPiece = [&](Index piece, int64_t count, ValueRange before) {
      auto getKey = [&](Index first) {
        return firstKey + first * bursts / pieces * PagedRows::burstKeys;
      };
      b.loop({getKey(piece), getKey(piece + 1)}, PagedRows::burstKeys,
             [&](Index key) {
               values.prefetch(key, columns.end, b.index(0), sweep.width);
             });
      return addProducts(firstRow, firstKey, piece * width, count, before);
    };
    Values tile(tileRows, b.constant(getLaneType(type, width), 0));
    tile = b.loop(b.upTo(whole), 1, tile, [&](Index piece, ValueRange own) {
      return addPiece(piece, width, own);
    });
    if (whole < pieces)
      tile = addPiece(b.index(whole), depth % width, tile);
    for (auto [i, dot] : llvm::enumerate(tile))
      b.store(dot, dots.front().buffer,
              dots.front().getOffset(firstRow + i, firstKey - columns.begin),
              {width, {}});
  };
  // Counting tiles shows LLVM that the keys of one are on one page.
  Span numbers = {columns.begin / width, columns.end.ceilDiv(width)};
  b.loop(b.upTo(rows.size()), tileRows, [&](Index firstRow) {
    b.loop(numbers, 1,
           [&](Index number) { multiplyTile(firstRow, number * width); });
  });
}

//===----------------------------------------------------------------------===//
// The softmax
//===----------------------------------------------------------------------===//

Value FewRowsSweep::hide(Value scores, Index column, Lanes) {
  Type i32 = b.getI32Type();
  Value key = arith::IndexCastOp::create(b, i32, column);
  Value start =
      apply<arith::SubIOp>(key, b.load(seen.firsts, row - group.begin));
  return hideScores(b, scores,
                    apply<arith::AddIOp>(b.getLaneNumbers(i32, width), start),
                    b.spread(b.load(seen.counts, row - group.begin), width));
}

/// The weights are summed beside the values, where that can be done in order.
Value FewRowsSweep::mapWeights(Function function) {
  const Matrix &scores = dots.front();
  b.loop(b.upTo(columns.size()), width, [&](Index column) {
    Index offset = scores.getOffset(row - rows.begin, column);
    Value mapped = function(b.load(scores.buffer, offset, {width, {}}));
    b.store(mapped, scores.buffer, offset, {width, {}});
    if (!math.isPaired)
      return;
    Value halves = arith::TruncIOp::create(
        b, getLaneType(b.getI16Type(), width), math.roundWeights(mapped, 0));
    Value pairs =
        vector::BitCastOp::create(b, VectorType::get(width / 2, type), halves);
    b.store(pairs, weights.buffer,
            weights.getOffset(row - rows.begin, column / 2), {width / 2, {}});
  });
  return b.constant(type, 0);
}

//===----------------------------------------------------------------------===//
// Weights times values
//===----------------------------------------------------------------------===//

/// Fetches keys that come a block after `key`, or else those of the next unit.
/// `count` values from `column` on stand for as great a share of their columns.
void FewRowsSweep::prefetchKeys(Index key, Index column, int64_t count) {
  auto fetch = [&](const PagedUnit &owner, Index first) {
    PagedRows{b, keys.region, owner.head}.prefetch(
        first, owner.keys.end, column * headSize / sweep.width,
        llvm::divideCeil(count * headSize, sweep.width));
  };
  Index later = key + unit.keys.size().min(PagedUnit::keysPerBlock);
  b.branch(
      later.isLess(unit.keys.end), [&] { fetch(unit, later); },
      [&] {
        b.when(next.keys.begin.isLess(next.keys.end),
               [&] { fetch(next, later - unit.keys.end + next.keys.begin); });
      });
}

void FewRowsSweep::addWeightedTile(Index firstRow, int64_t tileRows,
                                   Index column, int64_t count) {
  int64_t packing = math.getPacking(), vectors = llvm::divideCeil(count, width);
  auto addStep = [&](Index key, Index partner, ValueRange before) {
    Index place = key - columns.begin;
    b.when(PagedRows::startsBurst(key),
           [&] { prefetchKeys(key, column, count); });
    Values factors, after;
    for (int64_t i : llvm::seq(tileRows))
      factors.push_back(spreadElement(weights, firstRow + i, place / packing));
    for (int64_t at = 0; at < count; at += width) {
      Value value = math.readValue(values, key, partner, column + at,
                                   std::min(count - at, width));
      for (Value factor : factors)
        after.push_back(math.multiplyAdd(factor, value, before[after.size()]));
    }
    for (Value factor : factors)
      after.push_back(math.addWeights(factor, before[after.size()]));
    return after;
  };
  Values tile((vectors + 1) * tileRows,
              b.constant(getLaneType(type, width), 0));
  tile = b.loop({columns.begin / packing, columns.end / packing}, 1, tile,
                [&](Index step, ValueRange before) {
                  return addStep(step * packing, step * packing + 1, before);
                });
  if (math.isPaired)
    tile = b.choose(
        (columns.end % 2).isGreater(0),
        [&] { return addStep(columns.end - 1, columns.end - 1, tile); },
        [&] { return tile; });
  b.when(column.isLess(1), [&] {
    for (auto [i, total] : llvm::enumerate(ArrayRef(tile).take_back(tileRows)))
      b.when((firstRow + i).isLess(rows.size()), [&, at = firstRow + i,
                                                  own = total] {
        Value sum = vector::ExtractOp::create(b, own, 0);
        b.store(b.add(b.load(totals.buffer, at), sum), totals.buffer, at);
      });
  });
  for (auto [i, sum] : llvm::enumerate(ArrayRef(tile).drop_back(tileRows))) {
    Index offset = sums.getOffset(firstRow + (i % tileRows),
                                  column + i / tileRows * width);
    b.store(b.add(sum, b.load(sums.buffer, offset, {width, {}})), sums.buffer,
            offset, {width, {}});
  }
}

void FewRowsSweep::addWeightedValues() {
  int64_t tileRows =
      chooseTileRows(b.unit.registers * 5 / 8 / (tileVectors + 1));
  int64_t strip = tileVectors * width, rest = sweep.width % strip;
  b.loop(b.upTo(rows.size()), tileRows, [&](Index firstRow) {
    b.loop(b.upTo(sweep.width - rest), strip, [&](Index column) {
      addWeightedTile(firstRow, tileRows, column, strip);
    });
    if (rest > 0)
      addWeightedTile(firstRow, tileRows, b.index(sweep.width - rest), rest);
  });
}

void host::attendWithFewRows(KernelBuilder &b, const Sweep &sweep,
                             const PagedUnit &unit, SeenKeys seen,
                             const PagedUnit &next) {
  FewRowsSweep(b, sweep, unit, seen, next).emit();
}
