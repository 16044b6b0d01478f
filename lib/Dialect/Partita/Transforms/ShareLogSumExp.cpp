//===- ShareLogSumExp.cpp - Attention gives its log-sum-exp ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "mlir/IR/PatternMatch.h"
#include "partita/Dialect/Partita/Transforms/Passes.h"

namespace mlir::partita {
#define GEN_PASS_DEF_SHARELOGSUMEXPPASS
#include "partita/Dialect/Partita/Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

static Value stripMaterializations(Value value) {
  while (auto kept = value.getDefiningOp<MaterializeOp>())
    value = kept.getInput();
  return value;
}

/// Whether two tensors are sure to be equal. A backward pass makes its own
/// views of what the forward pass has saved, so this looks `depth` ops back.
static bool areEqual(Value lhs, Value rhs, unsigned depth = 8) {
  if (!lhs || !rhs)
    return lhs == rhs;
  lhs = stripMaterializations(lhs);
  rhs = stripMaterializations(rhs);
  if (lhs == rhs)
    return true;
  Operation *left = lhs.getDefiningOp(), *right = rhs.getDefiningOp();
  return depth > 0 && isa_and_present<ElementOpInterface>(left) && right &&
         left->getNumRegions() == 0 && left->getName() == right->getName() &&
         lhs.getType() == rhs.getType() &&
         left->getAttrDictionary() == right->getAttrDictionary() &&
         llvm::all_of_zip(
             left->getOperands(), right->getOperands(),
             [&](Value a, Value b) { return areEqual(a, b, depth - 1); });
}

static bool haveEqualScores(AttentionOp attention, AttentionLogSumExpOp op) {
  return attention->getAttrDictionary() == op->getAttrDictionary() &&
         areEqual(attention.getQuery(), op.getQuery()) &&
         areEqual(attention.getKey(), op.getKey()) &&
         areEqual(attention.getMask(), op.getMask());
}

static AttentionOp addLogSumExp(AttentionOp op, Type type) {
  IRRewriter rewriter(op);
  auto both = AttentionOp::create(rewriter, op.getLoc(),
                                  TypeRange{op.getResult().getType(), type},
                                  op->getOperands(), op.getProperties());
  rewriter.replaceOp(op, both.getResult());
  return both;
}

namespace {
struct ShareLogSumExp final
    : partita::impl::ShareLogSumExpPassBase<ShareLogSumExp> {
  void runOnOperation() override {
    SmallVector<AttentionOp> earlier;
    for (Operation &next :
         llvm::make_early_inc_range(getOperation().getOps())) {
      if (auto attention = dyn_cast<AttentionOp>(next))
        earlier.push_back(attention);
      auto op = dyn_cast<AttentionLogSumExpOp>(next);
      if (!op)
        continue;
      // Under checkpointing, the latest is the one that is computed again.
      auto found =
          llvm::find_if(llvm::reverse(earlier), [&](AttentionOp other) {
            return haveEqualScores(other, op);
          });
      if (found == earlier.rend())
        continue;
      if (!found->getLogsumexp())
        *found = addLogSumExp(*found, op.getType());
      op.replaceAllUsesWith(found->getLogsumexp());
      op.erase();
    }
  }
};
} // namespace
