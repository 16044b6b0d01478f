//===- Products.cpp - Finds matrix products and convolutions --------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/UpstreamToPartita/LoopNest.h"

#include "Dialect/Partita/IR/Affine.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::upstream;

namespace {
/// The loops of a product, by the tensors that they index.
struct Roles {
  Loops batch, rows, columns, summed;
};

/// For each spatial dimension of a convolution, its two loops and their steps.
struct Windows {
  Loops image, window;
  SmallVector<int64_t> strides, dilations;
};
} // namespace

static Loops join(ArrayRef<Loops> groups) {
  Loops all;
  for (const Loops &group : groups)
    llvm::append_range(all, group);
  return all;
}

static SmallVector<Loops> separate(ArrayRef<int64_t> loops) {
  return llvm::map_to_vector(loops, [](int64_t loop) { return Loops{loop}; });
}

/// What `access` reads, with a dimension for each group of loops.
static Value flatten(const LoopNest &nest, const MappedTensor &access,
                     ArrayRef<Loops> groups) {
  return nest.importer.build().reshape(
      nest.arrange(access, join(groups)),
      llvm::map_to_vector(groups, [&](const Loops &group) {
        return product(nest.getExtents(group));
      }));
}

static Partial unflatten(const LoopNest &nest, Value tensor,
                         const Loops &loops) {
  return {nest.importer.build().reshape(tensor, nest.getExtents(loops)), loops};
}

static Partial buildMatmul(const LoopNest &nest, const MappedTensor &lhs,
                           const MappedTensor &rhs, const Roles &roles,
                           Type element) {
  SmallVector<Loops> left = separate(roles.batch), right = left;
  left.append({roles.rows, roles.summed});
  right.append({roles.summed, roles.columns});
  Value first = flatten(nest, lhs, left), second = flatten(nest, rhs, right);
  return unflatten(nest, nest.importer.build().matmul(first, second, element),
                   join({roles.batch, roles.rows, roles.columns}));
}

/// Matches each index that is not one loop as `stride * image + dilation *
/// window`.
static std::optional<Windows> findWindows(AffineMap map, const Roles &roles) {
  auto variables =
      llvm::map_to_vector(llvm::seq(map.getNumDims()), Expr::variable);
  Windows windows;
  for (AffineExpr index : map.getResults()) {
    if (isa<AffineDimExpr>(index))
      continue;
    Expr rest = evaluateAffine(index, variables);
    auto take = [&](ArrayRef<int64_t> candidates, Loops &loops,
                    SmallVector<int64_t> &steps) {
      for (int64_t loop : candidates) {
        int64_t step =
            rest.getStride(loop).value_or(0).getConstant().value_or(0);
        auto uses = [&](AffineExpr other) {
          return other.isFunctionOfDim(loop);
        };
        if (step <= 0 || llvm::count_if(map.getResults(), uses) != 1)
          continue;
        rest = rest - variables[loop] * step;
        loops.push_back(loop);
        steps.push_back(step);
        return true;
      }
      return false;
    };
    if (!take(roles.rows, windows.image, windows.strides) ||
        !take(roles.summed, windows.window, windows.dilations) || rest != 0)
      return std::nullopt;
  }
  return windows;
}

static Partial buildConvolution(const LoopNest &nest, MappedTensor input,
                                const MappedTensor &filter, Roles roles,
                                const Windows &windows, Type element) {
  Importer &importer = nest.importer;
  // In this nest, each image loop runs over the part of the input that is read.
  LoopNest unstrided = nest;
  SmallVector<AffineExpr> indices(input.map.getResults());
  size_t next = 0;
  for (auto [dim, index] : llvm::enumerate(indices)) {
    if (isa<AffineDimExpr>(index))
      continue;
    int64_t image = windows.image[next], window = windows.window[next];
    Expr span = (nest.extents[image] - 1) * windows.strides[next] +
                (nest.extents[window] - 1) * windows.dilations[next] + 1;
    input.tensor = importer.build().slice(input.tensor,
                                          static_cast<int64_t>(dim), 0, span);
    unstrided.extents[image] = span;
    index = importer.builder.getAffineDimExpr(image);
    llvm::erase(roles.rows, image);
    llvm::erase(roles.summed, window);
    ++next;
  }
  input.map = AffineMap::get(input.map.getNumDims(), 0, indices,
                             input.map.getContext());

  SmallVector<Loops> inputDims = {roles.rows,
                                  join({roles.batch, roles.summed})};
  SmallVector<Loops> filterDims = {join({roles.batch, roles.columns}),
                                   roles.summed};
  inputDims.append(separate(windows.image));
  filterDims.append(separate(windows.window));
  Value images = flatten(unstrided, input, inputDims),
        filters = flatten(nest, filter, filterDims);
  SmallVector<Expr> shape = {getSizes(images).front(),
                             getSizes(filters).front()};
  shape.append(nest.getExtents(windows.image));
  Value result = importer.create<ConvolutionOp>(
      withSizes(images.getType(), shape, element), images, filters,
      windows.strides, SmallVector<int64_t>(next), windows.dilations,
      *product(nest.getExtents(roles.batch)).getConstant());
  return unflatten(
      nest, result,
      join({roles.rows, roles.batch, roles.columns, windows.image}));
}

std::optional<Partial> LoopNest::buildProduct(const MappedTensor &lhs,
                                              const MappedTensor &rhs,
                                              ArrayRef<int64_t> kept,
                                              Type element) const {
  if (!rhs.map.isProjectedPermutation(/*allowZeroInResults=*/true))
    return lhs.map.isProjectedPermutation()
               ? buildProduct(rhs, lhs, kept, element)
               : std::nullopt;
  Roles roles;
  for (int64_t loop : getLoops()) {
    if (!llvm::is_contained(kept, loop))
      roles.summed.push_back(loop);
    else if (!rhs.map.isFunctionOfDim(loop))
      roles.rows.push_back(loop);
    else
      (lhs.map.isFunctionOfDim(loop) ? roles.batch : roles.columns)
          .push_back(loop);
  }
  // Row-by-row dot products are reductions.
  if (roles.rows.empty() && roles.columns.empty())
    return std::nullopt;
  if (lhs.map.isProjectedPermutation(/*allowZeroInResults=*/true))
    return buildMatmul(*this, lhs, rhs, roles, element);
  std::optional<Windows> windows = findWindows(lhs.map, roles);
  if (!windows || windows->image.empty() ||
      product(getExtents(roles.batch)).getConstant().value_or(0) == 0)
    return std::nullopt;
  return buildConvolution(*this, lhs, rhs, roles, *windows, element);
}
