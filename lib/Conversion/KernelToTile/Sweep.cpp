//===- Sweep.cpp - Attention and chains on a GPU --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToTile/Sweep.h"

#include "Conversion/KernelToTile/Passes.h"
#include "Conversion/KernelToTile/Roots.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;
using lowering::Sweep;

/// The longest row of queries, keys or values whose tiles fit in the 99 KB of
/// shared memory that every chip gives a block.
constexpr int64_t kMaxRowBytes = 512;
/// Longer queries and keys pass through shared memory in pieces.
constexpr int64_t kPieceBytes = 128, kPieceStages = 4;

static int64_t getMaxRowLength(Type element) {
  return kMaxRowBytes / getElementBytes(element);
}

bool tile::canBuildAttention(Type element, int64_t headSize,
                             int64_t valueSize) {
  return (DotOp::usesTensorCores(element) || element.isF32()) &&
         std::max(headSize, valueSize) <= getMaxRowLength(element);
}

/// A layout for the results of products of `element`, in which each warp holds
/// whole rows.
static LayoutAttr getLayoutByRows(Type element, int64_t numRows) {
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

/// Evaluates a function of `dots` for the tile at `origin`, with `filler`
/// beyond the last column. If there `isRoom` for 8 KiB more, a mask may pass
/// through shared memory.
static Value evaluateScores(BlockBuilder &b, Region &function,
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

/// Adds to `sum` the product of `weights`, a tile of its layout, and a stage.
static Value addWeighted(BlockBuilder &b, Value weights, Stage values,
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

static int64_t getSide(int64_t extent) {
  return roundUpSide(extent, 16, INT64_MAX);
}

TileSweep::TileSweep(BlockBuilder &b, const Sweep &sweep,
                     const SweepConfig &config)
    : SweepBuilder(b, sweep), b(b), config(config),
      sliceWidth(
          std::min(getSide(sweep.width), getMaxRowLength(sweep.operandType))) {
  SmallVector<Expr> block =
      b.launch({sweep.batch, sweep.heads, ceilDiv(sweep.rows, config.shape.row),
                ceilDiv(sweep.width, sliceWidth)},
               config.layout.getNumThreads());
  batch = block[0];
  head = block[1];
  firstRow = block[2] * config.shape.row;
  slice = block[3];
}

Steps TileSweep::findSteps() {
  return findVisibleSteps(b, sweep.factors.front().function, sweep.visibility,
                          at(firstRow, 0), config.shape);
}

void TileSweep::forEachBlock(function_ref<void()> body) {
  int64_t numRows = config.shape.row, numColumns = config.shape.column;
  Steps visible = findSteps();
  SmallVector<Expr> start = at(visible.first * numColumns, 0);
  Expr numSteps = ceilDiv(sweep.columns, numColumns);
  int64_t numStages = b.getBounds().isAtMost(numSteps, 1) ? 1 : 2;

  for (const Sweep::Factor &factor : sweep.factors) {
    if (factor.depth > getMaxRowLength(sweep.operandType))
      continue;
    int64_t depth = getSide(factor.depth);
    lhs.emplace_back(b, factor.lhs, TileArguments{2, 3}, Coord{numRows, depth},
                     at(firstRow, 0), kRowAxis, /*numStages=*/1);
    rhs.emplace_back(b, factor.rhs, TileArguments{3, 2},
                     Coord{depth, numColumns}, start, kColumnAxis, numStages);
  }
  SmallVector<StagedOperand *> streamed(llvm::make_pointer_range(rhs));
  if (!sweep.value.empty())
    streamed.push_back(&values.emplace(
        b, sweep.value, TileArguments{2, 3}, Coord{numColumns, sliceWidth},
        at(start[2], slice * sliceWidth), kRowAxis, numStages));
  SmallVector<Value> allocations;
  for (StagedOperand &operand : lhs) {
    operand.start(0);
    operand.finish();
    allocations.push_back(operand.getShared());
  }
  for (StagedOperand *operand : streamed)
    allocations.push_back(operand->getShared());

  SmallVector<Value> initial;
  if (sweep.isAttention())
    initial = {fill(-INFINITY, 1), fill(0, 1)};
  initial.push_back(fill(0, sliceWidth));
  auto runStep = [&](const Expr &step, Value number, ValueRange before) {
    firstColumn = (visible.first + step) * numColumns;
    stage = number;
    state.assign(before.begin(), before.end());
    body();
    return state;
  };
  state = buildPipeline(b, streamed, numSteps, initial, runStep, visible.limit);
  FreeOp::create(b, allocations);
}

Value TileSweep::multiplyInPieces(const Sweep::Factor &factor) {
  int64_t piece = kPieceBytes / getElementBytes(sweep.operandType);
  StagedOperand left(b, factor.lhs, {2, 3}, {config.shape.row, piece},
                     at(firstRow, 0), kColumnAxis, kPieceStages);
  StagedOperand right(b, factor.rhs, {3, 2}, {piece, config.shape.column},
                      at(firstColumn, 0), kRowAxis, kPieceStages);
  auto addPiece = [&](const Expr &, Value number, ValueRange before) {
    return SmallVector<Value>{addProduct(b, {left.getShared(), number},
                                         {right.getShared(), number}, piece,
                                         before[0])};
  };
  Value product =
      buildPipeline(b, {&left, &right}, ceilDiv(factor.depth, piece),
                    fill(0, config.shape.column), addPiece)[0];
  FreeOp::create(b, ValueRange{left.getShared(), right.getShared()});
  return product;
}

void TileSweep::multiply() {
  dots.clear();
  if (lhs.empty())
    return dots.push_back(multiplyInPieces(sweep.factors.front()));
  for (auto [factor, left, right] : llvm::zip_equal(sweep.factors, lhs, rhs))
    dots.push_back(addProduct(b,
                              {left.getShared(), b.constant(0, b.getI32Type())},
                              {right.getShared(), stage}, factor.depth,
                              fill(0, config.shape.column)));
}

void TileSweep::addWeightedValues() {
  state.back() =
      addWeighted(b, weights, {values->getShared(), stage}, state.back());
}

Value TileSweep::weigh(function_ref<Value(ArrayRef<Value>)> combine,
                       Value greatest) {
  SmallVector<Value, 2> factors;
  for (auto [factor, own] : llvm::zip_equal(sweep.factors, dots))
    factors.push_back(evaluateScores(b, factor.function,
                                     at(firstRow, firstColumn), own,
                                     greatest ? -INFINITY : 0, config.hasRoom));
  weights = combine(factors);
  if (!greatest)
    return {};
  weights = hide(weights);
  return apply<arith::MaximumFOp>(
      greatest, reduce(arith::AtomicRMWKind::maximumf, weights));
}

/// The rounding of the product matters only for weights too small to count.
Value TileSweep::exp(Value value) {
  return apply<math::Exp2Op>(apply<arith::MulFOp>(
      value, b.constant(llvm::numbers::log2e, b.getF32Type())));
}

Value TileSweep::multiplyAdd(Value lhs, Value rhs, Value addend) {
  return apply<math::FmaOp>(lhs, rhs, addend);
}

void TileSweep::storeStatistics(Region &region) {
  // All slices agree, and the first stores.
  Expr numRows = b.getExtents(region)[2] * (1 - min(slice, 1));
  Window rows(b, {{config.shape.row, 1}, config.layout});
  rows.bindIndices(region,
                   {batch, head, rows.open(kRowAxis, firstRow, numRows)});
  rows.bind(region.getArgument(3), getStatistics().greatest);
  rows.evaluate(region, getStatistics().total);
}

SweepConfig tile::configureAttention(BlockBuilder &b, const Sweep &sweep,
                                     int64_t likelyQueries) {
  Type element = sweep.operandType;
  int64_t longest = getSide(std::max(sweep.factors.front().depth, sweep.width));
  int64_t rowBytes = longest * getElementBytes(element);
  bool onTensorCores = DotOp::usesTensorCores(element);
  int64_t numQueries = roundUpSide(likelyQueries, kRowsPerWarp,
                                   longest > 64 && !onTensorCores ? 32 : 64);
  // With the few queries of decoding, the warps share out the columns instead.
  bool splitsColumns = onTensorCores && numQueries == kRowsPerWarp &&
                       b.estimate(sweep.columns) > 32;
  // A warpgroup keeps no keys or values in registers.
  bool isWarpgroup = b.hasWarpgroups() && numQueries == WarpgroupDotOp::kRows;
  int64_t longestFor64Keys = splitsColumns || isWarpgroup ? 256 : 128;
  int64_t numKeys =
      roundUpSide(b.estimate(sweep.columns), onTensorCores ? 16 : 32,
                  onTensorCores && rowBytes <= longestFor64Keys ? 64 : 32);
  return {{numQueries, numKeys},
          splitsColumns ? LayoutAttr::get(b.getContext(), DotOp::kMmaLanes,
                                          {{0, 8}, {0, 16}})
                        : getLayoutByRows(element, numQueries),
          rowBytes < kMaxRowBytes};
}

void tile::buildAttention(BlockBuilder &b, kernel::AttentionOp op) {
  Sweep sweep(op);
  TileSweep(b, sweep, configureAttention(b, sweep, b.estimate(sweep.rows)))
      .build();
}

void tile::buildChain(BlockBuilder &b, kernel::ChainOp op) {
  int64_t numRows = roundUpSide(b.estimate(op.getRows()), kRowsPerWarp, 64);
  TileSweep(b, Sweep(op),
            {{numRows, 32}, getLayoutByRows(op.getOperandType(), numRows)})
      .build();
}
