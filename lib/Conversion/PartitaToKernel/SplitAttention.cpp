//===- SplitAttention.cpp - Attention for decoding on a GPU ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/PartitaToKernel/Passes.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"

namespace mlir::partita {
#define GEN_PASS_DEF_SPLITATTENTIONPASS
#include "Conversion/PartitaToKernel/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

/// The queries of one block.
constexpr int64_t kMaxQueries = 64;
/// Two for each multiprocessor of a large GPU.
constexpr int64_t kEnoughBlocks = 256;
/// Up to this, one block is through the keys before a second kernel starts.
constexpr int64_t kMaxUnsplitKeys = 256;
constexpr int64_t kFewestKeysInPart = 128, kMaxParts = 32;
/// Keeps each row of the parts on whole sectors.
constexpr int64_t kRowAlignment = 8;

/// How many adjacent heads of `tensor` are copies of one, which is how a model
/// shares keys when it does not leave that to the attention.
static int64_t countCopies(Value tensor) {
  auto merge = tensor.getDefiningOp<ReshapeOp>();
  auto repeat = merge ? merge.getInput().getDefiningOp<BroadcastOp>() : nullptr;
  if (!repeat || repeat.getType().getRank() != 5)
    return 1;
  SmallVector<Expr> from = getSizes(repeat);
  for (auto [size, dim] :
       llvm::zip_equal(getSizes(repeat.getInput()), repeat.getDims()))
    if (dim == 2 && size != 1)
      return 1;
  SmallVector<Expr> merged = {from[0], from[1] * from[2], from[3], from[4]};
  return getSizes(tensor) == merged ? from[2].getConstant().value_or(1) : 1;
}

/// Keeps one of each `copies` heads.
static Value dropCopies(TensorBuilder &b, Value tensor, int64_t copies) {
  if (copies == 1)
    return tensor;
  SmallVector<Expr> sizes = getSizes(tensor);
  sizes[1] = floorDiv(sizes[1], copies);
  return b.reshape(b.slice(tensor.getDefiningOp()->getOperand(0), 2, 0, 1),
                   sizes);
}

static int64_t chooseNumParts(const Bounds &bounds, Value key) {
  SmallVector<Expr> sizes = getSizes(key);
  int64_t blocks = bounds.getInterval(sizes[0] * sizes[1]).lower;
  int64_t keys = bounds.getInterval(sizes[2]).upper;
  if (keys <= kMaxUnsplitKeys)
    return 1;
  return std::min({kEnoughBlocks / std::max<int64_t>(blocks, 1),
                   keys / kFewestKeysInPart, kMaxParts});
}

/// Each part counts as much as its share of the whole softmax's divisor. One
/// logarithm would not do: a mask of the least float would absorb the sum.
static Value combine(TensorBuilder &b, Value parts, const Expr &valueSize) {
  Value outputs = b.slice(parts, 4, 0, valueSize);
  auto getStatistic = [&](int64_t which) {
    return b.broadcast(b.slice(parts, 4, valueSize + which, 1), {0, 1, 2, 3, 4},
                       getSizes(outputs));
  };
  // These keep a row that is wholly hidden at zero.
  auto replace = [&](Value values, double before, double after) {
    return b.select(
        b.compare(Comparison::Eq, values, b.fullLike(values, before)),
        b.fullLike(values, after), values);
  };
  Value peaks = getStatistic(0);
  Value peak = replace(b.reduce(Combiner::Max, peaks, 2), -HUGE_VAL, 0);
  Value shares =
      b.map<MulOp>(b.map<ExpOp>(b.map<SubOp>(peaks, b.spread(peak, 2, peaks))),
                   getStatistic(1));
  return b.map<DivOp>(b.reduce(Combiner::Sum, b.map<MulOp>(outputs, shares), 2),
                      replace(b.reduce(Combiner::Sum, shares, 2), 0, 1));
}

static void split(AttentionOp op, const Bounds &bounds) {
  SmallVector<Expr> sizes = getSizes(op.getResult());
  Value key = op.getKey(), value = op.getValue();
  int64_t copies = countCopies(key);
  if (copies == 0 || copies != countCopies(value))
    copies = 1;
  Expr heads = floorDiv(getSizes(key)[1], copies);
  if (op.getCausal() || heads.getConstant().value_or(0) == 0)
    return;
  Expr queries = floorDiv(sizes[1], heads) * sizes[2];
  if (queries.getConstant().value_or(INT64_MAX) > kMaxQueries)
    return;

  OpBuilder builder(op);
  Location loc = op.getLoc();
  TensorBuilder b(builder, loc);
  auto pack = [&](Value tensor) -> Value {
    if (!tensor)
      return {};
    return b.reshape(tensor, {sizes[0], heads, queries, getSizes(tensor)[3]});
  };
  Value query = pack(op.getQuery()), mask = pack(op.getMask());
  key = dropCopies(b, key, copies);
  value = dropCopies(b, value, copies);

  Value result;
  Type element = op.getResult().getType().getElementType();
  if (int64_t numParts = chooseNumParts(bounds, key); numParts > 1) {
    Expr width = ceilDiv(sizes[3] + 2, kRowAlignment) * kRowAlignment;
    Value parts = schedule::AttentionPartsOp::create(
        builder, loc,
        withSizes(op.getResult().getType().clone(getAccumulatorType(element)),
                  {sizes[0], heads, numParts, queries, width}),
        query, key, value, mask, op.getScaleAttr());
    result = b.cast(combine(b, parts, sizes[3]), element);
  } else {
    result = AttentionOp::create(builder, loc, query, key, value, mask,
                                 op.getScaleAttr(), /*causal=*/nullptr)
                 .getResult();
  }
  op.getResult().replaceAllUsesWith(b.reshape(result, sizes));
  op.erase();
}

namespace {
struct SplitAttention final
    : partita::impl::SplitAttentionPassBase<SplitAttention> {
  void runOnOperation() override {
    func::FuncOp func = getOperation();
    Bounds bounds = getSymbolBounds(func);
    for (auto op : llvm::make_early_inc_range(func.getOps<AttentionOp>()))
      if (op.hasKernel({}) && !op.getLogsumexp())
        split(op, bounds);
  }
};
} // namespace
