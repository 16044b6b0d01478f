//===- ChecksFirst.cpp - Keeps a failed call from changing state ----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Schedule/Transforms/ChecksFirst.h"

#include "Dialect/Schedule/IR/State.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::schedule;

static Value stripReshapes(Value tensor) {
  while (auto reshape = tensor.getDefiningOp<ReshapeOp>())
    tensor = reshape->getOperand(0);
  return tensor;
}

/// The tensors whose bytes the first results of `op` may take over.
static SmallVector<Value> getOverwritten(Operation *op) {
  auto dispatch = dyn_cast<DispatchOp>(op);
  if (!dispatch)
    return {};
  return llvm::map_to_vector<6>(dispatch.getInto(), stripReshapes);
}

static Operation *findUndo(Operation *op) {
  auto undo = llvm::find_if(op->getUsers(), [&](Operation *user) {
    return isUndo(user) &&
           cast<DispatchOp>(user).getInto().front().getDefiningOp() == op;
  });
  return undo == op->user_end() ? nullptr : *undo;
}

/// Returns the checks and all that has to precede them, last first.
static SetVector<Operation *> findEarlyOps(Block &block) {
  SetVector<Operation *> early;
  DenseSet<Operation *> needed;
  DenseSet<Value> overwritten;
  auto needOperands = [&](Operation *op) {
    for (Value operand : op->getOperands())
      needed.insert(operand.getDefiningOp());
  };
  for (Operation &op : llvm::reverse(block)) {
    if (isUndo(&op) || op.getNumResults() == 0)
      continue;
    auto dispatch = dyn_cast<DispatchOp>(op);
    bool checks = dispatch && dispatch.getChecksAttr() &&
                  !dispatch.getChecksAttr().empty();
    // Passing a reader of the old value would cost a copy.
    bool readsOld = llvm::any_of(op.getOperands(), [&](Value operand) {
      return overwritten.contains(stripReshapes(operand));
    });
    if (!checks && !readsOld && !needed.contains(&op))
      continue;
    early.insert(&op);
    needOperands(&op);
    overwritten.insert_range(getOverwritten(&op));
    if (Operation *undo = findUndo(&op))
      needOperands(undo);
  }
  return early;
}

/// Erases `op`, and the dispatches that only it uses.
static void eraseUndo(Operation *op) {
  SetVector<Operation *> producers;
  for (Value input : cast<DispatchOp>(op).getInputs())
    if (auto producer = input.getDefiningOp<DispatchOp>())
      producers.insert(producer);
  op->erase();
  for (Operation *producer : producers)
    if (producer->use_empty())
      producer->erase();
}

DenseSet<Operation *> schedule::putChecksFirst(Block &block) {
  DenseSet<Value> state;
  for (auto update : block.getOps<UpdateOp>())
    state.insert(update.getTarget());
  if (state.empty())
    return {};

  SetVector<Operation *> early = findEarlyOps(block);
  DenseSet<Operation *> irreversible;
  SmallVector<Operation *> undos, needless;
  Operation *firstWrite = nullptr;
  for (Operation &op : block) {
    if (isUndo(&op))
      continue;
    SmallVector<Value> written;
    for (auto [old, result] : llvm::zip(getOverwritten(&op), op.getResults()))
      if (state.contains(old))
        written.push_back(result);
    bool isEarly = early.contains(&op), writes = !written.empty();
    Operation *undo = findUndo(&op);
    if (undo)
      (writes && isEarly ? undos : needless).push_back(undo);
    if (writes && isEarly && !undo)
      irreversible.insert(&op);
    else
      state.insert_range(written);
    if (!firstWrite && !isEarly && (writes || place::spansProcesses(&op)))
      firstWrite = &op;
  }

  bool isLate = false;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    isLate |= &op == firstWrite;
    if (isLate && early.contains(&op))
      op.moveBefore(firstWrite);
  }
  // The last write is undone first.
  for (Operation *undo : undos)
    undo->moveAfter(early.front());
  llvm::for_each(needless, eraseUndo);
  return irreversible;
}
