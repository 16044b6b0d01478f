//===- TensorBuilder.cpp - Builds ops with inferred types -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/TensorBuilder.h"

using namespace mlir;
using namespace mlir::partita;

static RankedTensorType withElement(Value like, Type element) {
  return cast<RankedTensorType>(like.getType()).clone(element);
}

static RankedTensorType withSize(Value like, int64_t dim, const Expr &size) {
  SmallVector<Expr> sizes = getSizes(like);
  sizes[dim] = size;
  return withSizes(like.getType(), sizes);
}

Value TensorBuilder::compare(Comparison comparison, Value lhs, Value rhs) {
  return CompareOp::create(builder, loc, comparison, lhs, rhs);
}

Value TensorBuilder::select(Value condition, Value onTrue, Value onFalse) {
  return SelectOp::create(builder, loc, condition, onTrue, onFalse);
}

Value TensorBuilder::cast(Value input, Type element) {
  if (getElementTypeOrSelf(input) == element)
    return input;
  return CastOp::create(builder, loc, withElement(input, element), input);
}

Value TensorBuilder::bitcast(Value input, Type element) {
  return BitcastOp::create(builder, loc, withElement(input, element), input);
}

Value TensorBuilder::widen(Value input) {
  return cast(input, getAccumulatorType(getElementTypeOrSelf(input)));
}

Value TensorBuilder::full(Type type, double value) {
  return FullOp::create(builder, loc, type,
                        getNumber(getElementTypeOrSelf(type), value));
}

Value TensorBuilder::sizeLike(Value like, const Expr &size) {
  if (std::optional<int64_t> constant = size.getConstant())
    return fullLike(like, static_cast<double>(*constant));
  Value integer = SizeOp::create(builder, loc,
                                 withElement(like, builder.getI64Type()), size);
  return cast(integer, getElementTypeOrSelf(like));
}

Value TensorBuilder::iotaLike(Value like, int64_t dim) {
  return IotaOp::create(builder, loc, withElement(like, builder.getI64Type()),
                        dim);
}

Value TensorBuilder::iota(Value like, const Expr &count) {
  return IotaOp::create(
      builder, loc, withSizes(like.getType(), count, builder.getI64Type()), 0);
}

Value TensorBuilder::reshape(Value input, ArrayRef<Expr> sizes) {
  Type type = withSizes(input.getType(), sizes);
  if (type == input.getType())
    return input;
  return ReshapeOp::create(builder, loc, type, input);
}

Value TensorBuilder::transpose(Value input, ArrayRef<int64_t> permutation) {
  return TransposeOp::create(builder, loc, input, permutation);
}

Value TensorBuilder::broadcast(Value input, ArrayRef<int64_t> dims,
                               ArrayRef<Expr> sizes) {
  return BroadcastOp::create(builder, loc, withSizes(input.getType(), sizes),
                             input, dims);
}

Value TensorBuilder::slice(Value input, int64_t dim, const Expr &start,
                           const Expr &size) {
  RankedTensorType type = withSize(input, dim, size);
  SmallVector<Expr> starts(type.getRank());
  starts[dim] = start;
  return builder.createOrFold<SliceOp>(loc, type, input, starts,
                                       SmallVector<int64_t>(starts.size(), 1));
}

Value TensorBuilder::pad(Value input, int64_t dim, const Expr &size,
                         TypedAttr background) {
  RankedTensorType type = withSize(input, dim, size);
  if (type == input.getType())
    return input;
  Value scalar = FullOp::create(builder, loc, withSizes(type, {}), background);
  return PadOp::create(builder, loc, type, input, scalar,
                       SmallVector<Expr>(type.getRank()),
                       SmallVector<int64_t>(type.getRank(), 1));
}

Value TensorBuilder::surround(Value input, ArrayRef<Expr> margins) {
  SmallVector<Expr> sizes = getSizes(input);
  for (auto [size, margin] : llvm::zip_equal(sizes, margins))
    size = size + margin * 2;
  Type type = withSizes(input.getType(), sizes);
  return PadOp::create(builder, loc, type, input, full(withSizes(type, {}), 0),
                       margins, SmallVector<int64_t>(sizes.size(), 1));
}

Value TensorBuilder::view(Value input, ArrayRef<Expr> sizes, AffineMap map) {
  auto view = StructuredOp::create(
      builder, loc, withSizes(input.getType(), sizes), input,
      builder.getAffineMapArrayAttr(map), CombinerAttr(), SizesAttr());
  OpBuilder::InsertionGuard guard(builder);
  Block *body = builder.createBlock(
      &view.getBody(), {}, getScalarType(getElementTypeOrSelf(input)), loc);
  YieldOp::create(builder, loc, body->getArgument(0));
  return view;
}

Value TensorBuilder::concat(ValueRange inputs, int64_t dim) {
  return builder.createOrFold<ConcatOp>(loc, inputs, dim);
}

Value TensorBuilder::reduce(Combiner combiner, Value input,
                            ArrayRef<int64_t> dims) {
  return ReduceOp::create(builder, loc, combiner, input, dims);
}

Value TensorBuilder::spread(Value reduced, int64_t dim, Value like) {
  SmallVector<Expr> sizes = getSizes(like);
  auto dims = llvm::to_vector(llvm::seq<int64_t>(sizes.size()));
  dims.erase(dims.begin() + dim);
  return broadcast(reduced, dims, sizes);
}

Value TensorBuilder::matmul(Value lhs, Value rhs, Type element) {
  SmallVector<Expr> sizes = getSizes(lhs);
  sizes.back() = getSizes(rhs).back();
  return MatmulOp::create(builder, loc,
                          withSizes(lhs.getType(), sizes, element), lhs, rhs);
}

Value TensorBuilder::takeAlong(Value source, int64_t dim, Value index) {
  auto follows = llvm::to_vector(llvm::seq<int64_t>(getSizes(source).size()));
  follows[dim] = GatherOp::kIndexed;
  return GatherOp::create(builder, loc,
                          withElement(index, getElementTypeOrSelf(source)),
                          source, index, follows, /*indices_checked=*/true);
}

Value TensorBuilder::takeRows(Value source, Value index) {
  SmallVector<Expr> sizes = getSizes(index), whole = getSizes(source);
  auto rank = static_cast<int64_t>(sizes.size());
  llvm::append_range(sizes, llvm::drop_begin(whole));
  SmallVector<int64_t> follows = {GatherOp::kIndexed};
  llvm::append_range(
      follows, llvm::seq<int64_t>(rank, static_cast<int64_t>(sizes.size())));
  if (whole.size() > 1)
    index = broadcast(index, llvm::to_vector(llvm::seq(rank)), sizes);
  return GatherOp::create(builder, loc, withSizes(source.getType(), sizes),
                          source, index, follows, /*indices_checked=*/true);
}

Value TensorBuilder::scatter(Value updates, Value destination, Value index,
                             ArrayRef<int64_t> follows, bool accumulate) {
  return ScatterOp::create(builder, loc, destination.getType(), updates,
                           destination, index, follows, accumulate,
                           /*ordered=*/false, /*indices_checked=*/true);
}

Value TensorBuilder::scatterLike(ScatterOp like, Value updates,
                                 Value destination) {
  return ScatterOp::create(
      builder, loc, updates, destination, like.getIndices(), like.getFollows(),
      like.getAccumulate(), like.getOrdered(), like.getIndicesChecked());
}

void partita::eraseUnusedOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (op.getNumResults() > 0 && op.use_empty())
      op.erase();
}
