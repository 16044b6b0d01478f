//===- AbsorbLatents.cpp - Attends to a latent, unexpanded ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "partita/Dialect/Partita/IR/IndexSpace.h"
#include "partita/Dialect/Partita/IR/SequenceOps.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"
#include "partita/Dialect/Partita/Transforms/Passes.h"

namespace mlir::partita {
#define GEN_PASS_DEF_ABSORBLATENTSPASS
#include "partita/Dialect/Partita/Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

namespace {
/// A block of elements, as an index over the variables of some space.
struct Elements {
  Value tensor;
  Index index;
};

/// Finds where some columns of keys or values are copied from, however the
/// model's code views, joins and assigns them.
class Tracer {
public:
  Tracer(Value rows, const Expr &start, const Expr &columns)
      : space(getSymbolBounds(rows.getParentRegion()->getParentOp())) {
    SmallVector<Expr> sizes = getSizes(rows);
    loops = space.addLoops({sizes[0], sizes[1], columns});
    first = {rows, {loops[0], loops[1], loops[2] + start}};
  }

  /// The tensor behind all copies.
  Value findOrigin() { return findOrigin(first).tensor; }

  /// Where the first of them lies in that tensor, if it has these row-major
  /// strides for tokens and heads, and its columns are consecutive.
  std::optional<int64_t> findStart(const Expr &perToken, const Expr &perHead) {
    return getStart(findOrigin(first), perToken, perHead);
  }

  /// A tensor on the way that holds just these columns, once for all heads.
  Value findShared(const Expr &tokens, const Expr &columns) {
    for (std::optional<Elements> at = first; at; at = stepBack(*at))
      if (product(getSizes(at->tensor)) == tokens * columns &&
          getStart(*at, columns, 0) == 0)
        return at->tensor;
    return {};
  }

private:
  std::optional<Elements> stepBack(const Elements &at);
  Elements findOrigin(Elements at) {
    while (std::optional<Elements> earlier = stepBack(at))
      at = std::move(*earlier);
    return at;
  }
  std::optional<int64_t> getStart(const Elements &at, const Expr &perToken,
                                  const Expr &perHead) const {
    return space.getBounds()
        .simplify(space.linearize(at.index, getSizes(at.tensor)) -
                  loops[0] * perToken - loops[1] * perHead - loops[2])
        .getConstant();
  }

