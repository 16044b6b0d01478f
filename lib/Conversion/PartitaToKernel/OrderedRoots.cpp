//===- OrderedRoots.cpp - Kernels that sort and that solve ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/PartitaToKernel/RootBuilder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::partita;

void RootBuilder::build(ArgsortOp op) {
  SmallVector<Expr> rows = getSizes(op.getKeys());
  Expr length = rows.pop_back_val();
  auto sort = kernel::SortOp::create(
      builder, loc, SmallVector<Expr>{product(rows), length, op.getCount()});
  auto locate = [&](const Scope &scope) {
    Index index = space.delinearize(scope.index[0], rows);
    index.push_back(scope.index[1]);
    return index;
  };
  Scope key = emitter.open(sort.getKey());
  close(key, emitter.emit(key, op.getKeys(), locate(key)));
  Scope epilogue = emitter.open(sort.getEpilogue(), builder.getI64Type());
  emitter.store(epilogue, op, sort.getEpilogue().getArguments().back(),
                locate(epilogue));
  close(epilogue);
}

void RootBuilder::build(TriangularSolveOp op) {
  SmallVector<Expr> batch = getSizes(op);
  Expr columns = batch.pop_back_val(), length = batch.pop_back_val();
  auto recurrence = kernel::RecurrenceOp::create(
      builder, loc, SmallVector<Expr>{product(batch), columns, length});
  // An upper triangle is solved from its last row up.
  auto getRow = [&](const Expr &step) {
    return op.getUpper() ? length - 1 - step : step;
  };
  auto locate = [&](const Scope &scope, const Expr &row, const Expr &column) {
    Index index = space.delinearize(scope.index[0], batch);
    index.append({row, column});
    return index;
  };

  Scope term = emitter.open(recurrence.getTerm());
  Expr earlier = getRow(term.index[3]);
  Value factor = emitter.emit(term, op.getMatrix(),
                              locate(term, getRow(term.index[2]), earlier));
  Value known =
      emitter.loadResult(term, op, locate(term, earlier, term.index[1]));
  close(term, arith::MulFOp::create(term.builder, loc, factor, known));

  Region &region = recurrence.getEpilogue();
  Scope epilogue = emitter.open(region, op.getType().getElementType());
  Expr row = getRow(epilogue.index[2]);
  Index index = locate(epilogue, row, epilogue.index[1]);
  Value solution = arith::SubFOp::create(
      epilogue.builder, loc, emitter.emit(epilogue, op.getRhs(), index),
      region.getArguments().back());
  if (!op.getUnit())
    solution = arith::DivFOp::create(
        epilogue.builder, loc, solution,
        emitter.emit(epilogue, op.getMatrix(), locate(epilogue, row, row)));
  emitter.store(epilogue, op, solution, index);
  close(epilogue);
}
