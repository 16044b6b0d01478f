//===- Map.cpp - Kernels of independent points ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToTile/Roots.h"
#include "Conversion/KernelToTile/Window.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;

constexpr int64_t kNumThreads = 256;

/// Treats the points as one row, of which each block takes a stretch.
static void buildFlat(BlockBuilder &b, kernel::MapOp op) {
  Region &region = op.getRegion();
  Expr total = product(op.getExtents());
  int64_t runLength =
      chooseRunLength(region, region.getArguments(), /*allowsTail=*/true);
  // Four elements a thread keep enough loads in flight.
  int64_t size = roundUpSide(b.estimate(total), kNumThreads * runLength,
                             kNumThreads * std::max<int64_t>(runLength, 4));
  Expr start = size * b.launch(ceilDiv(total, size), kNumThreads)[0];

  auto evaluate = [&](const Expr &from, int64_t count, int64_t run,
                      const std::optional<Expr> &extent) {
    Window window(b, Tiling::coalesce(b.getContext(), {1, count}, kColumnAxis,
                                      run, kNumThreads));
    Expr index = window.open(kColumnAxis, from, extent);
    window.bindIndices(region, delinearize(index, op.getExtents()));
    window.evaluate(region);
  };
  if (total.getKnownDivisor() % runLength == 0)
    return evaluate(start, size, runLength, total);

  // The end may cut a run, so the last block goes element by element.
  Value isWhole =
      b.emitComparison(arith::CmpIPredicate::sle, start + size, total);
  auto branch = scf::IfOp::create(b, isWhole, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(branch.thenYield());
  evaluate(start, size, runLength, std::nullopt);
  b.setInsertionPoint(branch.elseYield());
  b.loop(size / kNumThreads, [&](const Expr &step) {
    evaluate(start + kNumThreads * step, kNumThreads, 1, total);
  });
}

/// Points that differ in an index of the store's own subscript never meet, and
/// get a thread each. That thread steps through the other indices in order.
static void buildOrdered(BlockBuilder &b, kernel::MapOp op) {
  Region &region = op.getRegion();
  // Any stores before the last report bad indices.
  auto store = llvm::to_vector(region.getOps<kernel::StoreOp>()).back();
  SmallVector<Expr> apart(op.getExtents()), inTurn(op.getExtents());
  for (BlockArgument index : region.getArguments())
    (llvm::is_contained(store.getIndices(), index)
         ? inTurn
         : apart)[index.getArgNumber()] = 1;

  Expr count = product(apart);
  Expr start = kNumLanes * b.launch(ceilDiv(count, kNumLanes), kNumLanes)[0];
  b.loop(product(inTurn), [&](const Expr &step) {
    Window window(b, Tiling::coalesce(b.getContext(), {1, kNumLanes},
                                      kColumnAxis, 1, kNumLanes));
    SmallVector<Expr> indices =
        delinearize(window.open(kColumnAxis, start, count), apart);
    for (auto [index, turn, extent] :
         llvm::zip_equal(indices, delinearize(step, inTurn), apart))
      if (extent == 1)
        index = turn;
    window.bindIndices(region, indices);
    window.evaluate(region);
  });
}

/// Whether `load` moves through memory with `index` and leaps with `fastest`.
static bool isTransposed(kernel::LoadOp load, Value index, Value fastest) {
  return llvm::all_of(load.getIndices(), llvm::IsaPred<BlockArgument>) &&
         getFirstStride(load, index) == 1 &&
         std::abs(*getFirstStride(load, fastest)) > 1;
}

/// Gives each block a square of `across` and `fastest`. The transposed loads
/// read it column by column, and then change layout.
static void buildTransposing(BlockBuilder &b, kernel::MapOp op,
                             BlockArgument across, BlockArgument fastest) {
  Region &region = op.getRegion();
  TileArguments arguments = {across.getArgNumber(), fastest.getArgNumber()};
  SmallVector<Expr> counts(op.getExtents());
  Coord runs = {chooseRunLength(region, across),
                chooseRunLength(region, fastest)};
  // With eight runs a side, both layouts can avoid bank conflicts.
  // Where one side is short, as the colours of an image are, the other grows.
  constexpr int64_t kLeastArea = 1024;
  auto getWhole = [&](unsigned axis) {
    return roundUpSide(b.estimate(counts[arguments[axis]]), runs[axis],
                       INT64_MAX);
  };
  auto getSide = [&](unsigned axis) {
    return std::min(getWhole(axis),
                    std::max(std::clamp<int64_t>(8 * runs[axis], 32, 64),
                             kLeastArea / getWhole(otherAxis(axis))));
  };
  Coord shape = {getSide(kRowAxis), getSide(kColumnAxis)};
  int64_t numThreads = std::clamp(shape.getArea() / 8, kNumLanes, kNumThreads);
  for (auto [axis, at] : llvm::enumerate(arguments))
    counts[at] = ceilDiv(counts[at], shape[axis]);
  SmallVector<Expr> origin = b.launch(counts, numThreads);
  for (auto [axis, at] : llvm::enumerate(arguments))
    origin[at] = origin[at] * shape[axis];

  auto coalesce = [&](unsigned axis) {
    return Tiling::coalesce(b.getContext(), shape, axis, runs[axis],
                            numThreads);
  };
  Window window(b, coalesce(kColumnAxis), region, arguments, origin);
  Window transposed(b, coalesce(kRowAxis), region, arguments, origin);
  for (auto load : region.getOps<kernel::LoadOp>())
    if (isTransposed(load, across, fastest))
      window.loadThrough(transposed, load);
  window.evaluate(region);
}

void tile::buildMap(BlockBuilder &b, kernel::MapOp op) {
  if (op.getOrdered())
    return buildOrdered(b, op);
  // With fewer points, a block would be mostly idle and the cache serves as
  // well.
  constexpr int64_t kFewestTransposed = 64;
  Region &region = op.getRegion();
  auto estimate = [&](BlockArgument index) {
    return b.estimate(op.getExtents()[index.getArgNumber()]);
  };
  BlockArgument fastest = getFastestIndex(region);
  for (auto load : region.getOps<kernel::LoadOp>())
    for (BlockArgument index : region.getArguments())
      if (estimate(index) > 1 &&
          estimate(index) * estimate(fastest) >= kFewestTransposed &&
          isTransposed(load, index, fastest))
        return buildTransposing(b, op, index, fastest);
  buildFlat(b, op);
}
