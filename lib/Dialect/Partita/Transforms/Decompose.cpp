//===- Decompose.cpp - Rewrites ops into simpler ones ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/Transforms/Passes.h"

#include <unordered_map>

namespace mlir::partita {
#define GEN_PASS_DEF_DECOMPOSEPASS
#include "partita/Dialect/Partita/Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

namespace {
/// Replaces an op with what `split` builds, cast to the op's element type.
/// A null value declines.
template <typename OpTy>
struct Split : OpRewritePattern<OpTy> {
  using OpRewritePattern<OpTy>::OpRewritePattern;
  virtual Value split(OpTy op, TensorBuilder &b) const = 0;

  LogicalResult matchAndRewrite(OpTy op,
                                PatternRewriter &rewriter) const final {
    TensorBuilder b(rewriter, op.getLoc());
    Value result = split(op, b);
    if (!result)
      return rewriter.notifyMatchFailure(op, "one kernel serves as it is");
    rewriter.replaceOp(op, b.cast(result, op.getType().getElementType()));
    return success();
  }
};

/// As a product, a depthwise convolution has a single short row, which cannot
/// repay the gathering of its windows. It is a sum over shifted images instead.
struct DecomposeDepthwise final : OpRewritePattern<ConvolutionOp> {
  using Base::Base;
  static constexpr int64_t kMaxFeaturesPerChannel = 4;

  LogicalResult matchAndRewrite(ConvolutionOp op,
                                PatternRewriter &rewriter) const override {
    RankedTensorType filter = op.getFilter().getType();
    int64_t groups = op.getGroupsAttr().getInt();
    if (groups == 1 || !filter.hasStaticShape() ||
        filter.getNumElements() == 0 || filter.getDimSize(1) != 1 ||
        !isa<FloatType>(filter.getElementType()) ||
        filter.getDimSize(0) > groups * kMaxFeaturesPerChannel)
      return rewriter.notifyMatchFailure(op, "is not depthwise");

    // The loops are the result's dimensions, and then the window's.
    int64_t rank = filter.getRank();
    auto loop = [&](size_t at) { return rewriter.getAffineDimExpr(at); };
    SmallVector<AffineExpr> pixel = {
        loop(0), loop(1).floorDiv(filter.getDimSize(0) / groups)};
    SmallVector<AffineExpr> tap = {loop(1), rewriter.getAffineConstantExpr(0)};
    for (auto [dim, stride, dilation] :
         llvm::enumerate(op.getStrides(), op.getDilations())) {
      tap.push_back(loop(rank + dim));
      pixel.push_back(loop(2 + dim) * stride + tap.back() * dilation);
    }
    auto getMap = [&](ArrayRef<AffineExpr> index) {
      return AffineMap::get(2 * rank - 2, 0, index, getContext());
    };

    Location loc = op.getLoc();
    TensorBuilder b(rewriter, loc);
    Type wide = getAccumulatorType(filter.getElementType());
    SmallVector<Expr> sizes = getSizes(op.getFilter());
    auto sum = StructuredOp::create(
        rewriter, loc, op.getType().clone(wide),
        ValueRange{pad(op, b, b.widen(op.getInput())), b.widen(op.getFilter())},
        rewriter.getAffineMapArrayAttr({getMap(pixel), getMap(tap)}),
        CombinerAttr::get(getContext(), Combiner::Sum),
        SizesAttr::get(getContext(), ArrayRef(sizes).drop_front(2)));
    Value result = b.cast(sum, op.getType().getElementType());
    Block *body =
        rewriter.createBlock(&sum.getBody(), {}, {wide, wide}, {loc, loc});
    YieldOp::create(rewriter, loc,
                    arith::MulFOp::create(rewriter, loc, body->getArgument(0),
                                          body->getArgument(1)));
    rewriter.replaceOp(op, result);
    return success();
  }

private:
  /// One pass to write the padding costs less than a mask for every tap.
  static Value pad(ConvolutionOp op, TensorBuilder &b, Value input) {
    if (llvm::all_of(op.getPadding(), [](int64_t size) { return size == 0; }))
      return input;
    SmallVector<Expr> margins = {0, 0};
    llvm::append_range(margins, op.getPadding());
    return b.materialize(b.surround(input, margins));
  }
};

/// A kernel reads every input of a concatenation, under a mask, at every point.
struct SplitWideConcat final : Split<ConcatOp> {
  using Split::Split;
  static constexpr size_t kMaxInputs = 16;

