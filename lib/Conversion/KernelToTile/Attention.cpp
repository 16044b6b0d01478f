//===- Attention.cpp - Attention as one kernel ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A block takes some queries of one head, and steps through the keys. For each
// query it keeps the greatest score so far, and the sums of the weights and of
// the weighted values relative to that score. No score reaches global memory.
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToTile/Attention.h"

#include "Conversion/KernelToTile/Passes.h"
#include "Conversion/KernelToTile/Roots.h"
#include "Conversion/KernelToTile/Visibility.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;

/// The longest row of queries, keys or values whose tiles fit in the 99 KB of
/// shared memory that every chip gives a block.
constexpr int64_t kMaxRowBytes = 512;

bool tile::canBuildAttention(Type element, int64_t headSize,
                             int64_t valueSize) {
  return (DotOp::usesTensorCores(element) || element.isF32()) &&
         std::max(headSize, valueSize) <=
             kMaxRowBytes / getElementBytes(element);
}

LayoutAttr tile::getLayoutByRows(Type element, int64_t numRows) {
  static constexpr Coord kFmaLanes[] = {
      {0, 4}, {0, 8}, {0, 16}, {1, 0}, {2, 0}};
  SmallVector<Coord> warps;
  for (int64_t size = kRowsPerWarp; size < numRows; size *= 2)
    warps.push_back({size, 0});
  return LayoutAttr::get(
      element.getContext(),
      DotOp::usesTensorCores(element) ? DotOp::kMmaLanes : kFmaLanes, warps);
}

/// Whether `load` reads a matrix, of which a warp would take less than a sector
/// from each of several lines.
static bool wastesSectors(kernel::LoadOp load, Region &function,
                          const Tiling &tiling) {
  constexpr int64_t kSectorBytes = 32;
  if (!llvm::all_of(load.getIndices(), llvm::IsaPred<BlockArgument>))
    return false;
  auto getStride = [&](unsigned axis) {
    return getFirstStride(load, function.getArgument(2 + axis)).value_or(0);
  };
  unsigned axis = getStride(kRowAxis) == 1 ? kRowAxis : kColumnAxis;
  int64_t stretch = axis == tiling.axis ? tiling.runLength : 1;
  for (Coord step : tiling.layout.getLanes())
    stretch *= step[axis] ? 2 : 1;
  return getStride(axis) == 1 && getStride(otherAxis(axis)) > 1 &&
         stretch * getElementBytes(load.getType()) < kSectorBytes;
}

Value tile::evaluateScores(BlockBuilder &b, Region &function,
                           ArrayRef<Expr> origin, Value dots, double filler,
                           bool isRoom) {
  Coord shape = getShape(dots.getType());
  LayoutAttr layout = getLayout(dots.getType());
  Tiling tiling = {shape, layout, kColumnAxis, layout.getLanes()[0].column};
  Window window(b, tiling, function, {2, 3}, origin);

  Window coalesced(b,
                   Tiling::coalesce(function, {2, 3}, shape, b.getNumThreads()),
                   function, {2, 3}, origin);
  for (auto load : function.getOps<kernel::LoadOp>())
    if (isRoom && wastesSectors(load, function, tiling))
      window.loadThrough(coalesced, load);
  return window.fillBeyond(window.evaluate(function, dots),
                           b.constant(filler, b.getF32Type()),
                           Axes().set(kColumnAxis));
}

Value tile::addWeighted(BlockBuilder &b, Value weights, Stage values,
                        Value sum) {
  Type element = values.shared.getType().getElementType();
  auto sumType = cast<RankedTensorType>(sum.getType());
  int64_t depth = getShape(weights.getType()).column;
  if (usesWarpgroups(b, element, sumType))
    return WarpgroupDotOp::create(b, b.convert(weights, element), values.shared,
                                  sum, /*lhsStage=*/Value(), values.number,
                                  depth);
  // On tensor cores, whole rows of a result are laid out as a left operand is.
  if (DotOp::getOperandType(sumType, kRowAxis, depth, element).getEncoding() ==
      sumType.getEncoding())
    return DotOp::create(b, b.convert(weights, element),
                         readOperand(b, values, sum, kColumnAxis, 0, depth),
                         sum);

  auto type = b.getType<SharedType>(1, getShape(weights.getType()), element);
  Stage shared = {AllocOp::create(b, type, kColumnAxis, IntegerAttr()),
                  b.constant(0, b.getI32Type())};
  WriteOp::create(b, b.convert(weights, element), shared.shared, shared.number);
  gpu::BarrierOp::create(b);
  sum = addProduct(b, shared, values, depth, sum);
  FreeOp::create(b, ValueRange{shared.shared});
  return sum;
}

