//===- Fuse.cpp - Cuts functions into kernels -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/PartitaToKernel/GuardUpdates.h"
#include "Conversion/PartitaToKernel/KernelBuilder.h"
#include "Conversion/PartitaToKernel/Passes.h"
#include "Conversion/PartitaToKernel/RootInterface.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Partita/IR/Scratch.h"
#include "Transforms/IndexChecks.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"

namespace mlir::partita {
#define GEN_PASS_DEF_FUSEPASS
#include "Conversion/PartitaToKernel/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

static LogicalResult checkFusible(Operation *op) {
  auto decomposable = dyn_cast<DecomposableOpInterface>(op);
  if (decomposable && !decomposable.hasKernel({}))
    return op->emitOpError("has no kernel; run --partita-decompose first");
  if (isa<UpdateOp, RequireOp, func::ReturnOp, RootOpInterface>(op) ||
      (op->getNumResults() > 0 && isGiven(op->getResult(0))))
    return success();
  if (!isa<ElementOpInterface>(op))
    return op->emitOpError(
        "has no kernel, and neither builds its elements nor decomposes");
  if (op->getNumResults() != 1 ||
      (op->getNumOperands() > 0 && !isa<IndexingOpInterface>(op)))
    return op->emitOpError("builds its elements, so it needs one result, and "
                           "the indexing of its operands");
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

/// Exchanges two results of `dispatch`, and their buffers in its kernel.
static void swapResults(schedule::DispatchOp dispatch, kernel::FuncOp func,
                        unsigned first, unsigned second) {
  auto swap = [](Value lhs, Value rhs) {
    SmallVector<OpOperand *> uses(llvm::make_pointer_range(lhs.getUses()));
    rhs.replaceAllUsesWith(lhs);
    for (OpOperand *use : uses)
      use->set(rhs);
    Type type = lhs.getType();
    lhs.setType(rhs.getType());
    rhs.setType(type);
  };
  swap(dispatch.getResult(first), dispatch.getResult(second));
  auto buffers = func.getBuffers().drop_front(dispatch.getInputs().size());
  swap(buffers[first], buffers[second]);
}

/// If a map reads the target of `update` only where it writes the new value,
/// makes it start from the target, so that the two can share a buffer.
static void tryUpdateInPlace(UpdateOp update, SymbolTable &symbols) {
  auto dispatch = update.getValue().getDefiningOp<schedule::DispatchOp>();
  if (!dispatch)
    return;
  unsigned number = cast<OpResult>(update.getValue()).getResultNumber();
  unsigned numStarted = dispatch.getInto().size();
  auto func = symbols.lookup<kernel::FuncOp>(dispatch.getKernel());
  OperandRange inputs = dispatch.getInputs();
  size_t position = llvm::find(inputs, update.getTarget()) - inputs.begin();
  if (number < numStarted || position == inputs.size() ||
      !isa<kernel::MapOp>(func.getRoot()))
    return;

  Value before = func.getBuffers()[position];
  Value after = func.getBuffers()[inputs.size() + number];
  auto store = cast<kernel::StoreOp>(*after.user_begin());
  if (!llvm::all_of(before.getUsers(), [&](Operation *user) {
        auto load = dyn_cast<kernel::LoadOp>(user);
        return load && load.getExpr() == store.getExpr() &&
               llvm::equal(load.getIndices(), store.getIndices());
      }))
    return;
  before.replaceAllUsesWith(after);
  func.getBody()->eraseArgument(position);
  dispatch.getInputsMutable().erase(position);
  if (number != numStarted)
    swapResults(dispatch, func, number, numStarted);
  dispatch.getIntoMutable().append(update.getTarget());

  // Fusion moves an op down to its root, which may now be after the dispatch.
  Operation *last = findLastReader(update.getTarget(), dispatch);
  if (llvm::all_of(
          dispatch->getUsers(),
          [&](Operation *user) { return last->isBeforeInBlock(user); }) &&
      last != dispatch)
    dispatch->moveAfter(last);
}

/// A result that a kernel writes on its way may have reshapes and updates ahead
/// of that kernel. This moves them behind it.
static void sinkUsers(Operation *op) {
  for (Operation *user : llvm::to_vector(op->getUsers())) {
    if (!user->isBeforeInBlock(op))
      continue;
    user->moveAfter(op);
    sinkUsers(user);
  }
}

static LogicalResult fuse(func::FuncOp func, SymbolTable &symbols) {
  if (failed(place::verifyPlaced(func)))
    return failure();
  for (Operation &op : func.getOps())
    if (failed(checkFusible(&op)))
      return failure();

  eraseUnusedOps(func.front());
  if (!isUnchecked(func))
    checkPickedIndices(func.front());
  SmallVector<UpdateOp> undos = guardUpdates(func);
  FusionPlan plan = planFusion(func);
  SmallVector<std::pair<Operation *, schedule::DispatchOp>> dispatches;
  for (Operation &op : func.getOps())
    if (plan.kernels.contains(&op))
      dispatches.emplace_back(&op, buildKernel(&op, plan, symbols));
  for (auto [root, dispatch] : dispatches)
    for (auto [old, result] :
         llvm::zip_equal(plan.kernels[root].results, dispatch.getResults()))
      old.replaceAllUsesWith(result);
  for (auto materialize : func.getOps<MaterializeOp>())
    materialize.replaceAllUsesWith(materialize.getInput());
  eraseUnusedOps(func.front());
  for (auto dispatch : func.getOps<schedule::DispatchOp>())
    if (dispatch.getNumResults() > 1)
      sinkUsers(dispatch);
  markUndos(undos);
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
