//===- Staging.cpp - Products through shared memory -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToTile/Staging.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;

/// Returns the load whose result `region` yields, if there is one.
static kernel::LoadOp getYieldedLoad(Region &region) {
  Value yielded = kernel::getYieldedValue(region);
  auto select = yielded.getDefiningOp<arith::SelectOp>();
  if (!select)
    return yielded.getDefiningOp<kernel::LoadOp>();
  // Padding with zeros is what a masked load does by itself.
  auto load = select.getTrueValue().getDefiningOp<kernel::LoadOp>();
  bool isRedundant = load && load.getMask() == select.getCondition() &&
                     matchPattern(select.getFalseValue(), m_PosZeroFloat());
  return isRedundant ? load : nullptr;
}

static bool canCopy(kernel::LoadOp load, int64_t runLength) {
  return runLength * getElementBytes(load.getType()) >= 4;
}

bool StagedOperand::isLikelyCopied(Region &region, TileArguments arguments) {
  kernel::LoadOp load = getYieldedLoad(region);
  Tiling tiling =
      Tiling::coalesce(region, arguments, {kNumLanes, kNumLanes}, kNumLanes);
  return load && canCopy(load, tiling.runLength);
}

StagedOperand::StagedOperand(BlockBuilder &b, Region &region,
                             TileArguments arguments, Coord shape,
                             ArrayRef<Expr> origin, unsigned stepAxis,
                             int64_t numStages)
    : b(b), region(region), arguments(arguments),
      tiling(Tiling::coalesce(region, arguments, shape, b.getNumThreads())),
      origin(origin), stepAxis(stepAxis) {
  Type element = kernel::getYieldedValue(region).getType();
  shared = AllocOp::create(b, b.getType<SharedType>(numStages, shape, element),
                           tiling.axis, IntegerAttr());
}

void StagedOperand::start(const Expr &step) {
  SmallVector<Expr> corner = origin;
  Expr &stepped = corner[arguments[stepAxis]];
  stepped = stepped + step * tiling.shape[stepAxis];
  Window window(b, tiling, region, arguments, corner);
  pendingStage =
      b.emit(mod(step, shared.getType().getStages()), b.getI32Type());
  // Where the tile is copied instead, nothing uses this and it is erased.
  pendingTile = window.evaluate(region);

  kernel::LoadOp load = getYieldedLoad(region);
  if (!load) {
    pendingTile = window.fillBeyond(
        pendingTile, b.constant(0, getElementTypeOrSelf(pendingTile)));
    return;
  }
  Access access = window.getAccess(load);
  if (!canCopy(load, access.run[tiling.axis])) {
    pendingTile = LoadOp::create(b, access.buffer, access.offsets, access.mask,
                                 access.run);
    return;
  }
  AsyncCopyOp::create(b, access.buffer, access.offsets, access.mask, access.run,
                      shared, pendingStage);
  pendingTile = nullptr;
}

void StagedOperand::finish() {
  if (pendingTile)
    WriteOp::create(b, pendingTile, shared, pendingStage);
}

SmallVector<Value> tile::buildPipeline(BlockBuilder &b,
                                       ArrayRef<StagedOperand *> operands,
                                       const Expr &count, ValueRange initial,
                                       PipelineBody body,
                                       const std::optional<Expr> &limit) {
  int64_t numStages = operands[0]->getShared().getType().getStages();
  int64_t lead = std::max<int64_t>(numStages - 1, 1);
  auto start = [&](const Expr &step) {
    for (StagedOperand *operand : operands)
      operand->start(step);
    AsyncCommitOp::create(b);
  };
  auto finish = [&] {
    for (StagedOperand *operand : operands)
      operand->finish();
  };
  b.loop(lead, [&](const Expr &step) {
    start(step);
    finish();
  });

  // The barrier both publishes this step's tiles and says that the stage of the
  // step before is free to be filled.
  auto runStep = [&](const Expr &step, ValueRange values) {
    AsyncWaitOp::create(b, lead - 1);
    auto barrier = gpu::BarrierOp::create(b);
    if (numStages > 1)
      start(step + lead);
    SmallVector<Value> updated =
        body(step, b.emit(mod(step, numStages), b.getI32Type()), values);
    if (numStages > 1)
      finish();
    if (llvm::any_of(operands, [](StagedOperand *operand) {
          return operand->getShared().isReadByWarpgroups();
        })) {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPoint(barrier);
      WarpgroupFenceOp::create(b);
    }
    return updated;
  };
  SmallVector<Value> results = b.loop(count, initial, runStep, limit);
  AsyncWaitOp::create(b, 0);
  return results;
}

