//===- StateScan.cpp - Linear recurrences over runs -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A block keeps some lines of one run's state in registers from the first token
// to the last. They are the rows of a tile, and each lies within a warp, so a
// token takes shuffles but no barrier.

#include "Conversion/KernelToTile/Roots.h"
#include "Conversion/KernelToTile/Window.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;

/// A thread has 16 elements of a line, or fewer if it takes more threads to
/// read whole cache lines.
static Tiling chooseTiling(kernel::StateScanOp op) {
  constexpr int64_t kMostThreads = 128, kThreadsPerCacheLine = 8;
  int64_t depth = llvm::PowerOf2Ceil(op.getDepth());
  int64_t runLength = std::min<int64_t>(depth, kMaxAccessBytes / sizeof(float));
  int64_t threadsPerLine = std::clamp(
      depth / 16, std::min(depth / runLength, kThreadsPerCacheLine), kNumLanes);
  int64_t numThreads = roundUpSide(
      op.getHeads() * op.getWidth() * threadsPerLine, kNumLanes, kMostThreads);
  Tiling tiling = Tiling::coalesce(
      op.getContext(),
      {numThreads / threadsPerLine, threadsPerLine * runLength}, kColumnAxis,
      runLength, numThreads);
  tiling.shape.column = depth;
  return tiling;
}

namespace {
/// What a token brings, in the order of `loadOperands`.
enum Operand : uint8_t { kQuery, kKey, kDecay, kValue, kRate };

class StateScanBuilder {
public:
  StateScanBuilder(BlockBuilder &b, kernel::StateScanOp op)
      : b(b), op(op), tiling(chooseTiling(op)), lines(b, tiling) {}

  void build();

private:
  Value takeTokens(Value state, const Expr &start, const Expr &end);
  SmallVector<Value> loadOperands(const Expr &token);
  Value takeToken(Value state, const Expr &token, ValueRange operands);
  Expr getToken(Region &region);
  Expr defineToken(const Expr &token) {
    return b.defineVariable(b.emit(token, b.getI32Type()), op.getTokens());
  }
  Value evaluateForLines(Region &region, const Expr &token,
                         Value argument = {});
  Value evaluateAlongDepth(Region &region, SmallVector<Expr> indices,
                           Value argument = {});

  BlockBuilder &b;
  kernel::StateScanOp op;
  Tiling tiling;
  /// Has a row for each of the block's lines, and a single column.
  Window lines;
  Expr run, head, column;
};
} // namespace

Expr StateScanBuilder::getToken(Region &region) {
  Window point(b, tiling);
  point.bindIndices(region, run);
  Value token = UnsplatOp::create(b, b.getI32Type(), point.evaluate(region));
  return b.defineVariable(token, op.getTokens() + 1);
}

/// Evaluates the value, the rate or the epilogue.
Value StateScanBuilder::evaluateForLines(Region &region, const Expr &token,
                                         Value argument) {
  Window window = lines;
  window.bindIndices(region, {token, head, column});
  return window.evaluate(region, argument);
}

/// Evaluates a region whose last index is the depth, with zeros beyond that.
Value StateScanBuilder::evaluateAlongDepth(Region &region,
                                           SmallVector<Expr> indices,
                                           Value argument) {
  Window window = lines;
  indices.push_back(window.open(kColumnAxis, 0, op.getDepth()));
  window.bindIndices(region, indices);
  Value tile = window.evaluate(region, argument);
  return tile ? window.fillBeyond(tile, b.constant(0, b.getF32Type()),
                                  Axes().set(kColumnAxis))
              : tile;
}

SmallVector<Value> StateScanBuilder::loadOperands(const Expr &token) {
  SmallVector<Value> operands;
  for (Region *region : {&op.getQuery(), &op.getKey(), &op.getDecay()})
    operands.push_back(evaluateAlongDepth(*region, {token, head}));
  operands.push_back(evaluateForLines(op.getValue(), token));
  if (op.hasRate())
    operands.push_back(evaluateForLines(op.getRate(), token));
  return operands;
}

Value StateScanBuilder::takeToken(Value state, const Expr &token,
                                  ValueRange operands) {
  auto dot = [&](Operand other) -> Value {
    return ReduceOp::create(b, arith::AtomicRMWKind::addf,
                            b.apply<arith::MulFOp>(state, operands[other]),
                            kColumnAxis, IntegerAttr());
  };
  state = b.apply<arith::MulFOp>(state, operands[kDecay]);
  Value update = operands[kValue];
  if (op.hasRate())
    update = b.apply<arith::MulFOp>(operands[kRate],
                                    b.apply<arith::SubFOp>(update, dot(kKey)));
  state = b.apply<math::FmaOp>(operands[kKey], update, state);
  evaluateForLines(op.getEpilogue(), token, dot(kQuery));
  return state;
}

/// A token's operands are loaded a step ahead, which hides their latency.
Value StateScanBuilder::takeTokens(Value state, const Expr &start,
                                   const Expr &end) {
  auto loadAhead = [&](const Expr &token, Value current) {
    SmallVector<Value> carried =
        loadOperands(defineToken(min(token, op.getTokens() - 1)));
    carried.push_back(current);
    return carried;
  };
  auto takeNext = [&](const Expr &step, ValueRange carried) {
    SmallVector<Value> next = loadAhead(start + step + 1, {});
    next.back() = takeToken(carried.back(), defineToken(start + step), carried);
    return next;
  };
  return b.loop(op.getTokens(), loadAhead(start, state), takeNext, end - start)
      .back();
}

void StateScanBuilder::build() {
  int64_t numLines = op.getHeads() * op.getWidth();
  SmallVector<Expr> block =
      b.launch({op.getRuns(), ceilDiv(numLines, tiling.shape.row)},
               tiling.layout.getNumThreads());
  run = block[0];
  Expr line = lines.open(kRowAxis, block[1] * tiling.shape.row, numLines);
  head = floorDiv(line, op.getWidth());
  column = mod(line, op.getWidth());

  Expr start = getToken(op.getStart()), end = getToken(op.getEnd());
  Value state = evaluateAlongDepth(op.getInitial(), {run, head, column});
  state = takeTokens(state, start, end);
  // If there is only one line, the idle threads have read it too.
  if (numLines == 1)
    gpu::BarrierOp::create(b);
  evaluateAlongDepth(op.getFinal(), {run, head, column}, state);

  Value zeros = b.constant(
      0, getTileType({tiling.shape.row, 1}, b.getF32Type(), tiling.layout));
  auto clear = [&](const Expr &step) {
    evaluateForLines(op.getEpilogue(), defineToken(end + step), zeros);
  };
  b.loop(op.getTokens(), clear, getToken(op.getLimit()) - end);
}

void tile::buildStateScan(BlockBuilder &b, kernel::StateScanOp op) {
  StateScanBuilder(b, op).build();
}
