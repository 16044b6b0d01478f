//===- SplitProducts.cpp - Spreads deep products over a GPU ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Transforms/Passes.h"
#include "partita/Dialect/Partita/IR/DecodeOps.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"

#include <numeric>

namespace mlir::partita {
#define GEN_PASS_DEF_SPLITPRODUCTSPASS
#include "Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

/// A product is taken to fill a GPU with this many tiles of this side.
constexpr int64_t kEnoughTiles = 128, kTileSide = 64;
/// With fewer parts or less depth in each, the second kernel costs too much.
constexpr int64_t kFewestParts = 4, kLeastDepthInPart = 512;
/// Up to this many rows or columns, a block's threads already share the depth,
/// and it takes only a few lines of the other operand.
constexpr int64_t kMaxVectors = 4, kLinesInBlock = 4,
                  kLeastVectorDepthInPart = 16384;

/// Returns how many parts suit `batch` products of `m` by `n` by `depth`. Only
/// a factor of the depth, `divisible`, can be cut.
static int64_t chooseNumParts(int64_t batch, int64_t m, int64_t n,
                              int64_t depth, int64_t divisible) {
  bool hasVectors = std::min(m, n) <= kMaxVectors;
  int64_t tiles = hasVectors ? llvm::divideCeil(std::max(m, n), kLinesInBlock)
                             : llvm::divideCeil(m, kTileSide) *
                                   llvm::divideCeil(n, kTileSide);
  int64_t most = std::min(
      kEnoughTiles / std::max<int64_t>(batch * tiles, 1),
      depth / (hasVectors ? kLeastVectorDepthInPart : kLeastDepthInPart));
  // Each part stays as well aligned as the whole is.
  constexpr int64_t kAlignment = 16;
  int64_t units = divisible / std::gcd(divisible, kAlignment);
  for (int64_t parts = most; parts >= kFewestParts; --parts)
    if (units % parts == 0)
      return parts;
  return 1;
}

/// Cuts dimension `dim` into `parts`, which become dimension `to`.
static Value cut(TensorBuilder &b, Value tensor, int64_t dim, int64_t parts,
                 int64_t to) {
  SmallVector<Expr> sizes = getSizes(tensor);
  sizes[dim] = floorDiv(sizes[dim], parts);
  sizes.insert(sizes.begin() + dim, parts);
  Value reshaped = b.reshape(tensor, sizes);
  if (dim == to)
    return reshaped;
  auto order = llvm::to_vector(llvm::seq<int64_t>(sizes.size()));
  std::rotate(order.begin() + to, order.begin() + dim, order.begin() + dim + 1);
  return b.transpose(reshaped, order);
}

static void replaceBySum(TensorBuilder &b, Operation *op, Value parts,
                         int64_t dim) {
  Value result = op->getResult(0);
  result.replaceAllUsesWith(b.cast(b.reduce(Combiner::Sum, parts, dim),
                                   getElementTypeOrSelf(result)));
  op->erase();
}

static void split(MatmulOp op) {
  ArrayRef<int64_t> shape = op.getType().getShape();
  int64_t rows = shape.size() - 2;
  int64_t depth = op.getLhs().getType().getShape().back();
  int64_t numParts = chooseNumParts(llvm::product_of(shape.drop_back(2)),
                                    shape[rows], shape.back(), depth, depth);
  // A quantised weight's kernels share the depth among warps.
  if (numParts == 1 || findDecoding(op.getRhs()))
    return;
  OpBuilder builder(op);
  TensorBuilder b(builder, op.getLoc());
  Value lhs = cut(b, op.getLhs(), rows + 1, numParts, rows);
  Value rhs = cut(b, op.getRhs(), rows, numParts, rows);
  Type wide = getAccumulatorType(op.getType().getElementType());
  replaceBySum(b, op, b.matmul(lhs, rhs, wide), rows);
}

/// The parts are groups of channels, each of which makes all the features.
static void split(ConvolutionOp op) {
  ArrayRef<int64_t> filter = op.getFilter().getType().getShape();
  if (op.getGroups() != 1)
    return;
  int64_t numParts =
      chooseNumParts(1, filter[0], op.getType().getNumElements() / filter[0],
                     llvm::product_of(filter.drop_front()), filter[1]);
  if (numParts == 1)
    return;
  OpBuilder builder(op);
  TensorBuilder b(builder, op.getLoc());
  SmallVector<Expr> filterSizes = getSizes(op.getFilter());
  filterSizes[0] = filter[0] * numParts;
  filterSizes[1] = filter[1] / numParts;
  Value grouped =
      b.reshape(cut(b, op.getFilter(), 1, numParts, 0), filterSizes);
  SmallVector<Expr> sizes = getSizes(op);
  sizes[1] = filterSizes[0];
  Type wide = getAccumulatorType(op.getType().getElementType());
  Value parts = ConvolutionOp::create(
      builder, op.getLoc(), withSizes(op.getType(), sizes, wide), op.getInput(),
      grouped, op.getStrides(), op.getPadding(), op.getDilations(), numParts);
  replaceBySum(b, op, cut(b, parts, 1, numParts, 1), 1);
}

static bool isStaticFloat(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  return isa<FloatType>(tensor.getElementType()) && tensor.hasStaticShape() &&
         tensor.getNumElements() > 0;
}

namespace {
struct SplitProducts final
    : partita::impl::SplitProductsPassBase<SplitProducts> {
  void runOnOperation() override {
    for (Operation &op : llvm::make_early_inc_range(getOperation().getOps())) {
      if (!isa<MatmulOp, ConvolutionOp>(op) ||
          !llvm::all_of(op.getOperandTypes(), isStaticFloat) ||
          !isStaticFloat(op.getResult(0).getType()))
        continue;
      if (auto matmul = dyn_cast<MatmulOp>(op))
        split(matmul);
      else
        split(cast<ConvolutionOp>(op));
    }
  }
};
} // namespace
