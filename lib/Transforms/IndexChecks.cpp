//===- IndexChecks.cpp - Checks indices apart from their use --------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Transforms/IndexChecks.h"

#include "partita/Dialect/Partita/IR/TensorBuilder.h"

using namespace mlir;
using namespace mlir::partita;

static bool feedsOnlyProducts(Operation *op) {
  return llvm::all_of(op->getUsers(), [](Operation *user) {
    return isa<MatmulOp>(user) ||
           (isa<TransposeOp, ReshapeOp, BroadcastOp>(user) &&
            feedsOnlyProducts(user));
  });
}

static bool isSameWithinMatrices(Value index) {
  auto broadcast = index.getDefiningOp<BroadcastOp>();
  if (!broadcast)
    return false;
  int64_t batchRank = broadcast.getType().getRank() - 2;
  for (auto [size, dim] :
       llvm::zip(getSizes(broadcast.getInput()), broadcast.getDims()))
    if (dim >= batchRank && size != 1)
      return false;
  return true;
}

bool partita::picksMatrices(Operation *op) {
  auto gather = dyn_cast<GatherOp>(op);
  if (!gather)
    return false;
  RankedTensorType source = gather.getSource().getType();
  // An empty source has no element to clamp an index to.
  return source.getRank() > 2 && source.hasStaticShape() &&
         source.getNumElements() > 0 &&
         !llvm::is_contained(gather.getFollows().take_back(2),
                             GatherOp::kIndexed) &&
         llvm::all_of(gather.getIndices(), isSameWithinMatrices) &&
         feedsOnlyProducts(op);
}

Value partita::assertInRange(OpBuilder &builder, Location loc, Value index,
                             size_t dim, const Expr &size) {
  TensorBuilder b(builder, loc);
  Value wide = b.cast(index, builder.getI64Type());
  Value isValid =
      b.map<AndOp>(b.compare(Comparison::Ge, wide, b.fullLike(wide, 0)),
                   b.compare(Comparison::Lt, wide, b.sizeLike(wide, size)));
  return AssertOp::create(
      builder, loc, index.getType(), isValid, index,
      builder.getStringAttr("an index is out of range for dimension " +
                            Twine(dim) + ", of size " + size.str()));
}

static void checkIndex(OpOperand &operand, size_t dim, const Expr &size) {
  Location loc = operand.getOwner()->getLoc();
  OpBuilder builder(operand.getOwner());
  TensorBuilder b(builder, loc);
  auto broadcast = operand.get().getDefiningOp<BroadcastOp>();
  Value checked = assertInRange(builder, loc, broadcast.getInput(), dim, size);
  operand.set(b.broadcast(checked, broadcast.getDims(), getSizes(broadcast)));
}

void partita::checkPickedIndices(Block &block) {
  for (auto gather : block.getOps<GatherOp>()) {
    if (!picksMatrices(gather))
      continue;
    OpOperand *index = gather.getIndicesMutable().begin();
    for (auto [dim, size, followed] :
         llvm::enumerate(getSizes(gather.getSource()), gather.getFollows()))
      if (followed == GatherOp::kIndexed)
        checkIndex(*index++, dim, size);
  }
}

Value partita::getDistinctIndices(Value index, const Bounds &bounds) {
  auto broadcast = index.getDefiningOp<BroadcastOp>();
  // An index that is broadcast to nothing is not used, and may be anything.
  return broadcast && bounds.getInterval(product(getSizes(index))).lower > 0
             ? broadcast.getInput()
             : index;
}

MutableOperandRange partita::getIndices(Operation *op) {
  auto gather = dyn_cast<GatherOp>(op);
  return gather ? gather.getIndicesMutable()
                : cast<ScatterOp>(op).getIndicesMutable();
}

void partita::checkApart(
    Operation *op, const Bounds &bounds,
    function_ref<Value(Value index, size_t dim, const Expr &size)> check) {
  auto gather = dyn_cast<GatherOp>(op);
  Value indexed = gather ? Value(gather.getSource()) : op->getResult(0);
  ArrayRef<int64_t> follows =
      gather ? gather.getFollows() : cast<ScatterOp>(op).getFollows();
  OpBuilder builder(op);
  TensorBuilder b(builder, op->getLoc());
  OpOperand *operand = getIndices(op).begin();
  for (auto [dim, size, followed] :
       llvm::enumerate(getSizes(indexed), follows)) {
    if (followed != GatherOp::kIndexed)
      continue;
    Value old = operand->get(), distinct = getDistinctIndices(old, bounds);
    Value index = check(distinct, dim, size);
    if (distinct != old)
      index = b.broadcast(index, old.getDefiningOp<BroadcastOp>().getDims(),
                          getSizes(old));
    operand++->set(index);
  }
  if (gather)
    gather.setIndicesChecked(true);
  else
    cast<ScatterOp>(op).setIndicesChecked(true);
}

bool partita::checksIndices(Operation *op) {
  if (auto gather = dyn_cast<GatherOp>(op))
    return !gather.getIndicesChecked() && !picksMatrices(op);
  auto scatter = dyn_cast<ScatterOp>(op);
  return scatter && !scatter.getIndicesChecked();
}
