//===- DotProducts.cpp - Products that read a weight in place -------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Vectors lie along the depth, so nothing is packed, and a tile ends by summing
// the lanes of each of its registers.

#include "Conversion/KernelToVector/DotProducts.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

/// Their sums fill the 128 bits within which shuffles are cheap.
static constexpr int64_t tileColumns = 4;
/// These stay in the first-level cache while the rows pass by them.
static constexpr int64_t blockColumns = 16;
static constexpr int64_t leastPrefetchBytes = 8192;

namespace {
/// The body of multiplyRows.
class DotKernel {
public:
  DotKernel(LoopBuilder &b, VectorUnit unit, bool isPaired,
            bool hasWholeVectors, ArgumentReader arguments)
      : b(b), lhs(arguments.matrix()), rhs(arguments.matrix()),
        result(arguments.matrix()), shape{arguments.index(), arguments.index(),
                                          arguments.index(), isPaired},
        accumulate(arguments.value()), hasWholeVectors(hasWholeVectors),
        lanes(unit.getLanes()), tileRows(unit.registers > 16 ? 4 : 3),
        packing(isPaired ? 2 : 1) {}

  void emit();

private:
  void emitTile(Index firstRow, int64_t rows, Index firstColumn);
  Value loadFactor(Index offset, Lanes active);
  Value addHalves(Value first, Value second,
                  function_ref<int64_t(int64_t, int64_t)> getSource);
  Values sumLanes(ArrayRef<Value> sums);

  LoopBuilder &b;
  Matrix lhs, rhs, result;
  ProductShape shape;
  Value accumulate;
  bool hasWholeVectors;
  int64_t lanes, tileRows;
  /// The elements of `rhs` in one step of the depth.
  int64_t packing;
  /// The tiles of rows share the fetching of the columns `ahead` of theirs:
  /// each takes `prefetchStep` elements of them for each of its vectors.
  Index ahead, prefetchStep;
};
} // namespace

Value DotKernel::loadFactor(Index offset, Lanes active) {
  if (!shape.isPaired)
    return b.convert(b.load(rhs.buffer, offset, active), b.getF32Type());
  Value mask = active.mask;
  if (mask)
    mask = vector::InterleaveOp::create(b, mask, mask);
  return b.load(rhs.buffer, offset, {2 * lanes, mask});
}

/// Adds two shuffles. `getSource` takes a lane and which of the two it is for.
Value DotKernel::addHalves(Value first, Value second,
                           function_ref<int64_t(int64_t, int64_t)> getSource) {
  auto shuffle = [&](int64_t half) -> Value {
    auto mask = llvm::map_to_vector(
        llvm::seq(lanes), [&](int64_t lane) { return getSource(lane, half); });
    return vector::ShuffleOp::create(b, first, second, mask);
  };
  Value low = shuffle(0);
  return b.add(low, shuffle(1));
}

/// Takes a tile's sums row by row, and gives their totals in the same order.
Values DotKernel::sumLanes(ArrayRef<Value> sums) {
  auto mergePairs = [&](ArrayRef<Value> vectors,
                        function_ref<int64_t(int64_t, int64_t)> getSource) {
    Values merged;
    for (size_t i = 0; i < vectors.size(); i += 2)
      merged.push_back(addHalves(
          vectors[i], vectors[std::min(i + 1, vectors.size() - 1)], getSource));
    return merged;
  };
  Values totals = mergePairs(sums, [&](int64_t lane, int64_t half) {
    return (lane % 2 * lanes) + (lane / 4 * 4) + (half * 2) + (lane % 4 / 2);
  });
  totals = mergePairs(totals, [&](int64_t lane, int64_t half) {
    return (lane % 4 / 2 * lanes) + (lane / 4 * 4) + (half * 2) + (lane % 2);
  });
  for (int64_t width = tileColumns; width < lanes; width *= 2)
    totals = mergePairs(totals, [](int64_t lane, int64_t half) {
      return (lane / 4 * 8) + (half * 4) + (lane % 4);
    });
  return totals;
}