namespace {
class AttentionBuilder {
public:
  AttentionBuilder(BlockBuilder &b, kernel::AttentionOp op);
  void build();

private:
  SmallVector<Expr> at(const Expr &third, const Expr &fourth) const {
    return {batch, head, third, fourth};
  }
  int64_t getRowBytes() const {
    return std::max(headSize, valueSize) * getElementBytes(element);
  }
  Value fill(double value, int64_t numColumns) {
    return b.constant(
        value, getTileType({numQueries, numColumns}, b.getF32Type(), layout));
  }
  Value reduce(arith::AtomicRMWKind kind, Value tile) {
    return ReduceOp::create(b, kind, tile, kColumnAxis, IntegerAttr());
  }
  Value selectIfEqual(Value value, double special, Value then, Value otherwise);
  Value expOfDifference(Value lhs, Value rhs);
  Value getScores(const Expr &step, Stage queries, Stage keys);

  BlockBuilder &b;
  kernel::AttentionOp op;
  Type element;
  /// The sides of the tiles.
  int64_t numQueries, numKeys, headSize, valueSize;
  /// The layout of the scores and of the output.
  LayoutAttr layout;
  Expr batch, head, firstQuery, firstKey;
};
} // namespace

AttentionBuilder::AttentionBuilder(BlockBuilder &b, kernel::AttentionOp op)
    : b(b), op(op), element(op.getOperandType()),
      headSize(roundUpSide(op.getHeadSize(), 16, INT64_MAX)),
      valueSize(roundUpSide(op.getValueSize(), 16, INT64_MAX)) {
  bool onTensorCores = DotOp::usesTensorCores(element);
  bool isWide = std::max(headSize, valueSize) > 64;
  numQueries = roundUpSide(b.estimate(op.getQueries()), kRowsPerWarp,
                           isWide && !onTensorCores ? 32 : 64);
  // With the few queries of decoding, the warps share out the columns instead.
  bool splitsColumns = onTensorCores && numQueries == kRowsPerWarp &&
                       b.estimate(op.getKeys()) > 32;
  // A warpgroup keeps no keys or values in registers.
  bool isWarpgroup = b.hasWarpgroups() && numQueries == WarpgroupDotOp::kRows;
  int64_t longestFor64Keys = splitsColumns || isWarpgroup ? 256 : 128;
  numKeys =
      roundUpSide(b.estimate(op.getKeys()), onTensorCores ? 16 : 32,
                  onTensorCores && getRowBytes() <= longestFor64Keys ? 64 : 32);

  layout = splitsColumns ? LayoutAttr::get(b.getContext(), DotOp::kMmaLanes,
                                           {{0, 8}, {0, 16}})
                         : getLayoutByRows(element, numQueries);
}

Value AttentionBuilder::selectIfEqual(Value value, double special, Value then,
                                      Value otherwise) {
  Value isSpecial = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, value,
                                          b.constant(special, value.getType()));
  return b.apply<arith::SelectOp>(isSpecial, then, otherwise);
}

/// The difference is never positive, so the rounding of its product matters
/// only for weights too small to count.
Value AttentionBuilder::expOfDifference(Value lhs, Value rhs) {
  Value difference = b.apply<arith::SubFOp>(lhs, rhs);
  return b.apply<math::Exp2Op>(b.apply<arith::MulFOp>(
      difference, b.constant(llvm::numbers::log2e, b.getF32Type())));
}

Value AttentionBuilder::getScores(const Expr &step, Stage queries, Stage keys) {
  Value dots = addProduct(b, queries, keys, op.getHeadSize(), fill(0, numKeys));
  return evaluateScores(b, op.getScore(),
                        at(firstQuery, firstKey + step * numKeys), dots,
                        -INFINITY, /*isRoom=*/getRowBytes() < kMaxRowBytes);
}

