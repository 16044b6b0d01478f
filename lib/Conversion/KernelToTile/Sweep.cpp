//===- Sweep.cpp - Attention and chains on a GPU --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A block takes some rows of one head, and steps through the columns. Its
// weights and sums stay in registers, while the operands pass through shared
// memory.
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelCommon/Sweep.h"
#include "Conversion/KernelToTile/Passes.h"
#include "Conversion/KernelToTile/Roots.h"
#include "Conversion/KernelToTile/Staging.h"
#include "Conversion/KernelToTile/Visibility.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;
using lowering::Sweep;

constexpr int64_t kRowsPerWarp = 16;

/// The longest row of queries, keys or values whose tiles fit in the 99 KB of
/// shared memory that every chip gives a block.
constexpr int64_t kMaxRowBytes = 512;

bool tile::canBuildAttention(Type element, int64_t headSize,
                             int64_t valueSize) {
  return (DotOp::usesTensorCores(element) || element.isF32()) &&
         std::max(headSize, valueSize) <=
             kMaxRowBytes / getElementBytes(element);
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

namespace {
/// How a block holds the weights of one step.
struct Config {
  Coord shape;
  /// Also that of the sums.
  LayoutAttr layout;
  /// Whether shared memory has room for a mask to pass through.
  bool hasRoom = true;
};

class TileSweep final : public lowering::SweepBuilder {
public:
  TileSweep(BlockBuilder &b, const Sweep &sweep, const Config &config);

private:
  void unify(MutableArrayRef<Value> values) override { b.unify(values); }
  void forEachBlock(function_ref<void()> body) override;
  void multiply() override;
  void addWeightedValues() override {
    state.back() =
        addWeighted(b, weights, {values->getShared(), stage}, state.back());
  }
  void storeSums() override {
    buildEpilogue(b, sweep.epilogue, {2, 3}, at(firstRow, 0), state.back());
  }

  void forEachRow(function_ref<void()> body) override { body(); }
  Value weigh(function_ref<Value(ArrayRef<Value>)> combine,
              Value greatest) override;
  Value mapWeights(Function function) override {
    weights = function(weights);
    return reduce(arith::AtomicRMWKind::addf, weights);
  }
  void mapSums(Function function) override {
    Value &sums = state.back();
    sums = b.expand(function(sums), getShape(sums.getType()), config.layout);
  }
  Statistics getStatistics() override { return {state[0], state[1]}; }
  void setStatistics(Statistics statistics) override {
    state[0] = statistics.greatest;
    state[1] = statistics.total;
  }
  void storeStatistics(Region &region) override;

  /// The rounding of the product matters only for weights too small to count.
  Value exp(Value value) override {
    return apply<math::Exp2Op>(apply<arith::MulFOp>(
        value, b.constant(llvm::numbers::log2e, b.getF32Type())));
  }
  Value multiplyAdd(Value lhs, Value rhs, Value addend) override {
    return apply<math::FmaOp>(lhs, rhs, addend);
  }

  SmallVector<Expr> at(const Expr &third, const Expr &fourth) const {
    return {batch, head, third, fourth};
  }
  Value fill(double value, int64_t numColumns) {
    return b.constant(value, getTileType({config.shape.row, numColumns},
                                         b.getF32Type(), config.layout));
  }
  Value reduce(arith::AtomicRMWKind kind, Value tile) {
    return ReduceOp::create(b, kind, tile, kColumnAxis, IntegerAttr());
  }

  BlockBuilder &b;
  Config config;
  Expr batch, head, firstRow;
  /// For each factor.
  SmallVector<StagedOperand, 2> lhs, rhs;
  std::optional<StagedOperand> values;
  /// What the steps pass on: attention's statistics, and last the sums.
  SmallVector<Value> state;

  // Of the step being built.
  Expr firstColumn;
  Value stage, weights;
  SmallVector<Value, 2> dots;
};
} // namespace

TileSweep::TileSweep(BlockBuilder &b, const Sweep &sweep, const Config &config)
    : SweepBuilder(b, sweep), b(b), config(config) {
  SmallVector<Expr> block = b.launch(
      {sweep.batch, sweep.heads, ceilDiv(sweep.rows, config.shape.row)},
      config.layout.getNumThreads());
  batch = block[0];
  head = block[1];
  firstRow = block[2] * config.shape.row;
}

void TileSweep::forEachBlock(function_ref<void()> body) {
  int64_t numRows = config.shape.row, numColumns = config.shape.column;
  Steps visible =
      findVisibleSteps(b, sweep.factors.front().function, sweep.visibility,
                       at(firstRow, 0), config.shape);
  SmallVector<Expr> start = at(visible.first * numColumns, 0);
  Expr numSteps = ceilDiv(sweep.columns, numColumns);
  int64_t numStages = b.getBounds().isAtMost(numSteps, 1) ? 1 : 2;

  for (const Sweep::Factor &factor : sweep.factors) {
    int64_t depth = getSide(factor.depth);
    lhs.emplace_back(b, factor.lhs, TileArguments{2, 3}, Coord{numRows, depth},
                     at(firstRow, 0), kRowAxis, /*numStages=*/1);
    rhs.emplace_back(b, factor.rhs, TileArguments{3, 2},
                     Coord{depth, numColumns}, start, kColumnAxis, numStages);
  }
  SmallVector<StagedOperand *> streamed(llvm::make_pointer_range(rhs));
  if (!sweep.value.empty())
    streamed.push_back(&values.emplace(b, sweep.value, TileArguments{2, 3},
                                       Coord{numColumns, getSide(sweep.width)},
                                       start, kRowAxis, numStages));
  SmallVector<Value> allocations;
  for (StagedOperand &operand : lhs) {
    operand.start(0);
    operand.finish();
    allocations.push_back(operand.getShared());
  }
  for (StagedOperand *operand : streamed)
    allocations.push_back(operand->getShared());

  SmallVector<Value> initial;
  if (sweep.attention)
    initial = {fill(-INFINITY, 1), fill(0, 1)};
  initial.push_back(fill(0, getSide(sweep.width)));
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

void TileSweep::multiply() {
  dots.clear();
  for (auto [factor, left, right] : llvm::zip_equal(sweep.factors, lhs, rhs))
    dots.push_back(addProduct(b,
                              {left.getShared(), b.constant(0, b.getI32Type())},
                              {right.getShared(), stage}, factor.depth,
                              fill(0, config.shape.column)));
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
  return apply<arith::MaximumFOp>(
      greatest, reduce(arith::AtomicRMWKind::maximumf, weights));
}

void TileSweep::storeStatistics(Region &region) {
  Window rows(b, {{config.shape.row, 1}, config.layout});
  rows.bindIndices(region,
                   {batch, head, rows.open(kRowAxis, firstRow, sweep.rows)});
  rows.bind(region.getArgument(3), getStatistics().greatest);
  rows.evaluate(region, getStatistics().total);
}

static Config configure(BlockBuilder &b, kernel::AttentionOp op) {
  Type element = op.getOperandType();
  int64_t longest = getSide(std::max(op.getHeadSize(), op.getValueSize()));
  int64_t rowBytes = longest * getElementBytes(element);
  bool onTensorCores = DotOp::usesTensorCores(element);
  int64_t numQueries = roundUpSide(b.estimate(op.getQueries()), kRowsPerWarp,
                                   longest > 64 && !onTensorCores ? 32 : 64);
  // With the few queries of decoding, the warps share out the columns instead.
  bool splitsColumns = onTensorCores && numQueries == kRowsPerWarp &&
                       b.estimate(op.getKeys()) > 32;
  // A warpgroup keeps no keys or values in registers.
  bool isWarpgroup = b.hasWarpgroups() && numQueries == WarpgroupDotOp::kRows;
  int64_t longestFor64Keys = splitsColumns || isWarpgroup ? 256 : 128;
  int64_t numKeys =
      roundUpSide(b.estimate(op.getKeys()), onTensorCores ? 16 : 32,
                  onTensorCores && rowBytes <= longestFor64Keys ? 64 : 32);
  return {{numQueries, numKeys},
          splitsColumns ? LayoutAttr::get(b.getContext(), DotOp::kMmaLanes,
                                          {{0, 8}, {0, 16}})
                        : getLayoutByRows(element, numQueries),
          rowBytes < kMaxRowBytes};
}

void tile::buildAttention(BlockBuilder &b, kernel::AttentionOp op) {
  TileSweep(b, Sweep(op), configure(b, op)).build();
}

void tile::buildChain(BlockBuilder &b, kernel::ChainOp op) {
  int64_t numRows = roundUpSide(b.estimate(op.getRows()), kRowsPerWarp, 64);
  TileSweep(b, Sweep(op),
            {{numRows, 32}, getLayoutByRows(op.getOperandType(), numRows)})
      .build();
}
