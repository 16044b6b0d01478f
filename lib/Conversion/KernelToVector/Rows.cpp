//===- Rows.cpp - Lowers kernel.rows --------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Vectors lie either along each row, or across neighbouring rows. The second
// suits short rows, scans, and reductions over a leading dimension.

#include "Conversion/KernelToVector/Combine.h"
#include "Conversion/KernelToVector/Cost.h"
#include "Conversion/KernelToVector/LoopNest.h"
#include "Conversion/KernelToVector/Roots.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

/// A float sum adds this many terms in a lane before it moves them to an f64.
static constexpr int64_t termsPerBlock = 64;
/// Vectors several registers wide hide the latency of adding to a total, and
/// use whole cache lines of strided rows.
static constexpr int64_t maxRegistersPerVector = 4;

/// Widens the vectors along `index` for as long as that costs little code and
/// few idle lanes.
static int64_t getWideLoopWidth(const KernelBuilder &b, Region &region,
                                Value index, const Expr &extent) {
  int64_t width = getLoopWidth(b, extent);
  bool isHeavy = false;
  region.walk([&](Block *block) {
    isHeavy |= estimateStep(*block->getParent(), index, width) > 9;
  });
  int64_t limit = b.unit.getLanes() * (isHeavy ? 2 : maxRegistersPerVector);
  while (width > 1 && width < limit &&
         (isMultipleOf(extent, 2 * width) ||
          estimateExtent(b, extent) >= 16 * width) &&
         countScatteredAccesses(region, index, 2 * width) == 0)
    width *= 2;
  return width;
}

/// The loops of one pass, which are scalar if vectors lie across the rows.
static LoopNest getPassLoops(KernelBuilder &b, const Evaluator &row,
                             Region &region) {
  SmallVector<Expr> extents = kernel::getIndexExtents(region);
  if (row.getLanes().width > 1)
    return LoopNest(b, region, extents.size() - 1, 1);
  unsigned axis = chooseAxis(b, region);
  if (isa<kernel::MapOp>(region.getParentOp()))
    return LoopNest(b, region, axis, getLoopWidth(b, extents[axis]));
  return LoopNest(
      b, region, axis,
      getWideLoopWidth(b, region, region.getArgument(axis), extents[axis]));
}

/// Returns a later reduction that can share the loop of `op`, and with it what
/// both read, as a sum of squares does with a sum. Null if there is none.
static kernel::ReduceOp findPartner(kernel::ReduceOp op) {
  auto getBuffers = [](kernel::ReduceOp reduce) {
    return llvm::map_to_vector(
        reduce.getOps<kernel::LoadOp>(),
        [](kernel::LoadOp load) -> Value { return load.getBuffer(); });
  };
  auto needsLaterValue = [&](Operation *user) {
    for (Value operand : user->getOperands())
      if (Operation *source = operand.getDefiningOp();
          source && source->getBlock() == op->getBlock() &&
          !source->isBeforeInBlock(op))
        return WalkResult::interrupt();
    return WalkResult::advance();
  };
  for (Operation *next = op->getNextNode(); next; next = next->getNextNode()) {
    auto other = dyn_cast<kernel::ReduceOp>(next);
    if (other && other.getCombiner() == op.getCombiner() &&
        other.getType() == op.getType() &&
        other.getExtentsAttr() == op.getExtentsAttr() &&
        getBuffers(other) == getBuffers(op) &&
        !other->walk(needsLaterValue).wasInterrupted())
      return other;
  }
  return nullptr;
}

/// Runs reductions of one kind over the same points in one loop.
static Values emitReduce(KernelBuilder &b, const Evaluator &row,
                         MutableArrayRef<kernel::ReduceOp> ops) {
  kernel::ReduceOp op = ops.front();
  LoopNest nest = getPassLoops(b, row, op.getRegion());
  // The totals share the registers.
  if (ops.size() > 1 && nest.width > b.unit.getLanes())
    nest.width /= 2;
  Combiner combiner = op.getCombiner();
  int64_t width = std::max(nest.width, row.getLanes().width);
  auto start = [&](Type element) {
    return Values(ops.size(),
                  getIdentity(b, combiner, getLaneType(element, width)));
  };
  auto addTerms = [&](const Evaluator &point, ArrayRef<Index> indices,
                      ValueRange before) {
    Values totals;
    for (auto [own, total] : llvm::zip_equal(ops, before)) {
      Region &region = own.getRegion();
      Evaluator evaluator =
          nest.width > 1
              ? point.along(region.getArgument(nest.axis), point.getLanes())
              : point;
      Value term = evaluator.evaluate(region, indices);
      if (nest.width > 1)
        term = maskWithIdentity(b, combiner, term, point.getLanes());
      totals.push_back(combine(b, combiner, total, term));
    }
    return totals;
  };

  int64_t blockSize = termsPerBlock * nest.width;
  Values totals;
  if (combiner != Combiner::Sum || !isa<FloatType>(op.getType()) ||
      b.getUpperBound(product(op.getExtents())) <= 2 * blockSize) {
    totals = nest.emit(row, start(op.getType()), addTerms);
  } else {
    Span run = nest.spans[nest.axis];
    auto addRun = [&](MutableArrayRef<Index> indices, ValueRange sums) {
      return b.loop(run, blockSize, sums, [&](Index first, ValueRange before) {
        Values blocks =
            nest.emitInnerLoop(row, indices, run.slice(first, blockSize),
                               start(op.getType()), addTerms);
        for (auto [block, sum] : llvm::zip_equal(blocks, before))
          block = b.add(sum, b.convert(block, b.getF64Type()));
        return blocks;
      });
    };
    totals = nest.emitOuterLoops(start(b.getF64Type()), addRun);
  }
  for (Value &total : totals)
    total = b.convert(nest.width > 1 ? combineLanes(b, combiner, total) : total,
                      op.getType());
  return totals;
}