  IndexSpace space;
  Index loops;
  Elements first;
};

/// Keys and values that one product expands from a latent. Each head has
/// `width` columns of that product.
struct Expansion {
  MatmulOp product;
  int64_t width, keyStart, keySize, valueStart;
  /// The rest of each key, which all heads share; null if there is none.
  Value shared;
};
} // namespace

/// The elements that `at` copies; none unless one operand gives them all.
std::optional<Elements> Tracer::stepBack(const Elements &at) {
  Operation *op = at.tensor.getDefiningOp();
  if (auto select = dyn_cast_if_present<SelectOp>(op)) {
    auto full = findOrigin({select.getCondition(), at.index})
                    .tensor.getDefiningOp<FullOp>();
    if (!full)
      return std::nullopt;
    bool holds = !cast<IntegerAttr>(full.getValue()).getValue().isZero();
    return Elements{holds ? select.getOnTrue() : select.getOnFalse(), at.index};
  }
  if (!op || !op->hasTrait<MovesElements>())
    return std::nullopt;
  for (OpOperand &operand : op->getOpOperands()) {
    Access access =
        cast<IndexingOpInterface>(op).getAccess(operand, at.index, space);
    if (access.conditions.empty())
      return Elements{operand.get(), std::move(access.index)};
    if (llvm::none_of(access.conditions, [&](const Expr &condition) {
          return space.getBounds().isNonNegative(-1 - condition);
        }))
      break;
  }
  return std::nullopt;
}

static std::optional<Expansion> findExpansion(SequenceAttentionOp op) {
  Expr tokens = getSizes(op.getKey())[0];
  int64_t heads = op.getKey().getType().getDimSize(1);
  int64_t headSize = op.getKey().getType().getDimSize(2);
  int64_t valueSize = op.getType().getDimSize(2);
  Tracer values(op.getValue(), 0, valueSize);
  auto product = values.findOrigin().getDefiningOp<MatmulOp>();
  if (!product || heads != op.getType().getDimSize(1) ||
      product.getType().getRank() != 2 || getSizes(product)[0] != tokens ||
      !product.getRhs().getType().hasStaticShape() ||
      getElementTypeOrSelf(product.getLhs()) != op.getType().getElementType())
    return std::nullopt;

  int64_t latentSize = product.getRhs().getType().getDimSize(0);
  int64_t columns = product.getRhs().getType().getDimSize(1);
  int64_t width = columns / heads, keySize = width - valueSize;
  int64_t rest = headSize - keySize;
  // Attention over the latent is more work, so it must halve the cache.
  if (columns % heads != 0 || keySize < 1 || rest < 0 ||
      2 * (latentSize + rest) >= heads * (headSize + valueSize))
    return std::nullopt;
  Tracer keys(op.getKey(), 0, keySize);
  std::optional<int64_t> keyStart = keys.findStart(columns, width);
  std::optional<int64_t> valueStart = values.findStart(columns, width);
  Value shared =
      rest > 0 ? Tracer(op.getKey(), keySize, rest).findShared(tokens, rest)
               : nullptr;
  if (keys.findOrigin() != product || !keyStart || !valueStart ||
      *keyStart + keySize > width || *valueStart + valueSize > width ||
      (rest > 0 && !shared))
    return std::nullopt;
  return Expansion{product, width, *keyStart, keySize, *valueStart, shared};
}

namespace {
struct AbsorbExpansion final : OpRewritePattern<SequenceAttentionOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(SequenceAttentionOp op,
                                PatternRewriter &rewriter) const override {
    std::optional<Expansion> found = findExpansion(op);
    if (!found)
      return rewriter.notifyMatchFailure(op, "expands no latent");
    auto [product, width, keyStart, keySize, valueStart, shared] = *found;
    SmallVector<Expr> sizes = getSizes(op.getQuery());
    Expr latentSize = getSizes(product.getRhs())[0], rest = sizes[2] - keySize;

    // The products stay in the module that owns their weight.
    TensorBuilder b(rewriter, product.getLoc());
    Value matrices = b.reshape(b.transpose(product.getRhs(), {1, 0}),
                               {sizes[1], width, latentSize});
    auto multiplyByHead = [&](Value rows, Value rhs) {
      return b.transpose(b.matmul(b.transpose(rows, {1, 0, 2}), rhs,
                                  op.getType().getElementType()),
                         {1, 0, 2});
    };
    Value query = multiplyByHead(b.slice(op.getQuery(), 2, 0, keySize),
                                 b.slice(matrices, 1, keyStart, keySize));
    Value key = b.reshape(product.getLhs(), {sizes[0], 1, latentSize});
    if (shared) {
      query = b.concat({query, b.slice(op.getQuery(), 2, keySize, rest)}, 2);
      key = b.concat({key, b.reshape(shared, {sizes[0], 1, rest})}, 2);
    }
    Value latents = SequenceAttentionOp::create(
        rewriter, op.getLoc(), query, key, b.slice(key, 2, 0, latentSize),
        op.getSinks(), op.getScaleAttr(), op.getWindowAttr(), op.getChunkAttr(),
        op.getSoftCapAttr());
    Value ofValues = b.slice(matrices, 1, valueStart, width - keySize);
    rewriter.replaceOp(
        op, multiplyByHead(latents, b.transpose(ofValues, {0, 2, 1})));
    return success();
  }
};

struct AbsorbLatents final
    : partita::impl::AbsorbLatentsPassBase<AbsorbLatents> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<AbsorbExpansion>(&getContext());
    walkAndApplyPatterns(getOperation(), std::move(patterns));
    for (Block &block : getOperation().getBody())
      eraseUnusedOps(block);
  }
};
} // namespace
