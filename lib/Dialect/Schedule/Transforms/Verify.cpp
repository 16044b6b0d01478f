//===- Verify.cpp - Checks that a schedule is safe ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/IR/Scratch.h"
#include "Dialect/Schedule/IR/State.h"
#include "Dialect/Schedule/Transforms/Ordering.h"
#include "Dialect/Schedule/Transforms/Passes.h"
#include "partita/Dialect/Partita/IR/Verification.h"

namespace mlir::partita::schedule {
#define GEN_PASS_DEF_VERIFYPASS
#include "Dialect/Schedule/Transforms/Passes.h.inc"
} // namespace mlir::partita::schedule

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::schedule;

/// Adds a step to `ordering`, unless it races or reads what is not there.
static LogicalResult verifyStep(StepOp step, Ordering &ordering,
                                const DenseSet<Value> &prepared = {}) {
  for (const Part &part : getParts(step)) {
    if (std::optional<Ordering::Point> earlier = ordering.findRace(part))
      return step.emitOpError("races with a step on another stream")
                 .attachNote(earlier->step->getLoc())
             << "no event orders it after this one";
    for (Value buffer : part.reads)
      if (isa<TemporaryOp, PersistentOp, OutputOp>(buffer.getDefiningOp()) &&
          !ordering.isWritten(buffer) && !prepared.contains(buffer))
        return step.emitOpError("reads a buffer that nothing has written");
    ordering.add(part);
  }
  return success();
}

/// The steps around a collective know only that each rank's stream has its own
/// buffers before it and after it. Its fallback must need, and leave, no less.
static LogicalResult verifyFallback(CollectiveOp op) {
  if (op.getFallback().empty())
    return op.emitOpError(
        "has no fallback; run --schedule-expand-collectives first");
  Ordering ordering;
  SmallVector<Part, 1> parts = getParts(op);
  for (const Part &part : parts)
    ordering.add(
        {op, part.stream, /*reads=*/part.writes, /*writes=*/part.reads});
  for (StepOp step : op.getFallback().getOps<StepOp>())
    if (failed(verifyStep(step, ordering)))
      return failure();

  for (Value output : op.getWrites())
    if (!ordering.isWritten(output))
      return op.emitOpError("has an output that its fallback never writes");
  for (Part &part : parts) {
    llvm::append_range(part.writes, part.reads);
    if (std::optional<Ordering::Point> earlier = ordering.findRace(part))
      return op.emitOpError("lets gpu ")
                 .append(part.stream.first,
                         " go on while its buffers are in use")
                 .attachNote(earlier->step->getLoc())
             << "by this step";
  }
  return success();
}

static LogicalResult verifySteps(schedule::FuncOp func) {
  Ordering ordering;
  DenseSet<Value> prepared;
  for (Block *block : getStepBlocks(func)) {
    for (auto persistent : func.getOps<PersistentOp>())
      if (ordering.isWritten(persistent))
        prepared.insert(persistent);
    ordering = Ordering();
    for (StepOp step : block->getOps<StepOp>()) {
      auto collective = dyn_cast<CollectiveOp>(*step);
      if (failed(verifyStep(step, ordering, prepared)) ||
          (collective && !collective.getSpansProcesses() &&
           failed(verifyFallback(collective))))
        return failure();
    }
  }
  for (auto output : func.getOps<OutputOp>())
    if (!ordering.isWritten(output))
      return output.emitOpError("is never written");
  return success();
}

/// A call that fails a check must leave its state as it was.
static LogicalResult verifyUpdates(schedule::FuncOp func) {
  if (hasScratchState(func))
    return success();
  StepOp check;
  DenseSet<Value> undone;
  for (Operation &op : llvm::reverse(*func.getBody())) {
    auto step = dyn_cast<StepOp>(op);
    if (!step)
      continue;
    if (isCheck(step))
      check = step;
    if (!check && isUndo(step))
      undone.insert_range(step.getWrittenBuffers());
    if (check && llvm::any_of(step.getWrittenBuffers(), [&](Value buffer) {
          return isState(buffer) && !undone.contains(buffer);
        }))
      return step.emitOpError("changes state, and nothing undoes that")
                 .attachNote(check.getLoc())
             << "if this check fails";
  }
  return success();
}

/// Temporaries are listed in the order of their offsets.
static LogicalResult verifyArenas(schedule::FuncOp func) {
  Bounds bounds = getBounds(func.getSymbols());
  DenseMap<uint64_t, Expr> ends;
  for (auto temporary : func.getOps<TemporaryOp>()) {
    std::optional<Expr> offset = temporary.getOffset();
    if (!offset)
      return temporary.emitOpError("has no place in the arena");
    if (temporary.getForLibrary() &&
        !llvm::all_of(temporary->getUsers(), [&](Operation *user) {
          auto call = dyn_cast<LibraryCallOp>(user);
          return call &&
                 llvm::is_contained(call.getScratch(), temporary.getResult());
        }))
      return temporary.emitOpError(
          "is only for the scratch space of libraries");
    Expr &end = ends[temporary.getDevice()];
    if (!bounds.isAtMost(end, *offset))
      return temporary.emitOpError()
             << "starts at " << *offset << ", but the temporary before it ends "
             << "at " << end;
    end = *offset + temporary.getBytes();
  }
  return success();
}

namespace {
struct Verify final : schedule::impl::VerifyPassBase<Verify> {
  void runOnOperation() override {
    markAllAnalysesPreserved();
    if (failed(verifySteps(getOperation())) ||
        failed(verifyUpdates(getOperation())) ||
        failed(verifyArenas(getOperation())))
      signalPassFailure();
  }
};
} // namespace
