//===- Fuse.cpp - Cuts functions into kernels -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/PartitaToKernel/GuardUpdates.h"
#include "Conversion/PartitaToKernel/KernelBuilder.h"
#include "Conversion/PartitaToKernel/Passes.h"
#include "Conversion/PartitaToKernel/Picking.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Partita/Transforms/DenseAttention.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::partita {
#define GEN_PASS_DEF_FUSEPASS
#include "Conversion/PartitaToKernel/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

static LogicalResult checkFusible(Operation *op) {
  bool isDense =
      TypeSwitch<Operation *, bool>(op)
          .Case<AttentionOp, AttentionLogSumExpOp, AttentionGradientOp>(
              [](auto attention) { return !isTiled(attention); })
          .Default(false);
  auto scatter = dyn_cast<ScatterOp>(op);
  bool hasNarrowSums = scatter && scatter.getAccumulate() &&
                       scatter.getType().getElementTypeBitWidth() < 32;
  if (isa<SoftmaxOp, LayerNormOp, RmsNormOp>(op) || isDense || hasNarrowSums)
    return op->emitOpError("has no kernel; run --partita-decompose first");
  if (!isa_and_present<PartitaDialect, schedule::ScheduleDialect>(
          op->getDialect()) &&
      !isa<place::TransferOp, place::CollectiveOp, func::ReturnOp>(op))
    return op->emitOpError("has no kernel");
  return success();
}

/// The last op that reads the bytes of `tensor`, unless `last` is later.
static Operation *findLastReader(Value tensor, Operation *last) {
  for (Operation *user : tensor.getUsers()) {
    if (isa<ReshapeOp>(user))
      last = findLastReader(user->getResult(0), last);
    else if (!isa<UpdateOp>(user) && last->isBeforeInBlock(user))
      last = user;
  }
  return last;
}

/// If a map reads the target of `update` only where it writes the new value,
/// makes it start from the target, so that the two can share a buffer.
static void tryUpdateInPlace(UpdateOp update, SymbolTable &symbols) {
  auto dispatch = update.getValue().getDefiningOp<schedule::DispatchOp>();
  if (!dispatch || dispatch.getInto())
    return;
  auto func = symbols.lookup<kernel::FuncOp>(dispatch.getKernel());
  OperandRange inputs = dispatch.getInputs();
  size_t position = llvm::find(inputs, update.getTarget()) - inputs.begin();
  if (position == inputs.size() || !isa<kernel::MapOp>(func.getRoot()))
    return;

  Value before = func.getBuffers()[position];
  Value after = func.getBuffers()[inputs.size()];
  auto store = cast<kernel::StoreOp>(*after.user_begin());
  if (!llvm::all_of(before.getUsers(), [&](Operation *user) {
        auto load = cast<kernel::LoadOp>(user);
        return load.getExpr() == store.getExpr() &&
               llvm::equal(load.getIndices(), store.getIndices());
      }))
    return;
  before.replaceAllUsesWith(after);
  func.getBody()->eraseArgument(position);
  dispatch.getInputsMutable().erase(position);
  dispatch.getIntoMutable().assign(update.getTarget());

  // Fusion moves an op down to its root, which may now be after the dispatch.
  Operation *last = findLastReader(update.getTarget(), dispatch);
  if (llvm::all_of(
          dispatch->getUsers(),
          [&](Operation *user) { return last->isBeforeInBlock(user); }) &&
      last != dispatch)
    dispatch->moveAfter(last);
}

static LogicalResult fuse(func::FuncOp func, SymbolTable &symbols) {
  if (failed(place::verifyPlaced(func)))
    return failure();
  for (Operation &op : func.getOps())
    if (failed(checkFusible(&op)))
      return failure();

  eraseUnusedOps(func.front());
  checkPickedIndices(func.front());
  guardUpdates(func);
  FusionPlan plan = planFusion(func);
  SmallVector<std::pair<Operation *, schedule::DispatchOp>> dispatches;
  for (Operation &op : func.getOps())
    if (plan.contains(&op))
      dispatches.emplace_back(&op, buildKernel(&op, plan, symbols));
  for (auto collective : func.getOps<place::CollectiveOp>())
    if (collective.getKind() != place::CollectiveKind::AllGather &&
        !collective.getSpansProcesses())
      collective->setDiscardableAttr(schedule::kSumKernelAttrName,
                                     buildSumKernel(collective, symbols));
  for (auto [root, dispatch] : dispatches)
    root->replaceAllUsesWith(dispatch);
  for (auto materialize : func.getOps<MaterializeOp>())
    materialize.replaceAllUsesWith(materialize.getInput());
  eraseUnusedOps(func.front());
  markUndos(func);
  for (auto update : func.getOps<UpdateOp>())
    tryUpdateInPlace(update, symbols);
  return success();
}

namespace {
struct Fuse final : partita::impl::FusePassBase<Fuse> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (auto func : getOperation().getOps<func::FuncOp>())
      if (failed(fuse(func, symbols)))
        return signalPassFailure();
  }
};
} // namespace
