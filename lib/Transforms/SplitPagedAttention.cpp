//===- SplitPagedAttention.cpp - Stretches of a paged cache ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Transforms/Passes.h"
#include "partita/Dialect/Partita/IR/PagedOps.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"

namespace mlir::partita {
#define GEN_PASS_DEF_SPLITPAGEDATTENTIONPASS
#include "Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

constexpr int64_t kHostStretch = 512, kGpuStretch = 128;

/// This ignores the step, so that a token's keys are cut at places that depend
/// on nothing but its position. Prompts pay for each part in memory.
static Expr getMostPartsOnHost(const PagedSizes &s) {
  constexpr int64_t kEnoughUnits = 32, kMaxParts = 8, kMaxOutputs = 1 << 15;
  Expr affordable = max(floorDiv(kMaxOutputs, s.heads * s.valueSize), 2);
  return min(min(floorDiv(kEnoughUnits, s.keyHeads), kMaxParts), affordable);
}

/// A block takes some queries of one run that share a key head, and one part.
static Expr getMostPartsOnGpu(const PagedSizes &s) {
  constexpr int64_t kEnoughBlocks = 512, kMaxParts = 64, kQueriesInBlock = 64;
  Expr blocks = s.keyHeads *
                max(s.runs, ceilDiv(s.tokens * s.getGroup(), kQueriesInBlock));
  return min(floorDiv(kEnoughBlocks, max(blocks, 1)), kMaxParts);
}

/// Each part's share of the whole softmax's divisor, from the logarithms of the
/// parts' own.
static Value buildShares(TensorBuilder &b, Value logarithms, Value sinks) {
  Value peak = b.reduce(Combiner::Max, logarithms, 0);
  if (sinks) {
    sinks = b.broadcast(b.cast(sinks, getElementTypeOrSelf(peak)), 1,
                        getSizes(peak));
    peak = b.map<MaxOp>(peak, sinks);
  }
  Value divisors =
      b.map<ExpOp>(b.map<SubOp>(logarithms, b.spread(peak, 0, logarithms)));
  Value total = b.reduce(Combiner::Sum, divisors, 0);
  if (sinks)
    total = b.map<AddOp>(total, b.map<ExpOp>(b.map<SubOp>(sinks, peak)));
  return b.map<DivOp>(divisors, b.spread(total, 0, logarithms));
}

/// Finding the shares anew for each column saves a launch, and gives the same
/// bits.
static Value combine(TensorBuilder &b, PagedAttentionPartsOp parts, Value sinks,
                     bool savesLaunch) {
  Value outputs = parts.getOutputs(), logarithms = parts.getLogsumexp();
  Value shares =
      savesLaunch ? buildShares(b, b.spread(logarithms, 3, outputs), sinks)
                  : b.spread(b.materialize(buildShares(b, logarithms, sinks)),
                             3, outputs);
  return b.reduce(Combiner::Sum, b.map<MulOp>(outputs, shares), 0);
}

namespace {
struct SplitPagedAttention final
    : partita::impl::SplitPagedAttentionPassBase<SplitPagedAttention> {
  using Base::Base;

  void runOnOperation() override {
    // Which tokens are no padding, by the runs and owners that layers share.
    DenseMap<std::pair<Value, Value>, Value> realTokens;
    for (PagedAttentionOp op : llvm::make_early_inc_range(
             getOperation().getOps<PagedAttentionOp>())) {
      Type element = op.getType().getElementType();
      if (forGpu && element.isF64())
        continue;
      OpBuilder builder(op);
      TensorBuilder b(builder, op.getLoc());
      PagedSizes s(op);
      int64_t stretch = forGpu ? kGpuStretch : kHostStretch;
      Expr count = min(forGpu ? getMostPartsOnGpu(s) : getMostPartsOnHost(s),
                       ceilDiv(getReachOfParts(op, s.getKeys()), stretch));
      count = getSymbolBounds(op).simplify(max(count, 1));
      auto parts = PagedAttentionPartsOp::create(
          builder, op.getLoc(), op.getQuery(), op.getKeys(), op.getKeyScales(),
          op.getValues(), op.getValueScales(), op.getRuns(), op.getTable(),
          ExprAttr::get(&getContext(), count),
          builder.getI64IntegerAttr(stretch), op.getLongestAttr(),
          op.getScaleAttr(), op.getWindowAttr(), op.getChunkAttr(),
          op.getSoftCapAttr(), op.getValueSizeAttr());
      Value result = combine(b, parts, op.getSinks(), forGpu || s.tokens == 1);
      // A step of one token has no padding.
      if (s.tokens != 1) {
        Value &isReal = realTokens[{op.getRuns(), op.getOwners()}];
        if (!isReal)
          isReal = op.buildIsReal(b);
        result = b.select(b.broadcast(isReal, 0, getSizes(result)), result,
                          b.fullLike(result, 0));
      }
      op.replaceAllUsesWith(b.cast(result, element));
      op.erase();
    }
  }
};
} // namespace