static void emitScan(KernelBuilder &b, const Evaluator &row,
                     kernel::ScanOp op) {
  Combiner combiner = op.getCombiner();
  Type type = kernel::getYieldedValue(op.getElement()).getType();
  bool rounds = isa<FloatType>(type) &&
                (combiner == Combiner::Sum || combiner == Combiner::Prod);
  Type wide = rounds ? b.getF64Type() : type;
  Value start =
      getIdentity(b, combiner, getLaneType(wide, row.getLanes().width));
  b.loop(b.upTo(op.getExtents()[0]), 1, start, [&](Index k, ValueRange before) {
    Evaluator evaluator = row;
    Value element = evaluator.evaluate(op.getElement(), k);
    Value prefix = combine(b, combiner, before[0], b.convert(element, wide));
    evaluator.evaluate(op.getEpilogue(), k, b.convert(prefix, type));
    return Values{prefix};
  });
}

static void emitRow(KernelBuilder &b, Evaluator &row, Region &region) {
  DenseSet<Operation *> partners;
  auto reduceFrom = [&](kernel::ReduceOp first) {
    SmallVector<kernel::ReduceOp, 2> ops = {first};
    if (kernel::ReduceOp partner = findPartner(first);
        partner && partners.insert(partner).second)
      ops.push_back(partner);
    Values totals = emitReduce(b, row, ops);
    for (auto [op, total] : llvm::zip_equal(ops, totals))
      row.bind(op, total);
  };
  for (Operation &op : region.front().without_terminator()) {
    if (partners.contains(&op))
      continue;
    if (auto reduce = dyn_cast<kernel::ReduceOp>(op))
      reduceFrom(reduce);
    else if (auto scan = dyn_cast<kernel::ScanOp>(op))
      emitScan(b, row, scan);
    else if (auto map = dyn_cast<kernel::MapOp>(op))
      getPassLoops(b, row, map.getRegion()).evaluate(row);
    else
      row.emit(op);
  }
}

Value host::lowerUniform(KernelBuilder &b, kernel::UniformOp op) {
  Evaluator row(b);
  emitRow(b, row, op.getRegion());
  return row.lookup(kernel::getYieldedValue(op.getRegion()));
}

/// Rough cycles for `width` rows that are neighbours along `index`, or for one
/// row with vectors along it if `width` is 1.
static double estimateRows(const KernelBuilder &b, Region &body, Value index,
                           int64_t width) {
  constexpr double cyclesToCombineLanes = 12;
  double cycles = estimateStep(body, index, width);
  for (Operation &pass : body.front()) {
    for (Region &region : pass.getRegions()) {
      double points = 1;
      for (const Expr &extent : kernel::getIndexExtents(region))
        points *= static_cast<double>(estimateExtent(b, extent));
      if (width > 1 || isa<kernel::ScanOp>(pass))
        cycles += points * estimateStep(region, index, width);
      else
        cycles += (points * estimatePoint(b, region, chooseAxis(b, region))) +
                  (isa<kernel::ReduceOp>(pass) ? cyclesToCombineLanes : 0);
    }
  }
  return cycles;
}

void host::lowerRows(KernelBuilder &b, kernel::RowsOp op) {
  Region &body = op.getRegion();
  ArrayRef<Expr> extents = op.getExtents();
  unsigned axis = extents.size() - 1;
  int64_t width = 1;
  double cyclesPerRow = estimateRows(b, body, {}, 1);
  for (BlockArgument index : llvm::reverse(body.getArguments())) {
    const Expr &extent = extents[index.getArgNumber()];
    int64_t lanes = getLoopWidth(b, extent);
    int64_t rows = estimateExtent(b, extent);
    double cycles = estimateRows(b, body, index, lanes) *
                    static_cast<double>(llvm::divideCeil(rows, lanes)) /
                    static_cast<double>(rows);
    if (lanes > 1 && cycles < cyclesPerRow) {
      axis = index.getArgNumber();
      width = getWideLoopWidth(b, body, index, extent);
      cyclesPerRow = cycles;
    }
  }

  LoopNest nest(b, body, axis, width);
  SmallVector<int64_t> tileSizes(extents.size(), 1);
  tileSizes[axis] = width;
  auto cyclesPerTile = static_cast<int64_t>(
      std::min(cyclesPerRow * static_cast<double>(width), 1e9));
  nest.forEachTile(tileSizes, cyclesPerTile, [&] {
    nest.emit(Evaluator(b), {},
              [&](Evaluator row, ArrayRef<Index> indices, ValueRange) {
                row.bind(body, indices);
                emitRow(b, row, body);
                return Values();
              });
  });
}
