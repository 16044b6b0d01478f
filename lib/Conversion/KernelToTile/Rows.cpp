//===- Rows.cpp - Reductions, scans and norms -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A block takes a few rows. Each pass over them steps a tile along their
// length, and a value that belongs to a whole row is a tile of one column.
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToTile/Roots.h"
#include "Conversion/KernelToTile/Window.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;

static Expr getLength(Region &pass) {
  return product(kernel::getIndexExtents(pass));
}

static Tiling chooseTiling(BlockBuilder &b, kernel::RowsOp op) {
  Region &body = op.getRegion();
  Coord extents = {b.estimate(getLength(body)), 1};
  double alongRows = 0, acrossRows = 0;
  int64_t runLength = kMaxAccessBytes;
  for (Operation &inner : body.front()) {
    for (Region &pass : inner.getRegions()) {
      extents.column = std::max(extents.column, b.estimate(getLength(pass)));
      ArrayRef<BlockArgument> indices =
          pass.getArguments().take_front(kernel::getIndexExtents(pass).size());
      acrossRows += getAffinity(pass, getFastestIndex(body), indices);
      double affinity =
          getAffinity(pass, getFastestIndex(pass), body.getArguments());
      alongRows += affinity;
      if (affinity > 0)
        runLength = std::min(runLength, chooseRunLength(pass, indices));
    }
  }

  bool hasScan = !body.getOps<kernel::ScanOp>().empty();
  if (acrossRows > alongRows && extents.row > 1)
    return Tiling::forRows(b.getContext(), extents, kRowAxis,
                           chooseRunLength(body, body.getArguments()), hasScan);
  return Tiling::forRows(b.getContext(), extents, kColumnAxis,
                         alongRows > 0 ? runLength : 1, hasScan);
}

namespace {
class RowsBuilder {
public:
  RowsBuilder(BlockBuilder &b, const Tiling &tiling)
      : b(b), tiling(tiling), rows(b, tiling) {}

  void build(kernel::RowsOp op) {
    Region &body = op.getRegion();
    Expr numRows = getLength(body);
    Expr block = b.launch(ceilDiv(numRows, tiling.shape.row),
                          tiling.layout.getNumThreads())[0];
    Expr row = rows.open(kRowAxis, block * tiling.shape.row, numRows);
    rows.bindIndices(body, delinearize(row, op.getExtents()));
    evaluate(body);
  }

  Value build(kernel::UniformOp op) {
    evaluate(op.getRegion());
    return UnsplatOp::create(
        b, op.getType(), rows.getTile(kernel::getYieldedValue(op.getRegion())));
  }

private:
  void evaluate(Region &body) {
    for (Operation &inner : body.front().without_terminator()) {
      if (auto reduce = dyn_cast<kernel::ReduceOp>(inner))
        rows.bind(reduce, buildReduce(reduce));
      else if (auto scan = dyn_cast<kernel::ScanOp>(inner))
        buildScan(scan);
      else if (auto map = dyn_cast<kernel::MapOp>(inner))
        b.loop(getNumSteps(map.getRegion()), [&](const Expr &step) {
          openStep(map, step).evaluate(map.getRegion());
        });
      else
        rows.evaluate(inner);
    }
  }

  Expr getNumSteps(Region &pass) {
    // Without a loop, the passes can share what they load.
    Expr length = getLength(pass);
    if (b.getBounds().isAtMost(length, tiling.shape.column))
      return 1;
    return ceilDiv(length, tiling.shape.column);
  }

  template <typename Op>
  Window openStep(Op pass, const Expr &step) {
    Window window = rows;
    Expr index = window.open(kColumnAxis, step * tiling.shape.column,
                             product(pass.getExtents()));
    for (Region &region : pass->getRegions())
      window.bindIndices(region, delinearize(index, pass.getExtents()));
    return window;
  }

  Value combine(arith::AtomicRMWKind kind, Value lhs, Value rhs) {
    std::array<Value, 2> operands = {lhs, rhs};
    b.unify(operands);
    return arith::getReductionOp(kind, b, b.getLoc(), operands[0], operands[1]);
  }

  Value buildReduce(kernel::ReduceOp reduce) {
    Region &region = reduce.getRegion();
    arith::AtomicRMWKind kind =
        lowering::getReductionKind(reduce.getCombiner(), reduce.getType());
    Value identity =
        lowering::getIdentity(b, reduce.getCombiner(), reduce.getType());
    auto addStep = [&](const Expr &step,
                       ValueRange partial) -> SmallVector<Value> {
      Window window = openStep(reduce, step);
      Value elements = window.fillBeyond(window.evaluate(region), identity,
                                         Axes().set(kColumnAxis));
      return {combine(kind, partial[0], elements)};
    };
    Value initial = b.expand(identity, tiling.shape, tiling.layout);
    Value partial = b.loop(getNumSteps(region), initial, addStep)[0];
    return ReduceOp::create(b, kind, partial, kColumnAxis, IntegerAttr());
  }

  void buildScan(kernel::ScanOp scan) {
    Type type = kernel::getYieldedValue(scan.getElement()).getType();
    arith::AtomicRMWKind kind =
        lowering::getReductionKind(scan.getCombiner(), type);
    auto scanStep = [&](const Expr &step,
                        ValueRange before) -> SmallVector<Value> {
      // Elements beyond the end come after all that count, so may be anything.
      Window window = openStep(scan, step);
      Value elements = window.evaluate(scan.getElement());
      Value prefixes = ScanOp::create(b, kind, elements, kColumnAxis);
      window.evaluate(scan.getEpilogue(), combine(kind, before[0], prefixes));
      Value total =
          ReduceOp::create(b, kind, elements, kColumnAxis, IntegerAttr());
      return {combine(kind, before[0], total)};
    };
    Value identity = lowering::getIdentity(b, scan.getCombiner(), type);
    b.loop(getNumSteps(scan.getElement()),
           b.expand(identity, {tiling.shape.row, 1}, tiling.layout), scanStep);
  }

  BlockBuilder &b;
  Tiling tiling;
  /// The block's rows, with no columns open.
  Window rows;
};
} // namespace

void tile::buildRows(BlockBuilder &b, kernel::RowsOp op) {
  RowsBuilder(b, chooseTiling(b, op)).build(op);
}

Value tile::buildUniform(BlockBuilder &b, kernel::UniformOp op) {
  constexpr int64_t kMostElementsPerThread = 32;
  int64_t length = 1, runLength = kMaxAccessBytes;
  for (auto reduce : op.getOps<kernel::ReduceOp>()) {
    Region &pass = reduce.getRegion();
    length = std::max(length, b.estimate(getLength(pass)));
    runLength = std::min(runLength, chooseRunLength(pass, pass.getArguments()));
  }
  Coord shape = {
      1, roundUpSide(length, 1, b.getNumThreads() * kMostElementsPerThread)};
  return RowsBuilder(b, Tiling::coalesce(b.getContext(), shape, kColumnAxis,
                                         runLength, b.getNumThreads()))
      .build(op);
}