/// Columns past the end repeat the last one.
void DotKernel::emitTile(Index firstRow, int64_t rows, Index firstColumn) {
  SmallVector<Index> starts;
  for (int64_t i = 0; i < tileColumns; ++i)
    starts.push_back(
        rhs.getOffset((firstColumn + i).min(shape.columns - 1), b.index(0)));

  auto addVectors = [&](Index k, Lanes active, ValueRange before) {
    Index fetched = b.index(before.back());
    Values left, next(before);
    for (int64_t row = 0; row < rows; ++row)
      left.push_back(
          b.load(lhs.buffer, lhs.getOffset(firstRow + row, k), active));
    for (auto [column, start] : llvm::enumerate(starts)) {
      memref::PrefetchOp::create(b, rhs.buffer, Value(start + fetched),
                                 /*isWrite=*/false, /*localityHint=*/3,
                                 /*isDataCache=*/true);
      Value right = loadFactor(start + k * packing, active);
      for (int64_t row = 0; row < rows; ++row) {
        Value &sum = next[(row * tileColumns) + column];
        sum = shape.isPaired ? addPairProducts(b, left[row], right, sum)
                             : b.multiplyAdd(left[row], right, sum);
      }
    }
    next.back() = fetched + prefetchStep;
    return next;
  };
  Values sums(rows * tileColumns,
              b.constant(getLaneType(b.getF32Type(), lanes), 0));
  sums.push_back(ahead * rhs.stride + firstRow / tileRows * prefetchStep *
                                          shape.depth.ceilDiv(lanes));
  sums = b.vectorLoop(b.upTo(shape.depth), lanes, hasWholeVectors, sums,
                      addVectors);

  Values totals = sumLanes(ArrayRef(sums).drop_back());
  for (int64_t row = 0; row < rows; ++row) {
    int64_t lane = row * tileColumns;
    Value all = totals[lane / lanes];
    auto own =
        llvm::to_vector(llvm::seq(lane % lanes, (lane % lanes) + tileColumns));
    Value total = vector::ShuffleOp::create(b, all, all, own);
    Index offset = result.getOffset(firstRow + row, firstColumn);
    auto addResult = [&] {
      return Values{
          b.add(total, b.load(result.buffer, offset, {tileColumns, {}}))};
    };
    b.store(b.choose(accumulate, addResult, [&] { return Values{total}; })[0],
            result.buffer, offset, {tileColumns, {}});
  }
}

void DotKernel::emit() {
  Index tiles = shape.rows.ceilDiv(tileRows).max(1);
  Index block = b.index(b.select(tiles.isGreater(1), b.index(blockColumns),
                                 b.index(tileColumns)));
  int64_t stepBits = packing * rhs.getElementType().getIntOrFloatBitWidth();
  ahead = b.index(leastPrefetchBytes * 8 / stepBits)
              .ceilDiv(shape.depth.max(1))
              .max(block);
  prefetchStep = b.index(lanes * packing).ceilDiv(tiles);

  Index split = shape.rows / tileRows * tileRows;
  b.loop(b.upTo(shape.columns.ceilDiv(block)), 1, [&](Index number) {
    auto emitRows = [&](Index row, int64_t rows) {
      b.loop(b.upTo(shape.columns).slice(number * block, block), tileColumns,
             [&](Index column) { emitTile(row, rows, column); });
    };
    b.loop(b.upTo(split), tileRows,
           [&](Index row) { emitRows(row, tileRows); });
    for (int64_t rest = 1; rest < tileRows; ++rest)
      b.when(arith::CmpIOp::create(b, arith::CmpIPredicate::eq, split + rest,
                                   shape.rows),
             [&] { emitRows(split, rest); });
  });
}

void host::multiplyRows(KernelBuilder &b, const Matrix &lhs, const Matrix &rhs,
                        const Matrix &result, const ProductShape &shape,
                        bool hasWholeVectors, Value accumulate) {
  std::string name = llvm::formatv(
      "partita.dot.{0}{1}{2}", rhs.getElementType(),
      shape.isPaired ? ".paired" : "", hasWholeVectors ? "" : ".masked");
  Values operands{lhs.buffer,    lhs.offset, lhs.stride,    rhs.buffer,
                  rhs.offset,    rhs.stride, result.buffer, result.offset,
                  result.stride, shape.rows, shape.columns, shape.depth,
                  accumulate};
  b.callRoutine(name, operands, [&](LoopBuilder &body, ValueRange arguments) {
    DotKernel(body, b.unit, shape.isPaired, hasWholeVectors, {body, arguments})
        .emit();
  });
}
