//===- LoopNest.cpp - The loops of a linalg op ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/UpstreamToPartita/LoopNest.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::upstream;

static int64_t findPosition(ArrayRef<int64_t> loops, int64_t loop) {
  return llvm::find(loops, loop) - loops.begin();
}

SmallVector<Expr> LoopNest::getExtents(ArrayRef<int64_t> loops) const {
  return llvm::map_to_vector(loops,
                             [&](int64_t loop) { return extents[loop]; });
}

Value LoopNest::reorder(const Partial &partial, ArrayRef<int64_t> loops) const {
  if (ArrayRef(partial.loops) == loops)
    return partial.tensor;
  return importer.build().transpose(
      partial.tensor, llvm::map_to_vector(loops, [&](int64_t loop) {
        return findPosition(partial.loops, loop);
      }));
}

/// A structured op that copies, for a map that no view can express.
static Value buildCopy(const LoopNest &nest, const MappedTensor &access,
                       ArrayRef<int64_t> loops) {
  OpBuilder &builder = nest.importer.builder;
  SmallVector<AffineExpr> positions =
      llvm::map_to_vector(nest.getLoops(), [&](int64_t loop) {
        return builder.getAffineDimExpr(findPosition(loops, loop));
      });
  AffineMap map =
      access.map.replaceDimsAndSymbols(positions, {}, loops.size(), 0);
  auto copy = nest.importer.create<StructuredOp>(
      withSizes(access.tensor.getType(), nest.getExtents(loops)), access.tensor,
      builder.getAffineMapArrayAttr(map), nullptr, nullptr);
  OpBuilder::InsertionGuard guard(builder);
  Block *body = builder.createBlock(&copy.getBody());
  nest.importer.create<YieldOp>(body->addArgument(
      getScalarType(getElementTypeOrSelf(access.tensor)), copy.getLoc()));
  return copy;
}

Value LoopNest::arrange(const MappedTensor &access,
                        ArrayRef<int64_t> loops) const {
  TensorBuilder b = importer.build();
  SmallVector<Expr> shape = getSizes(access.tensor);
  Partial own;
  bool isView = true;
  for (auto [index, size] : llvm::zip(access.map.getResults(), shape)) {
    auto dim = dyn_cast<AffineDimExpr>(index);
    if (!dim) {
      isView &= index == 0 && size == 1;
      continue;
    }
    isView &= !llvm::is_contained(own.loops, dim.getPosition());
    own.loops.push_back(dim.getPosition());
    size = extents[dim.getPosition()];
  }
  Value tensor = importer.conform(access.tensor, shape);
  if (!isView)
    return buildCopy(*this, {tensor, access.map}, loops);
  if (auto full = tensor.getDefiningOp<FullOp>())
    return importer.create<FullOp>(withSizes(full.getType(), getExtents(loops)),
                                   full.getValue());

  own.tensor = b.reshape(tensor, getExtents(own.loops));
  Loops used, dims;
  for (auto [dim, loop] : llvm::enumerate(loops)) {
    if (llvm::is_contained(own.loops, loop)) {
      used.push_back(loop);
      dims.push_back(static_cast<int64_t>(dim));
    }
  }
  tensor = reorder(own, used);
  return used.size() == loops.size()
             ? tensor
             : b.broadcast(tensor, dims, getExtents(loops));
}
