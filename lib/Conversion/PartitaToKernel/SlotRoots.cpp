//===- SlotRoots.cpp - The kernel of a recurrence over slots --------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Base/Step.h"
#include "Conversion/PartitaToKernel/RootBuilder.h"
#include "Dialect/Kernel/IR/StateScan.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "partita/Dialect/Partita/IR/ScalarBuilder.h"

using namespace mlir;
using namespace mlir::partita;
namespace step = partita_base::step;

/// A field of the run that is the scope's first index, or of the one `ahead` of
/// it. Beyond the last run it is zero.
static Value emitField(ElementEmitter &emitter, Scope &scope,
                       SlotRecurrenceOp op, step::RunField field,
                       int64_t ahead = 0) {
  Expr run = scope.index[0] + ahead;
  OperandIndex at{{run, int64_t{field}}, {}};
  emitter.getSpace().require(at, getSizes(op.getRuns())[0] - 1 - run);
  Value zero = arith::ConstantIntOp::create(scope.builder, op.getLoc(), 0, 32);
  return emitter.emit(scope, op.getRuns(), at, zero);
}

static Value emitEnd(ElementEmitter &emitter, Scope &scope,
                     SlotRecurrenceOp op) {
  Value start = emitField(emitter, scope, op, step::kStart);
  return arith::AddIOp::create(scope.builder, op.getLoc(), start,
                               emitField(emitter, scope, op, step::kLength));
}

/// The last run that has tokens also clears the padding after it.
static Value emitLimit(ElementEmitter &emitter, Scope &scope,
                       SlotRecurrenceOp op) {
  ScalarBuilder b(scope.builder, op.getLoc());
  Type i32 = scope.builder.getI32Type();
  auto compareLength = [&](Comparison comparison, int64_t ahead) {
    Value length = emitField(emitter, scope, op, step::kLength, ahead);
    return b.compare(comparison, length, b.integer(i32, 0), /*isSigned=*/true);
  };
  Value hasTokens = compareLength(Comparison::Gt, 0);
  Value isLast =
      b.make<arith::AndIOp>(hasTokens, compareLength(Comparison::Eq, 1));
  Value tokens = b.make<arith::IndexCastOp>(
      i32, emitter.emit(scope, getSizes(op.getOutput())[0]));
  return b.make<arith::SelectOp>(isLast, tokens, emitEnd(emitter, scope, op));
}

/// The scope's element in the slot that `field` names, and whether there is
/// one.
static std::pair<Index, Value> locateInSlot(ElementEmitter &emitter,
                                            Scope &scope, SlotRecurrenceOp op,
                                            step::RunField field) {
  ScalarBuilder b(scope.builder, op.getLoc());
  Value slot = emitField(emitter, scope, op, field);
  Index index = scope.index;
  index[0] = emitter.addIndex(scope, slot);
  return {index, b.compare(Comparison::Ge, slot, b.integer(slot.getType(), 0),
                           /*isSigned=*/true)};
}

void RootBuilder::build(SlotRecurrenceOp op) {
  SmallVector<Expr> extents = getSizes(op.getSlots());
  extents[0] = getSizes(op.getOutput())[0];
  extents.insert(extents.begin(), getSizes(op.getRuns())[0]);
  auto scan = kernel::StateScanOp::create(builder, loc, extents);
  initial = op.getSlots();

  Scope start = emitter.open(scan.getStart());
  close(start, emitField(emitter, start, op, step::kStart));
  Scope end = emitter.open(scan.getEnd());
  close(end, emitEnd(emitter, end, op));
  Scope limit = emitter.open(scan.getLimit());
  close(limit, emitLimit(emitter, limit, op));

  Scope before = emitter.open(scan.getInitial());
  auto [source, hasSource] =
      locateInSlot(emitter, before, op, step::kSourceSlot);
  close(before, emitter.loadResult(before, op.getUpdated(), source, hasSource));

  auto buildTokens = [&](Region &region, Value tensor) {
    Scope scope = emitter.open(region);
    close(scope, emitter.emit(scope, tensor, scope.index));
  };
  buildTokens(scan.getQuery(), op.getQuery());
  buildTokens(scan.getKey(), op.getKey());
  buildTokens(scan.getValue(), op.getValue());
  Scope decay = emitter.open(scan.getDecay());
  Value logarithm = emitter.emit(decay, op.getDecay(), decay.index);
  close(decay, math::ExpOp::create(decay.builder, loc, logarithm));
  if (op.getRate())
    buildTokens(scan.getRate(), op.getRate());

  Scope epilogue = emitter.open(scan.getEpilogue(), builder.getF32Type());
  emitter.store(epilogue, op.getOutput(),
                scan.getEpilogue().getArguments().back(), epilogue.index);
  close(epilogue);

  Scope after = emitter.open(scan.getFinal(), builder.getF32Type());
  auto [target, hasTarget] =
      locateInSlot(emitter, after, op, step::kTargetSlot);
  emitter.store(after, op.getUpdated(), scan.getFinal().getArguments().back(),
                target, hasTarget);
  close(after);
}
