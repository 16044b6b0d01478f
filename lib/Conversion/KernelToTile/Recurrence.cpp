//===- Recurrence.cpp - Steps that need earlier ones ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each column has a thread, which reads back what it has stored itself.

#include "Conversion/KernelToTile/Roots.h"
#include "Conversion/KernelToTile/Window.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;

void tile::buildRecurrence(BlockBuilder &b, kernel::RecurrenceOp op) {
  SmallVector<Expr> lines = {op.getBatch(), op.getColumns()};
  Expr start =
      kNumLanes * b.launch(ceilDiv(product(lines), kNumLanes), kNumLanes)[0];
  Tiling tiling = Tiling::coalesce(b.getContext(), {1, kNumLanes}, kColumnAxis,
                                   1, kNumLanes);
  Window columns(b, tiling);
  SmallVector<Expr> line =
      delinearize(columns.open(kColumnAxis, start, product(lines)), lines);
  auto evaluate = [&](Region &region, ArrayRef<Expr> steps, Value argument) {
    Window window = columns;
    SmallVector<Expr> indices = line;
    llvm::append_range(indices, steps);
    window.bindIndices(region, indices);
    return window.evaluate(region, argument);
  };

  Type type = kernel::getYieldedValue(op.getTerm()).getType();
  Value zero = b.constant(0, getTileType(tiling.shape, type, tiling.layout));
  b.loop(op.getLength(), [&](const Expr &i) {
    auto addTerm = [&](const Expr &k, ValueRange sum) -> SmallVector<Value> {
      return {
          b.apply<arith::AddFOp>(sum[0], evaluate(op.getTerm(), {i, k}, {}))};
    };
    evaluate(op.getEpilogue(), i, b.loop(op.getLength(), zero, addTerm, i)[0]);
    // If there is only one column, the idle threads read it too.
    if (product(lines) == 1)
      gpu::BarrierOp::create(b);
  });
}
