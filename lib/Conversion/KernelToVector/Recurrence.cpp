//===- Recurrence.cpp - Steps that need earlier ones ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Vectors lie across the columns, which do not depend on each other.

#include "Conversion/KernelToVector/Cost.h"
#include "Conversion/KernelToVector/Evaluator.h"
#include "Conversion/KernelToVector/Roots.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

void host::lowerRecurrence(KernelBuilder &b, kernel::RecurrenceOp op) {
  // Vectors several registers wide hide the latency of adding to the sum.
  int64_t width = getLoopWidth(b, op.getColumns());
  while (width > 1 && width < 4 * b.unit.getLanes() &&
         isMultipleOf(op.getColumns(), 2 * width))
    width *= 2;

  auto emitColumns = [&](Index batch, Index column, Lanes lanes) {
    auto along = [&](Region &region) {
      return Evaluator(b).along(region.getArgument(1), lanes);
    };
    Type type = kernel::getYieldedValue(op.getTerm()).getType();
    b.loop(b.upTo(op.getLength()), 1, [&](Index i) {
      auto addTerm = [&](Index k, ValueRange sum) {
        Value term =
            along(op.getTerm()).evaluate(op.getTerm(), {batch, column, i, k});
        return Values{b.add(sum[0], term)};
      };
      Value zero = b.constant(getLaneType(type, width), 0);
      Value sum = b.loop(b.upTo(i), 1, zero, addTerm)[0];
      along(op.getEpilogue())
          .evaluate(op.getEpilogue(), {batch, column, i}, sum);
    });
  };

  SmallVector<Expr> units = {op.getBatch(), ceilDiv(op.getColumns(), width)};
  Expr grain = KernelBuilder::getGrain(op.getLength() * op.getLength() * 2);
  b.loop(b.distribute(product(units), grain), 1, [&](Index unit) {
    SmallVector<Index> at = b.delinearize(unit, units);
    Index column = at[1] * width;
    Lanes lanes{width, {}};
    if (!isMultipleOf(op.getColumns(), width))
      lanes =
          b.firstLanes((b.size(op.getColumns()) - column).min(width), width);
    emitColumns(at[0], column, lanes);
  });
}
