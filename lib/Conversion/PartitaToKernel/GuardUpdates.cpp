//===- GuardUpdates.cpp - Lets checks come before updates -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/PartitaToKernel/GuardUpdates.h"

#include "Dialect/Partita/IR/Scratch.h"
#include "Dialect/Schedule/IR/Schedule.h"
#include "Transforms/IndexChecks.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"

using namespace mlir;
using namespace mlir::partita;

/// Returns the ops that may write to an updated tensor.
static DenseSet<Operation *> findWriters(func::FuncOp func) {
  auto stripReshapes = [](Value tensor) {
    while (auto reshape = tensor.getDefiningOp<ReshapeOp>())
      tensor = reshape->getOperand(0);
    return tensor;
  };
  DenseSet<Operation *> writers;
  for (auto update : func.getOps<UpdateOp>()) {
    Value value = stripReshapes(update.getValue());
    SmallVector<Operation *> chain;
    while (auto scatter = value.getDefiningOp<ScatterOp>()) {
      chain.push_back(scatter);
      value = stripReshapes(scatter.getDestination());
    }
    if (value == update.getTarget())
      writers.insert_range(chain);
    else if (chain.empty() && value.getDefiningOp())
      writers.insert(value.getDefiningOp());
  }
  return writers;
}

/// In a kernel that also does later work, as a backward pass's scatter does, a
/// check would keep every update waiting for that work.
static void separateChecks(func::FuncOp func,
                           const DenseSet<Operation *> &writers) {
  Bounds bounds = getSymbolBounds(func);
  DenseMap<std::pair<Value, Attribute>, Value> checked;
  // For each op, how many writers precede the last product that it needs.
  DenseMap<Operation *, size_t> stages;
  size_t stage = 0;
  auto getStage = [&](ValueRange values) {
    size_t latest = 0;
    for (Value value : values)
      latest = std::max(latest, stages.lookup(value.getDefiningOp()));
    return latest;
  };

  for (Operation &op : llvm::make_early_inc_range(func.getOps())) {
    stage += writers.contains(&op) || place::spansProcesses(&op);
    size_t own = op.hasTrait<IsProduct>() ? stage : getStage(op.getOperands());
    stages[&op] = own;
    OpBuilder builder(&op);
    TensorBuilder b(builder, op.getLoc());
    if (isa<AssertOp>(op) && own < stage) {
      builder.setInsertionPointAfter(&op);
      Operation *kept = b.materialize(op.getResult(0)).getDefiningOp();
      op.getResult(0).replaceAllUsesExcept(kept->getResult(0), kept);
      stages[kept] = own;
    } else if (checksIndices(&op) &&
               getStage(OperandRange(getIndices(&op))) < stage) {
      checkApart(&op, bounds, [&](Value index, size_t dim, const Expr &size) {
        Value &result = checked[{index, SizesAttr::get(op.getContext(), size)}];
        if (!result)
          result = b.materialize(
              assertInRange(builder, op.getLoc(), index, dim, size));
        return result;
      });
    }
  }
}

static UpdateOp addUndo(ScatterOp scatter) {
  OpBuilder builder(scatter);
  Location loc = scatter.getLoc();
  auto old = GatherOp::create(builder, loc, scatter.getUpdates().getType(),
                              scatter.getDestination(), scatter.getIndices(),
                              scatter.getFollows(), /*indices_checked=*/true);
  Value saved = TensorBuilder(builder, loc).materialize(old);
  builder.setInsertionPointAfter(scatter);
  auto undo = ScatterOp::create(builder, loc, scatter.getType(), saved, scatter,
                                scatter.getIndices(), scatter.getFollows(),
                                /*accumulate=*/false, /*ordered=*/false,
                                /*indices_checked=*/true);
  return UpdateOp::create(builder, loc, undo, undo);
}

SmallVector<UpdateOp> partita::guardUpdates(func::FuncOp func) {
  DenseSet<Operation *> writers = findWriters(func);
  if (writers.empty() || hasScratchState(func))
    return {};
  // Which kernels will need a scatter's result is not known before fusion.
  bool hasOtherChecks = llvm::any_of(func.getOps(), [&](Operation &op) {
    bool divides = isa<DivOp, RemOp>(op) &&
                   getElementTypeOrSelf(op.getResult(0)).isInteger();
    return divides || isa<AssertOp>(op) ||
           (checksIndices(&op) && !writers.contains(&op));
  });
  separateChecks(func, writers);
  SmallVector<UpdateOp> undos;
  if (hasOtherChecks)
    for (ScatterOp scatter : llvm::to_vector(func.getOps<ScatterOp>()))
      if (writers.contains(scatter))
        undos.push_back(addUndo(scatter));
  return undos;
}

void partita::markUndos(ArrayRef<UpdateOp> undos) {
  for (UpdateOp update : undos) {
    update.getValue().getDefiningOp<schedule::DispatchOp>().setUndoes(true);
    update.erase();
  }
}
