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

namespace {
/// A unit is what a task or a block of threads takes: some queries of one run
/// that share a key head, and one stretch of the keys.
struct Appetite {
  int64_t enoughUnits, fewestKeysInPart;
};
} // namespace

constexpr Appetite kHostAppetite = {32, 256}, kGpuAppetite = {256, 128};
constexpr int64_t kQueriesInUnit = 64, kMaxParts = 32;

static Expr chooseNumParts(PagedAttentionOp op, Appetite appetite) {
  PagedSizes s(op);
  Expr keys = s.getKeys();
  for (IntegerAttr reach : {op.getWindowAttr(), op.getChunkAttr()})
    if (reach)
      keys = min(keys, op.getLongest() + (reach.getInt() - 1));
  Expr units = s.keyHeads *
               max(s.runs, ceilDiv(s.tokens * s.getGroup(), kQueriesInUnit));
  Expr wanted = min(floorDiv(appetite.enoughUnits, max(units, 1)),
                    ceilDiv(keys, appetite.fewestKeysInPart));
  return getSymbolBounds(op).simplify(max(min(wanted, kMaxParts), 1));
}

/// Each part counts as much as its share of the whole softmax's divisor. The
/// shares are found anew for each column, which keeps this to one kernel.
static Value combine(TensorBuilder &b, PagedAttentionPartsOp parts,
                     Value sinks) {
  Value outputs = parts.getOutputs();
  Value logarithms = b.spread(parts.getLogsumexp(), 3, outputs);
  Value peak = b.reduce(Combiner::Max, logarithms, 0);
  if (sinks) {
    sinks = b.broadcast(b.cast(sinks, getElementTypeOrSelf(peak)), 1,
                        getSizes(peak));
    peak = b.map<MaxOp>(peak, sinks);
  }
  Value shares =
      b.map<ExpOp>(b.map<SubOp>(logarithms, b.spread(peak, 0, outputs)));
  Value total = b.reduce(Combiner::Sum, shares, 0);
  if (sinks)
    total = b.map<AddOp>(total, b.map<ExpOp>(b.map<SubOp>(sinks, peak)));
  return b.map<DivOp>(b.reduce(Combiner::Sum, b.map<MulOp>(outputs, shares), 0),
                      total);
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
      Expr count = chooseNumParts(op, forGpu ? kGpuAppetite : kHostAppetite);
      auto parts = PagedAttentionPartsOp::create(
          builder, op.getLoc(), op.getQuery(), op.getKeys(), op.getValues(),
          op.getRuns(), op.getTable(), ExprAttr::get(&getContext(), count),
          op.getLongestAttr(), op.getScaleAttr(), op.getWindowAttr(),
          op.getChunkAttr(), op.getSoftCapAttr(), op.getValueSizeAttr());
      Value result = combine(b, parts, op.getSinks());
      // A step of one token has no padding.
      if (PagedSizes(op).tokens != 1) {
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
