//===- Map.cpp - Lowers kernel.map ----------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/Cost.h"
#include "Conversion/KernelToVector/LoopNest.h"
#include "Conversion/KernelToVector/Roots.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

static constexpr int64_t pointsPerTile = 4096;
/// A tile that reads along one index and writes along another is this long, and
/// one vector wide: more cache lines than that could evict one another.
static constexpr int64_t transposedTileSize = 32;

/// An index along which some load is contiguous, if vectors along `axis` have
/// to gather it.
static std::optional<unsigned> findTransposedAxis(Region &region, unsigned axis,
                                                  int64_t width) {
  for (auto load : region.getOps<kernel::LoadOp>()) {
    Run run = kernel::analyzeRun(load, region.getArgument(axis), width);
    if (run.isUniform() || run.isContiguous())
      continue;
    for (BlockArgument index : region.getArguments())
      if (kernel::analyzeRun(load, index, width).isContiguous())
        return index.getArgNumber();
  }
  return std::nullopt;
}

static SmallVector<int64_t> getTileSizes(const LoopNest &nest, bool isOrdered) {
  SmallVector<int64_t> sizes(nest.extents.size(), 1);
  if (std::optional<unsigned> other =
          findTransposedAxis(nest.region, nest.axis, nest.width);
      other && !isOrdered) {
    sizes[*other] = transposedTileSize;
    sizes[nest.axis] = nest.width;
  } else {
    sizes[nest.axis] = pointsPerTile;
  }

  // Short rows are taken several at a time, to spread the cost of finding them.
  int64_t points = 1;
  for (auto [extent, size] : llvm::zip_equal(nest.extents, sizes))
    points *= nest.b.getCapacity(extent, size);
  for (auto [extent, size] :
       llvm::reverse(llvm::zip_equal(nest.extents, sizes))) {
    if (size == 1) {
      size = nest.b.getCapacity(extent,
                                std::max<int64_t>(pointsPerTile / points, 1));
      points *= size;
    }
  }
  return sizes;
}

void host::lowerMap(KernelBuilder &b, kernel::MapOp op) {
  Region &region = op.getRegion();
  bool isOrdered = op.getOrdered();
  unsigned axis =
      isOrdered ? op.getExtents().size() - 1 : chooseAxis(b, region);
  LoopNest nest(b, region, axis, getLoopWidth(b, op.getExtents()[axis]));
  SmallVector<int64_t> tileSizes = getTileSizes(nest, isOrdered);
  double cycles = estimatePoint(b, region, axis);
  for (auto [extent, size] : llvm::zip_equal(nest.extents, tileSizes))
    cycles *= static_cast<double>(std::min(estimateExtent(b, extent), size));
  nest.forEachTile(tileSizes, std::llround(cycles),
                   [&] { nest.evaluate(Evaluator(b)); });
}