Value tile::readOperand(BlockBuilder &b, Stage stage, Value sum, unsigned axis,
                        const Expr &start, int64_t depth) {
  Type type =
      DotOp::getOperandType(cast<RankedTensorType>(sum.getType()), axis, depth,
                            stage.shared.getType().getElementType());
  std::array<Value, 2> origin;
  origin[axis] = b.constant(0, b.getI32Type());
  origin[otherAxis(axis)] = b.emit(start);
  return ReadOp::create(b, type, stage.shared, stage.number, origin[0],
                        origin[1]);
}

bool tile::usesWarpgroups(BlockBuilder &b, Type element, Type sum) {
  return b.hasWarpgroups() && DotOp::usesTensorCores(element) &&
         WarpgroupDotOp::canAccumulate(sum);
}

Value tile::addProduct(BlockBuilder &b, Stage lhs, Stage rhs, int64_t depth,
                       Value sum) {
  auto addSlice = [&](Value to, const Expr &start, int64_t size) -> Value {
    Value left = readOperand(b, lhs, to, kRowAxis, start, size);
    Value right = readOperand(b, rhs, to, kColumnAxis, start, size);
    return DotOp::create(b, left, right, to);
  };
  Type element = lhs.shared.getType().getElementType();
  if (usesWarpgroups(b, element, sum.getType()))
    return WarpgroupDotOp::create(
        b, lhs.shared, rhs.shared, sum, lhs.number, rhs.number,
        llvm::alignTo(std::max<int64_t>(depth, 1), WarpgroupDotOp::kDepth));
  if (DotOp::usesTensorCores(element)) {
    for (int64_t start = 0; start < depth; start += DotOp::kMmaShape[2])
      sum = addSlice(sum, start, DotOp::kMmaShape[2]);
    return sum;
  }
  // A slice is hundreds of instructions, so a loop costs little, and compiles
  // much sooner.
  int64_t size = kMaxAccessBytes / getElementBytes(element);
  return b.loop(llvm::divideCeil(depth, size), sum,
                [&](const Expr &step, ValueRange to) -> SmallVector<Value> {
                  return {addSlice(to[0], step * size, size)};
                })[0];
}

void tile::buildEpilogue(BlockBuilder &b, Region &region,
                         TileArguments arguments, ArrayRef<Expr> origin,
                         Value sum, int64_t numParts) {
  Coord whole = getShape(sum.getType());
  Coord shape = {whole.row / numParts, whole.column};
  Type element = getElementTypeOrSelf(sum);
  Tiling tiling = Tiling::coalesce(region, arguments, shape, b.getNumThreads());
  Value shared = AllocOp::create(b, b.getType<SharedType>(1, whole, element),
                                 tiling.axis, IntegerAttr());
  Value zero = b.constant(0, b.getI32Type());
  WriteOp::create(b, sum, shared, zero);
  gpu::BarrierOp::create(b);

  // Each step takes whole lines, and about four elements a thread.
  unsigned across = otherAxis(tiling.axis);
  int64_t length = shape[tiling.axis];
  int64_t area = b.getNumThreads() * std::max<int64_t>(tiling.runLength, 4);
  int64_t numLines = std::clamp<int64_t>(area / length, 1, shape[across]);
  tiling.shape = Coord::along(across, numLines, length);
  unsigned at = arguments[across];
  auto evaluateLines = [&](const Expr &step) {
    Value lines;
    for (int64_t part : llvm::seq(numParts)) {
      std::array<Expr, 2> position = {part * shape.row, 0};
      position[across] = position[across] + step * numLines;
      Value read = ReadOp::create(
          b, getTileType(tiling.shape, element, tiling.layout), shared, zero,
          b.emit(position[0]), b.emit(position[1]));
      lines = lines ? b.apply<arith::AddFOp>(lines, read) : read;
    }
    SmallVector<Expr> corner(origin);
    corner[at] = corner[at] + step * numLines;
    Window(b, tiling, region, arguments, corner).evaluate(region, lines);
  };
  Expr linesLeft = b.getExtents(region)[at] - origin[at];
  b.loop(shape[across] / numLines, evaluateLines, ceilDiv(linesLeft, numLines));
}