void AttentionBuilder::build() {
  SmallVector<Expr> block = b.launch(
      {op.getBatch(), op.getHeads(), ceilDiv(op.getQueries(), numQueries)},
      layout.getNumThreads());
  batch = block[0];
  head = block[1];
  firstQuery = block[2] * numQueries;

  Steps visible;
  if (op.getCausal())
    visible.limit = ceilDiv(firstQuery + numQueries, numKeys);
  visible = skipHiddenSteps(b, op.getScore(), at(firstQuery, 0),
                            {numQueries, numKeys}, visible, op.getCausal());
  firstKey = visible.first * numKeys;

  Expr numSteps = ceilDiv(op.getKeys(), numKeys);
  int64_t numStages = b.getBounds().isAtMost(numSteps, 1) ? 1 : 2;
  StagedOperand queries(b, op.getQuery(), {2, 3}, {numQueries, headSize},
                        at(firstQuery, 0), kRowAxis, /*numStages=*/1);
  StagedOperand keys(b, op.getKey(), {3, 2}, {headSize, numKeys},
                     at(firstKey, 0), kColumnAxis, numStages);
  SmallVector<StagedOperand *> streamed = {&keys};
  std::optional<StagedOperand> values;
  if (op.hasValues())
    streamed.push_back(&values.emplace(b, op.getValue(), TileArguments{2, 3},
                                       Coord{numKeys, valueSize},
                                       at(firstKey, 0), kRowAxis, numStages));
  queries.start(0);
  queries.finish();

  Value zero = b.constant(0, b.getF32Type());
  auto addKeys = [&](const Expr &step, Value stage,
                     ValueRange state) -> SmallVector<Value> {
    Value greatest = state[0], total = state[1], sum = state[2];
    Value scores =
        getScores(step, {queries.getShared(), b.constant(0, b.getI32Type())},
                  {keys.getShared(), stage});
    Value newGreatest = b.apply<arith::MaximumFOp>(
        greatest, reduce(arith::AtomicRMWKind::maximumf, scores));
    // While all keys are hidden, the difference of two infinities would be NaN.
    Value base = selectIfEqual(newGreatest, -INFINITY, zero, newGreatest);
    Value weights = expOfDifference(scores, base);
    Value decay = expOfDifference(greatest, base);
    total = b.apply<math::FmaOp>(total, decay,
                                 reduce(arith::AtomicRMWKind::addf, weights));
    if (values)
      sum = addWeighted(b, weights, {values->getShared(), stage},
                        b.apply<arith::MulFOp>(sum, decay));
    return {newGreatest, total, sum};
  };
  SmallVector<Value> state =
      buildPipeline(b, streamed, numSteps,
                    {fill(-INFINITY, 1), fill(0, 1), fill(0, valueSize)},
                    addKeys, visible.limit);
  SmallVector<Value> allocations = {queries.getShared()};
  for (StagedOperand *operand : streamed)
    allocations.push_back(operand->getShared());
  FreeOp::create(b, allocations);

  Value greatest = state[0], total = state[1], output = state[2];
  if (Region &region = op.getStatistics(); !region.empty()) {
    Window rows(b, {{numQueries, 1}, layout});
    rows.bindIndices(
        region,
        {batch, head, rows.open(kRowAxis, firstQuery, op.getQueries())});
    rows.bind(region.getArgument(3), greatest);
    rows.evaluate(region, total);
  }
  if (values)
    output = b.apply<arith::MulFOp>(
        output, b.apply<arith::DivFOp>(b.constant(1, b.getF32Type()), total));
  else
    output = b.expand(
        b.apply<arith::AddFOp>(greatest, math::LogOp::create(b, total)),
        {numQueries, valueSize}, layout);
  output = selectIfEqual(total, 0, zero, output);
  buildEpilogue(b, op.getEpilogue(), {2, 3}, at(firstQuery, 0), output);
}

void tile::buildAttention(BlockBuilder &b, kernel::AttentionOp op) {
  AttentionBuilder(b, op).build();
}
