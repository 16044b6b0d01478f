//===- Epilogue.cpp - Finds the ops that follow a product -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/PartitaToKernel/Epilogue.h"

#include "partita/Dialect/Partita/IR/Partita.h"

#include <set>

using namespace mlir;
using namespace mlir::partita;

bool partita::isVectorProduct(Operation *op) {
  auto matmul = dyn_cast_if_present<MatmulOp>(op);
  if (!matmul)
    return false;
  RankedTensorType row = matmul.getLhs().getType();
  return row.hasStaticShape() && row.getNumElements() <= kLongestVector &&
         row.getNumElements() == row.getShape().back();
}

bool partita::isCheapArithmetic(Operation *op) {
  return op->hasTrait<Pointwise>() &&
         getElementCost(op) != ElementCost::Costly &&
         isa<FloatType>(getElementTypeOrSelf(op->getResult(0)));
}

/// Whether `op` would make a vector product wait for another of the same row,
/// as the gate of an activation would. The two can share a launch instead, and
/// leave `op` to the product after them.
static bool joinsSiblings(Operation *op, Operation *product) {
  constexpr size_t kMaxSearched = 32;
  if (!isVectorProduct(product) || !isCheapArithmetic(op))
    return false;
  SetVector<Value> sources(llvm::from_range, op->getOperands());
  for (size_t next = 0; next < std::min(sources.size(), kMaxSearched); ++next) {
    Operation *source = sources[next].getDefiningOp();
    if (source != product && isVectorProduct(source) &&
        source->getOperand(0) == product->getOperand(0))
      return true;
    if (source && (source->hasTrait<Pointwise>() || isa<ReshapeOp>(source)))
      sources.insert_range(source->getOperands());
  }
  return false;
}

/// Whether the stores stay contiguous if `op` moves the elements first.
static bool keepsRows(Operation *op) {
  auto transpose = dyn_cast<TransposeOp>(op);
  if (!transpose)
    return isa<ReshapeOp>(op);
  ArrayRef<int64_t> order = transpose.getPermutation();
  return order.empty() ||
         order.back() + 1 == static_cast<int64_t>(order.size());
}

SmallVector<Operation *>
partita::findEpilogue(Operation *product, const DenseSet<Operation *> &taken) {
  constexpr size_t maxOps = 64;
  auto isBefore = [](Operation *lhs, Operation *rhs) {
    return lhs != rhs && lhs->isBeforeInBlock(rhs);
  };
  Value first = product->getResult(0);
  std::set<Operation *, decltype(isBefore)> users(first.user_begin(),
                                                  first.user_end(), isBefore);
  Operation *limit = product->getBlock()->getTerminator();
  for (Operation *user : product->getResults().drop_front().getUsers())
    limit = std::min(limit, user, isBefore);
  SmallVector<Operation *> run = {product};
  size_t length = 1;
  while (!users.empty() && run.size() < maxOps) {
    Operation *next = users.extract(users.begin()).value();
    // With no other user waiting, all that follows goes through `next`.
    bool isCut = users.empty();
    if (!isBefore(next, limit) || taken.contains(next) ||
        joinsSiblings(next, product) ||
        !(next->hasTrait<Pointwise>() || (isCut && keepsRows(next))))
      break;
    run.push_back(next);
    if (isCut && !isa<ReshapeOp>(next))
      length = run.size();
    users.insert(next->user_begin(), next->user_end());
  }
  run.truncate(length);
  return run;
}
