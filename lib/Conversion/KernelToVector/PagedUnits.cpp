//===- PagedUnits.cpp - Attention over pages ------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/PagedUnits.h"

#include "Conversion/KernelToVector/Evaluator.h"
#include "Conversion/KernelToVector/Roots.h"
#include "Conversion/KernelToVector/Routines.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

//===----------------------------------------------------------------------===//
// Keys and values
//===----------------------------------------------------------------------===//

Value PagedRows::read(Index key, Index column, Lanes lanes) const {
  return Evaluator(b)
      .along(region.getArgument(3), lanes)
      .evaluate(region, {head[0], head[1], key, column});
}

Value PagedRows::readWide(Index key, Index column, Lanes lanes) const {
  Evaluator evaluator = Evaluator(b).along(region.getArgument(3), lanes);
  Value row = evaluator.evaluate(region, {head[0], head[1], key, column});
  Value yielded = kernel::getYieldedValue(region);
  if (auto rounding = yielded.getDefiningOp<arith::TruncFOp>())
    row = b.spread(evaluator.lookup(rounding.getIn()), lanes.width);
  return b.convert(row, getAccumulatorType(yielded.getType()));
}

/// More lines can be on their way to the second cache than to the first.
static void prefetchRow(KernelBuilder &b, Region &region, ArrayRef<Index> at,
                        int64_t count) {
  constexpr int64_t cacheLineBits = 512;
  Evaluator evaluator(b);
  evaluator.evaluate(region, at);
  for (auto load : region.getOps<kernel::LoadOp>()) {
    // The table of pages has just been read.
    if (load.getType().isInteger(32))
      continue;
    bool isScale =
        !kernel::analyzeRun(load, region.getArgument(3), 2).isContiguous();
    int64_t step = cacheLineBits / load.getType().getIntOrFloatBitWidth();
    Index first = evaluator.getOffset(load);
    for (int64_t i = 0; i < (isScale ? 1 : count); i += step)
      memref::PrefetchOp::create(b, evaluator.lookup(load.getBuffer()),
                                 Value(first + i), /*isWrite=*/false,
                                 /*localityHint=*/2, /*isDataCache=*/true);
  }
}

void PagedRows::prefetch(Index key, Index end, Index column,
                         int64_t count) const {
  Index first = key.min(end - 1) / burstKeys * burstKeys;
  bool isWhole = isMultipleOf(kernel::getIndexExtents(region)[2], burstKeys);
  for (int64_t i : llvm::seq(burstKeys)) {
    Index own = isWhole ? first + i : (first + i).min(end - 1);
    prefetchRow(b, region, {head[0], head[1], own, column}, count);
  }
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

/// Rounding 8-bit rows to bf16 would cost few queries more than pairs save.
PagedMath::PagedMath(KernelBuilder &b, const lowering::Sweep &sweep)
    : b(b), type(getAccumulatorType(sweep.operandType)),
      lanes(b.unit.getLanes(type)),
      isPaired(b.unit.multipliesPairs && sweep.operandType.isBF16() &&
               sweep.factors.front().depth % 2 == 0 &&
               kernel::matchPlainLoad(sweep.factors.front().rhs) &&
               kernel::matchPlainLoad(sweep.value)) {}

static Lanes takeLanes(LoopBuilder &b, int64_t count, int64_t width) {
  return count < width ? b.firstLanes(b.index(count), width) : Lanes{width, {}};
}

Value PagedMath::readKey(const PagedRows &keys, Index key, Index first,
                         int64_t count) const {
  if (!isPaired)
    return keys.readWide(key, first, takeLanes(b, count, lanes));
  Value halves = keys.read(key, first * 2, takeLanes(b, 2 * count, 2 * lanes));
  return vector::BitCastOp::create(b, VectorType::get(lanes, type), halves);
}

Value PagedMath::readValue(const PagedRows &values, Index key, Index partner,
                           Index column, int64_t count) const {
  Lanes active = takeLanes(b, count, lanes);
  if (!isPaired)
    return values.readWide(key, column, active);
  Value even = values.read(key, column, active);
  Value odd = values.read(partner, column, active);
  Value halves = vector::InterleaveOp::create(b, even, odd);
  return vector::BitCastOp::create(b, VectorType::get(lanes, type), halves);
}

Value PagedMath::multiplyAdd(Value lhs, Value rhs, Value sum) const {
  return isPaired ? addPairProducts(b, lhs, rhs, sum)
                  : b.multiplyAdd(lhs, rhs, sum);
}

Value PagedMath::addWeights(Value weights, Value total) const {
  if (!isPaired)
    return b.add(total, weights);
  Value ones = b.constant(getLaneType(b.getBF16Type(), 2 * lanes), 1);
  int64_t width = cast<VectorType>(total.getType()).getNumElements();
  Values totals;
  for (int64_t first = 0; first < width; first += lanes) {
    auto take = [&](Value from) -> Value {
      return vector::ShuffleOp::create(
          b, from, from, llvm::to_vector(llvm::seq(first, first + lanes)));
    };
    Value own = take(weights);
    totals.push_back(addPairProducts(b, own, ones, take(total)));
  }
  return concatenate(b, totals);
}

Value PagedMath::exp(Value value) const {
  auto vectorType = dyn_cast<VectorType>(value.getType());
  // A scalar would go to libm, which rounds differently.
  if (!vectorType)
    return vector::ExtractOp::create(b, exp(b.spread(value, 2)), 0);
  if (!isPaired)
    return math::ExpOp::create(b, value);

  // Weights that are rounded to bf16 need no more than a cubic, which is within
  // 2e-4 and exact at zero.
  constexpr double bias = 127;
  auto number = [&](double x) { return b.constant(vectorType, x); };
  Value power = arith::MulFOp::create(b, value, number(llvm::numbers::log2e));
  Value underflows =
      arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, power, number(-bias));
  power = b.select(underflows, number(-bias), power);
  // The sum is rounded to an integer, and its low bits are then an exponent.
  Value rounder = number(0x1.8p23 + bias), sum = b.add(power, rounder);
  Value whole = arith::SubFOp::create(b, sum, rounder);
  Value rest = arith::SubFOp::create(b, power, whole);
  Value cubic = number(0.05500893);
  for (double coefficient : {0.24221097, 0.69328293, 1.0})
    cubic = b.multiplyAdd(cubic, rest, number(coefficient));
  Type integers = vectorType.clone(b.getI32Type());
  Value bits = arith::BitcastOp::create(b, integers, sum);
  bits = arith::ShLIOp::create(b, bits, b.constant(integers, 23));
  Value scale = arith::BitcastOp::create(b, vectorType, bits);
  return arith::MulFOp::create(b, cubic, scale);
}