  Value split(ConcatOp op, TensorBuilder &b) const override {
    if (op.getInputs().size() <= kMaxInputs)
      return {};
    SmallVector<Value> parts = op.getInputs();
    int64_t dim = op.getDimAttr().getInt();
    while (parts.size() > kMaxInputs) {
      SmallVector<Value> joined;
      for (size_t first = 0; first < parts.size(); first += kMaxInputs)
        joined.push_back(b.materialize(b.concat(
            ArrayRef(parts).drop_front(first).take_front(kMaxInputs), dim)));
      parts = std::move(joined);
    }
    return b.concat(parts, dim);
  }
};

/// Kernels work on rows in parallel, so a few long rows are cut into many.
struct SplitLongReduction final : Split<ReduceOp> {
  using Split::Split;
  static constexpr int64_t kFewRows = 64, kLongRow = 1 << 16, kPiece = 1 << 12;

  Value split(ReduceOp op, TensorBuilder &b) const override {
    SmallVector<Expr> sizes = getSizes(op.getType());
    auto rank = static_cast<int64_t>(sizes.size());
    if (op.getDims().empty() || op.getDims().front() != rank ||
        product(sizes).getConstant().value_or(kFewRows) >= kFewRows)
      return {};
    Expr length = product(ArrayRef(getSizes(op.getInput())).drop_front(rank));
    // The coefficient is the length with every symbol at 1.
    if (length == 0 || length.getTerms().front().coefficient < kLongRow)
      return {};

    Value rows = b.widen(op.getInput());
    Expr pieces = ceilDiv(length, kPiece);
    sizes.push_back(length);
    rows = b.pad(b.reshape(rows, sizes), rank, pieces * kPiece,
                 getIdentity(op.getCombiner(), getElementTypeOrSelf(rows)));
    sizes.back() = pieces;
    sizes.push_back(kPiece);
    Value partial =
        b.reduce(op.getCombiner(), b.reshape(rows, sizes), rank + 1);
    return b.reduce(op.getCombiner(), partial, rank);
  }
};

} // namespace

/// The index arithmetic that decompositions have built, by hash.
using SharedOps = std::unordered_multimap<size_t, Operation *>;

/// Replaces `op` by an equal one, if that computes indices or takes rows by
/// them. The products of one layer's experts thus share their tables. General
/// CSE would merge transfers that placement has repeated on purpose.
static void share(Operation &op, SharedOps &shared) {
  if (op.getNumResults() != 1 ||
      llvm::any_of(op.getUsers(), llvm::IsaPred<ScatterOp>) ||
      !(isa<GatherOp>(op) || getElementTypeOrSelf(op.getResult(0)).isInteger()))
    return;
  using Equivalence = OperationEquivalence;
  size_t hash = Equivalence::computeHash(&op, Equivalence::directHashValue,
                                         Equivalence::ignoreHashValue,
                                         Equivalence::IgnoreLocations);
  for (auto [_, earlier] : llvm::make_range(shared.equal_range(hash))) {
    if (Equivalence::isEquivalentTo(&op, earlier,
                                    Equivalence::IgnoreLocations)) {
      op.replaceAllUsesWith(earlier);
      return op.erase();
    }
  }
  shared.emplace(hash, &op);
}

/// Replaces `op`, and returns the first of the new ops, or else the next op.
static Operation *decompose(DecomposableOpInterface op) {
  Operation *previous = op->getPrevNode();
  Block *block = op->getBlock();
  IRRewriter rewriter(op);
  TensorBuilder b(rewriter, op.getLoc());
  SmallVector<Value> values = op.decompose(b);
  for (auto [value, result] : llvm::zip_equal(values, op->getResults()))
    value = b.cast(value, getElementTypeOrSelf(result));
  rewriter.replaceOp(op, values);
  return previous ? previous->getNextNode() : &block->front();
}

namespace {
struct Decompose final : partita::impl::DecomposePassBase<Decompose> {
  explicit Decompose(TargetKernels target = {}) : target(target) {}

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<DecomposeDepthwise, SplitWideConcat, SplitLongReduction>(
        &getContext());
    walkAndApplyPatterns(getOperation(), std::move(patterns));

    for (Block &block : getOperation().getBody()) {
      SharedOps shared;
      for (Operation &given : llvm::make_early_inc_range(block)) {
        Operation *end = given.getNextNode();
        bool isNew = false;
        for (Operation *op = &given; op != end;) {
          auto whole = dyn_cast<DecomposableOpInterface>(op);
          if (whole && !whole.hasKernel(target)) {
            op = decompose(whole);
            isNew = true;
            continue;
          }
          Operation *done = std::exchange(op, op->getNextNode());
          if (isNew)
            share(*done, shared);
        }
      }
    }
  }

  TargetKernels target;
};
} // namespace

std::unique_ptr<Pass> partita::createDecomposePass(TargetKernels target) {
  return std::make_unique<Decompose>(target);
}
