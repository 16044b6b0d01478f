//===- Visibility.cpp - Skips the blocks that a mask hides ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Causal masks and windows give a block its range by arithmetic. Padding,
// packed documents and the unfilled part of a cache hide keys at the ends of
// that. A block looks at such a mask from both ends until it sees something, so
// one that hides nothing costs it one look.
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToTile/Visibility.h"

#include "Conversion/KernelToTile/Window.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;

/// Returns a tile of i32 that is 1 where a score may be seen, and elsewhere 0.
static Value evaluateMasks(BlockBuilder &b, Region &region,
                           const kernel::Visibility &visibility,
                           const Tiling &tiling, ArrayRef<Expr> origin) {
  Window window(b, tiling, region, {2, 3}, origin);
  for (Operation *op : visibility.maskOps)
    window.evaluate(*op);
  Value zero = b.constant(0, b.getI32Type());
  Value seen = b.constant(1, b.getI32Type());
  for (Value mask : visibility.masks) {
    Value shows = window.getTile(mask);
    if (isa<FloatType>(mask.getType()))
      shows = arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, shows,
                                    b.constant(-INFINITY, shows.getType()));
    seen = b.apply<arith::SelectOp>(shows, seen, zero);
  }
  return window.fillBeyond(seen, zero);
}

static Steps skipMaskedSteps(BlockBuilder &b, Region &scores,
                             const kernel::Visibility &visibility,
                             ArrayRef<Expr> origin, Coord shape,
                             const Steps &steps, const Expr &numSteps) {
  Tiling tiling = Tiling::coalesce(scores, {2, 3}, shape, b.getNumThreads());
  Expr end = steps.limit ? min(steps.first + *steps.limit, numSteps) : numSteps;
  Type i32 = b.getI32Type(), type = b.emit(numSteps).getType();
  Value one = b.constant(1, type);
  auto compare = [&](arith::CmpIPredicate predicate, Value lhs, Value rhs) {
    return arith::CmpIOp::create(b, predicate, lhs, rhs).getResult();
  };
  auto look = [&](Value step) {
    SmallVector<Expr> corner(origin);
    corner[3] = b.defineVariable(step, numSteps) * shape.column;
    return evaluateMasks(b, scores, visibility, tiling, corner);
  };

  // The values are the first step, the end, and whether the last look moved
  // one.
  auto test = [&](OpBuilder &, Location, ValueRange values) {
    Value hasSteps = compare(arith::CmpIPredicate::slt, values[0], values[1]);
    scf::ConditionOp::create(b, b.apply<arith::AndIOp>(hasSteps, values[2]),
                             values.drop_back());
  };
  auto narrow = [&](OpBuilder &, Location, ValueRange values) {
    Value first = values[0], last = b.apply<arith::SubIOp>(values[1], one);
    // One sum counts what is seen at both ends, in its two halves.
    Value half = b.constant(1 << 16, i32), front = look(first);
    Value counts =
        b.apply<arith::AddIOp>(front, b.apply<arith::MulIOp>(look(last), half));
    for (unsigned axis : {tiling.axis, otherAxis(tiling.axis)})
      counts = ReduceOp::create(b, arith::AtomicRMWKind::addi, counts, axis,
                                IntegerAttr());
    counts = UnsplatOp::create(b, i32, counts);
    Value hidesFirst =
        compare(arith::CmpIPredicate::eq, b.apply<arith::RemUIOp>(counts, half),
                b.constant(0, i32));
    Value hidesLast = compare(arith::CmpIPredicate::ult, counts, half);
    scf::YieldOp::create(
        b,
        ValueRange{b.apply<arith::SelectOp>(
                       hidesFirst, b.apply<arith::AddIOp>(first, one), first),
                   b.apply<arith::SelectOp>(hidesLast, last, values[1]),
                   b.apply<arith::OrIOp>(hidesFirst, hidesLast)});
  };
  SmallVector<Value> initial = {b.emit(min(steps.first, numSteps), type),
                                b.emit(end, type),
                                b.constant(1, b.getI1Type())};
  ValueRange range =
      scf::WhileOp::create(b, TypeRange{type, type}, initial, test, narrow)
          .getResults();

  // If nothing is seen, starting beyond the end keeps anything from being read.
  Value first = b.apply<arith::SelectOp>(
      compare(arith::CmpIPredicate::slt, range[0], range[1]), range[0],
      b.emit(numSteps, type));
  Value count = b.apply<arith::MaxSIOp>(b.apply<arith::SubIOp>(range[1], first),
                                        b.constant(0, type));
  return {b.defineVariable(first, numSteps + 1),
          b.defineVariable(count, numSteps + 1)};
}

Steps tile::findVisibleSteps(BlockBuilder &b, Region &scores,
                             const kernel::Visibility &visibility,
                             ArrayRef<Expr> origin, Coord shape) {
  const Bounds &bounds = b.getBounds();
  Expr numSteps = ceilDiv(kernel::getIndexExtents(scores)[3], shape.column);
  if (bounds.isAtMost(numSteps, 1))
    return {};

  auto atRow = [&](const Expr &limit, int64_t row) {
    return kernel::Visibility::at(limit, origin[0], origin[1], origin[2] + row);
  };
  Steps steps;
  if (const std::optional<Expr> &end = visibility.endColumn)
    steps.limit = ceilDiv(atRow(*end, shape.row - 1), shape.column);
  if (const std::optional<Expr> &first = visibility.firstColumn) {
    steps.first =
        bounds.simplify(floorDiv(max(atRow(*first, 0), 0), shape.column));
    Expr end = steps.limit ? min(*steps.limit, numSteps) : numSteps;
    steps.limit = max(end - steps.first, 0);
  }
  if (visibility.masks.empty())
    return steps;
  return skipMaskedSteps(b, scores, visibility, origin, shape, steps, numSteps);
}