Value PagedMath::roundWeights(Value weights, unsigned half) const {
  Type integers = cast<VectorType>(weights.getType()).clone(b.getI32Type());
  Value bits = b.add(arith::BitcastOp::create(b, integers, weights),
                     b.constant(integers, 0x8000));
  if (half == 0)
    return arith::ShRUIOp::create(b, bits, b.constant(integers, 16));
  return arith::AndIOp::create(b, bits, b.constant(integers, -0x10000));
}

Value host::hideScores(LoopBuilder &b, Value scores, Value places,
                       Value counts) {
  Value isSeen =
      arith::CmpIOp::create(b, arith::CmpIPredicate::ult, places, counts);
  return b.select(isSeen, scores, b.constant(scores.getType(), -HUGE_VAL));
}

//===----------------------------------------------------------------------===//
// Units
//===----------------------------------------------------------------------===//

void PagedUnit::forEachBlock(LoopBuilder &b,
                             function_ref<void(Span)> body) const {
  b.loop({keys.begin / keysPerBlock * keysPerBlock, keys.end}, keysPerBlock,
         [&](Index first) {
           body({first.max(keys.begin), keys.slice(first, keysPerBlock).end});
         });
}

static Index evaluate(KernelBuilder &b, Region &region, ArrayRef<Index> at) {
  return b.index(Evaluator(b).evaluate(region, at));
}

/// The last rows see the most, so they come first.
static PagedUnit findUnit(KernelBuilder &b, kernel::PagedAttentionOp op,
                          Index number, ArrayRef<Expr> extents) {
  SmallVector<Index> at = b.delinearize(number, extents);
  Span rows = b.upTo(evaluate(b, op.getCount(), at[1]))
                  .slice((b.size(extents[0]) - 1 - at[0]) * PagedUnit::maxRows,
                         PagedUnit::maxRows);
  auto findKeys = [&] {
    Index first = evaluate(b, op.getFirst(), {at[1], at[2], rows.begin});
    Index end = evaluate(b, op.getEnd(), {at[1], at[2], rows.end - 1});
    Value seesAny = first.isLess(end);
    first = first / b.unit.getLanes() * b.unit.getLanes();
    return Values{b.select(seesAny, first, b.index(0)),
                  b.select(seesAny, end, b.index(0))};
  };
  Values keys = b.choose(rows.begin.isLess(rows.end), findKeys,
                         [&] { return Values(2, b.index(0)); });
  return {{at[1], at[2]}, rows, {b.index(keys[0]), b.index(keys[1])}};
}

static SeenKeys tabulateSeenKeys(KernelBuilder &b, kernel::PagedAttentionOp op,
                                 const PagedUnit &unit) {
  Type i32 = b.getI32Type();
  SeenKeys seen = {b.allocate(i32, 1, PagedUnit::maxRows).buffer,
                   b.allocate(i32, 1, PagedUnit::maxRows).buffer};
  b.loop(unit.rows, 1, [&](Index row) {
    auto store = [&](Index number, Value table) {
      b.store(arith::IndexCastOp::create(b, i32, number), table,
              row - unit.rows.begin);
    };
    SmallVector<Index> at = {unit.head[0], unit.head[1], row};
    Index end = evaluate(b, op.getEnd(), at);
    Index first = evaluate(b, op.getFirst(), at).min(end);
    store(first, seen.firsts);
    store(end - first, seen.counts);
  });
  return seen;
}

void host::lowerPagedAttention(KernelBuilder &b, kernel::PagedAttentionOp op) {
  lowering::Sweep sweep(op);
  SmallVector<Expr> extents = {ceilDiv(sweep.rows, PagedUnit::maxRows),
                               sweep.batch, sweep.heads};
  Expr cycles =
      floorDiv(min(sweep.rows + 2, PagedUnit::maxRows) * (sweep.columns + 16) *
                   (op.getHeadSize() + sweep.width),
               16);
  int64_t maxFew = b.unit.getLanes();
  Span own = b.distribute(product(extents), KernelBuilder::getGrain(cycles));
  b.loop(own, 1, [&](Index number) {
    PagedUnit unit = findUnit(b, op, number, extents);
    b.when(unit.rows.begin.isLess(unit.rows.end), [&] {
      SeenKeys seen = tabulateSeenKeys(b, op, unit);
      auto withFew = [&] {
        Index next = (number + 1).min(b.size(product(extents) - 1));
        attendWithFewRows(b, sweep, unit, seen, findUnit(b, op, next, extents));
      };
      if (b.bounds.isAtMost(sweep.rows, maxFew))
        return withFew();
      b.branch(
          unit.rows.size().isGreater(maxFew),
          [&] { attendWithManyRows(b, sweep, unit, seen); }, withFew);
    });
  });
}
