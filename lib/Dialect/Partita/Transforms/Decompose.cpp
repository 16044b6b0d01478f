//===- Decompose.cpp - Rewrites ops into simpler ones ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/Transforms/DenseAttention.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "partita/Dialect/Partita/Transforms/Passes.h"

namespace mlir::partita {
#define GEN_PASS_DEF_DECOMPOSEPASS
#include "partita/Dialect/Partita/Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

static int64_t getLastDim(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getRank() - 1;
}

static Value buildRowMean(TensorBuilder &b, Value input) {
  Value sum = b.reduce(Combiner::Sum, input, getLastDim(input));
  return b.map<DivOp>(sum, b.sizeLike(sum, getSizes(input).back()));
}

/// `input * rsqrt(mean(input * input) + epsilon) * weight`
static Value buildRootMeanSquareScaling(TensorBuilder &b, Value input,
                                        Value weight, const APFloat &epsilon) {
  int64_t last = getLastDim(input);
  Value square = buildRowMean(b, b.map<MulOp>(input, input));
  Value scale = b.map<RsqrtOp>(
      b.map<AddOp>(square, b.fullLike(square, epsilon.convertToDouble())));
  Value scaled = b.map<MulOp>(input, b.spread(scale, last, input));
  weight = b.broadcast(weight, last, getSizes(input));
  return b.map<MulOp>(scaled, b.cast(weight, getElementTypeOrSelf(input)));
}

namespace {
/// Replaces an op with what `decompose` builds, cast to the op's element type.
/// A null value declines.
template <typename OpTy>
struct Decomposition : OpRewritePattern<OpTy> {
  using OpRewritePattern<OpTy>::OpRewritePattern;
  virtual Value decompose(OpTy op, TensorBuilder &b) const = 0;

  LogicalResult matchAndRewrite(OpTy op,
                                PatternRewriter &rewriter) const final {
    TensorBuilder b(rewriter, op.getLoc());
    Value result = decompose(op, b);
    if (!result)
      return rewriter.notifyMatchFailure(op, "one kernel serves as it is");
    rewriter.replaceOp(op, b.cast(result, op.getType().getElementType()));
    return success();
  }
};

struct DecomposeSoftmax final : Decomposition<SoftmaxOp> {
  using Decomposition::Decomposition;
  Value decompose(SoftmaxOp op, TensorBuilder &b) const override {
    return buildSoftmax(b, b.widen(op.getInput()), op.getDimAttr().getInt(),
                        /*zeroHiddenRows=*/false);
  }
};

struct DecomposeRmsNorm final : Decomposition<RmsNormOp> {
  using Decomposition::Decomposition;
  Value decompose(RmsNormOp op, TensorBuilder &b) const override {
    return buildRootMeanSquareScaling(b, b.widen(op.getInput()), op.getWeight(),
                                      op.getEpsilon());
  }
};

struct DecomposeLayerNorm final : Decomposition<LayerNormOp> {
  using Decomposition::Decomposition;
  Value decompose(LayerNormOp op, TensorBuilder &b) const override {
    Value input = b.widen(op.getInput());
    int64_t last = getLastDim(input);
    // Measured from one of the elements, the mean of equal ones is exact.
    Value pivot = b.reshape(
        b.pad(input, last, 1, FloatAttr::get(getElementTypeOrSelf(input), 0)),
        ArrayRef(getSizes(input)).drop_back());
    auto subtract = [&](Value ofRow) {
      return b.map<SubOp>(input, b.spread(ofRow, last, input));
    };
    Value centred =
        subtract(b.map<AddOp>(pivot, buildRowMean(b, subtract(pivot))));
    Value scaled =
        buildRootMeanSquareScaling(b, centred, op.getWeight(), op.getEpsilon());
    Value bias = b.broadcast(op.getBias(), last, getSizes(input));
    return b.map<AddOp>(scaled, b.cast(bias, getElementTypeOrSelf(input)));
  }
};

template <typename OpTy>
struct DecomposeAttention final : Decomposition<OpTy> {
  DecomposeAttention(MLIRContext *context, AttentionPredicate hasKernel)
      : Decomposition<OpTy>(context), hasKernel(hasKernel) {}

  Value decompose(OpTy op, TensorBuilder &b) const override {
    return isTiled(op, hasKernel) ? Value() : buildDense(b, op);
  }

  AttentionPredicate hasKernel;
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

/// Atomic adds exist only for wide elements, which also sum more exactly.
struct WidenScatter final : Decomposition<ScatterOp> {
  using Decomposition::Decomposition;
  Value decompose(ScatterOp op, TensorBuilder &b) const override {
    if (!op.getAccumulate() || op.getType().getElementTypeBitWidth() >= 32)
      return {};
    return b.scatterLike(op, b.widen(op.getUpdates()),
                         b.widen(op.getDestination()));
  }
};

/// A kernel reads every input of a concatenation, under a mask, at every point.
struct SplitWideConcat final : Decomposition<ConcatOp> {
  using Decomposition::Decomposition;
  static constexpr size_t kMaxInputs = 16;

  Value decompose(ConcatOp op, TensorBuilder &b) const override {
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
struct SplitLongReduction final : Decomposition<ReduceOp> {
  using Decomposition::Decomposition;
  static constexpr int64_t kFewRows = 64, kLongRow = 1 << 16, kPiece = 1 << 12;

  Value decompose(ReduceOp op, TensorBuilder &b) const override {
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

struct Decompose final : partita::impl::DecomposePassBase<Decompose> {
  explicit Decompose(AttentionPredicate hasKernel = nullptr)
      : hasKernel(hasKernel) {}

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<DecomposeSoftmax, DecomposeRmsNorm, DecomposeLayerNorm,
                 DecomposeDepthwise, WidenScatter, SplitWideConcat,
                 SplitLongReduction>(&getContext());
    patterns.add<DecomposeAttention<AttentionOp>,
                 DecomposeAttention<AttentionLogSumExpOp>,
                 DecomposeAttention<AttentionGradientOp>>(&getContext(),
                                                          hasKernel);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }

  AttentionPredicate hasKernel;
};
} // namespace

std::unique_ptr<Pass>
partita::createDecomposePass(AttentionPredicate hasKernel) {
  return std::make_unique<Decompose>(hasKernel);
}
