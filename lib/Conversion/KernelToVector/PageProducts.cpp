//===- PageProducts.cpp - Few rows times a page ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/PageProducts.h"

#include "Conversion/KernelToVector/Routines.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

/// The vectors that each row of a tile sums into.
static constexpr int64_t tileVectors = 4;

int64_t host::choosePageTileRows(const VectorUnit &unit, int64_t group) {
  int64_t most = std::min<int64_t>(unit.registers * 3 / 4 / tileVectors, 4);
  return llvm::divideCeil(group, llvm::divideCeil(group, most));
}

static void prefetch(LoopBuilder &b, const Matrix &matrix, Index row,
                     Index column, int64_t count) {
  constexpr int64_t cacheLineBits = 512;
  int64_t step =
      cacheLineBits / matrix.getElementType().getIntOrFloatBitWidth();
  Index first = matrix.getOffset(row, column);
  for (int64_t at = 0; at < count; at += step)
    memref::PrefetchOp::create(b, matrix.buffer, Value(first + at),
                               /*isWrite=*/false, /*localityHint=*/3,
                               /*isDataCache=*/true);
}

/// Lane `i` of the results, laid end to end, is the sum of `vectors[i]`. Each
/// shuffle serves two of them, which a reduction of each would not.
static Values sumEach(LoopBuilder &b, Values vectors, int64_t lanes) {
  auto takeAlternate = [&](Value low, Value high, int64_t first) -> Value {
    return vector::ShuffleOp::create(
        b, low, high, llvm::map_to_vector(llvm::seq(lanes), [&](int64_t lane) {
          return first + (2 * lane);
        }));
  };
  for (int64_t terms = lanes; terms > 1; terms /= 2) {
    Values halved;
    for (size_t at = 0; at < vectors.size(); at += 2) {
      Value low = vectors[at];
      Value high = vectors[std::min(at + 1, vectors.size() - 1)];
      Value even = takeAlternate(low, high, 0);
      halved.push_back(b.add(even, takeAlternate(low, high, 1)));
    }
    vectors = halved;
  }
  return vectors;
}

static Value takeLanes(LoopBuilder &b, Value from, int64_t first,
                       int64_t count) {
  if (count == 1)
    return vector::ExtractOp::create(b, from, first);
  return vector::ShuffleOp::create(
      b, from, from, llvm::to_vector(llvm::seq(first, first + count)));
}

void PageProducts::multiply(const Matrix &queries, const Matrix &keys,
                            const Matrix &dots, const Matrix &laterValues,
                            int64_t keysPerStep, bool isPaired) const {
  Type type = dots.getElementType();
  int64_t lanes = b.unit.getLanes(type), depth = headSize / (isPaired ? 2 : 1);
  auto loadKey = [&](Index key, Index at, Lanes active) {
    if (!isPaired)
      return b.convert(b.load(keys.buffer, keys.getOffset(key, at), active),
                       type);
    Value mask = active.mask;
    if (mask)
      mask = vector::InterleaveOp::create(b, mask, mask);
    return b.load(keys.buffer, keys.getOffset(key, at * 2), {2 * lanes, mask});
  };

  auto emitTile = [&](Index row, Index key) {
    auto addVectors = [&](Index at, Lanes active, ValueRange before) {
      Values sums = before;
      for (int64_t j : llvm::seq(keysPerStep)) {
        Value factor = loadKey(key + j, at, active);
        for (int64_t i : llvm::seq(tileRows)) {
          Index offset = queries.getOffset((row + i).min(rowCount - 1), at);
          Value query = b.load(queries.buffer, offset, active);
          Value &sum = sums[(i * keysPerStep) + j];
          sum = isPaired ? addPairProducts(b, query, factor, sum)
                         : b.multiplyAdd(query, factor, sum);
        }
      }
      return sums;
    };
    for (int64_t j : llvm::seq(keysPerStep))
      prefetch(b, laterValues, key + j, b.index(0), valueSize);
    Values sums(tileRows * keysPerStep,
                b.constant(getLaneType(type, lanes), 0));
    sums = sumEach(b,
                   b.vectorLoop(b.upTo(depth), lanes, depth % lanes == 0, sums,
                                addVectors),
                   lanes);
    for (int64_t i : llvm::seq(tileRows)) {
      int64_t first = i * keysPerStep;
      b.store(takeLanes(b, sums[first / lanes], first % lanes, keysPerStep),
              dots.buffer, dots.getOffset(row + i, key), {keysPerStep, {}});
    }
  };
  b.loop(b.upTo(rowCount), tileRows, [&](Index row) {
    b.loop(b.upTo(keyCount), keysPerStep,
           [&](Index key) { emitTile(row, key); });
  });
}

void PageProducts::addWeighted(const Matrix &weights, const Matrix &values,
                               const Matrix &sums,
                               const Matrix &laterKeys) const {
  Type type = sums.getElementType();
  int64_t lanes = b.unit.getLanes(type);
  auto emitTile = [&](Index row, Index column, int64_t count) {
    int64_t vectors = llvm::divideCeil(count, lanes);
    auto addKey = [&](Index key, ValueRange before) {
      prefetch(b, laterKeys, key, column * headSize / valueSize,
               llvm::divideCeil(count * headSize, valueSize));
      Values factors, next;
      for (int64_t i : llvm::seq(tileRows)) {
        Index offset = weights.getOffset((row + i).min(rowCount - 1), key);
        factors.push_back(b.spread(b.load(weights.buffer, offset), lanes));
      }
      for (int64_t at = 0; at < count; at += lanes) {
        Lanes active = count - at < lanes
                           ? b.firstLanes(b.index(count - at), lanes)
                           : Lanes{lanes, {}};
        Value value = b.convert(
            b.load(values.buffer, values.getOffset(key, column + at), active),
            type);
        for (Value factor : factors)
          next.push_back(b.multiplyAdd(factor, value, before[next.size()]));
      }
      return next;
    };
    SmallVector<Index> offsets;
    Values tile;
    for (int64_t j : llvm::seq(vectors)) {
      for (int64_t i : llvm::seq(tileRows)) {
        offsets.push_back(sums.getOffset(row + i, column + j * lanes));
        tile.push_back(b.load(sums.buffer, offsets.back(), {lanes, {}}));
      }
    }
    tile = b.loop(b.upTo(keyCount), 1, tile, addKey);
    for (auto [sum, offset] : llvm::zip_equal(tile, offsets))
      b.store(sum, sums.buffer, offset, {lanes, {}});
  };

  int64_t strip = tileVectors * lanes, rest = valueSize % strip;
  b.loop(b.upTo(rowCount), tileRows, [&](Index row) {
    b.loop(b.upTo(valueSize - rest), strip,
           [&](Index column) { emitTile(row, column, strip); });
    if (rest > 0)
      emitTile(row, b.index(valueSize - rest), rest);
  });
}
