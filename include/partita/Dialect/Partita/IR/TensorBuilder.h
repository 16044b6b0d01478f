//===- TensorBuilder.h - Builds ops with inferred types -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_TENSORBUILDER_H
#define PARTITA_DIALECT_PARTITA_IR_TENSORBUILDER_H

#include "mlir/IR/Builders.h"
#include "partita/Dialect/Partita/IR/Partita.h"

namespace mlir::partita {

/// Builds partita ops, each with the placement of its first operand.
class TensorBuilder {
public:
  TensorBuilder(OpBuilder &builder, Location loc)
      : builder(builder), loc(loc) {}

  OpBuilder &getBuilder() { return builder; }
  Location getLoc() const { return loc; }

  template <typename OpTy, typename... Args>
  Value create(Args &&...args) {
    return OpTy::create(builder, loc, std::forward<Args>(args)...);
  }

  /// An elementwise op whose operands and result have one type.
  template <typename OpTy, typename... Values>
  Value map(Value first, Values... rest) {
    return OpTy::create(builder, loc, first, rest...);
  }
  Value compare(Comparison comparison, Value lhs, Value rhs);
  Value select(Value condition, Value onTrue, Value onFalse);
  Value cast(Value input, Type element);
  Value bitcast(Value input, Type element);
  /// Casts to the type in which the elements are summed.
  Value widen(Value input);

  Value full(Type type, double value);
  Value fullLike(Value like, double value) {
    return full(like.getType(), value);
  }
  Value fullLike(Value like, TypedAttr value) {
    return create<FullOp>(like.getType(), value);
  }
  /// The value of `size`, with the shape and element type of `like`.
  Value sizeLike(Value like, const Expr &size);
  Value iotaLike(Value like, int64_t dim);
  /// The numbers from 0 up to `count`, placed as `like` is.
  Value iota(Value like, const Expr &count);

  Value reshape(Value input, ArrayRef<Expr> sizes);
  Value transpose(Value input, ArrayRef<int64_t> permutation);
  Value broadcast(Value input, ArrayRef<int64_t> dims, ArrayRef<Expr> sizes);
  /// The `size` elements of dimension `dim` from `start` on.
  Value slice(Value input, int64_t dim, const Expr &start, const Expr &size);
  /// Adds copies of `background` to the end of `dim`, up to `size`.
  Value pad(Value input, int64_t dim, const Expr &size, TypedAttr background);
  /// Adds `margins[dim]` zeros to both ends of each dimension.
  Value surround(Value input, ArrayRef<Expr> margins);
  /// Reads `input` where `map` takes each index of the result.
  Value view(Value input, ArrayRef<Expr> sizes, AffineMap map);
  Value concat(ValueRange inputs, int64_t dim);
  /// Keeps what computes `input` from being fused with its users.
  Value materialize(Value input) { return map<MaterializeOp>(input); }

  Value reduce(Combiner combiner, Value input, ArrayRef<int64_t> dims);
  /// Undoes a reduction of `dim`, by repeating `reduced` to the shape of
  /// `like`.
  Value spread(Value reduced, int64_t dim, Value like);
  Value matmul(Value lhs, Value rhs, Type element);

  /// These three check no index: one out of range gives any element, or drops
  /// its update. `takeAlong` follows the dimensions other than `dim`, and
  /// `takeRows` gives the slices of the first dimension that `index` lists.
  Value takeAlong(Value source, int64_t dim, Value index);
  Value takeRows(Value source, Value index);
  Value scatter(Value updates, Value destination, Value index,
                ArrayRef<int64_t> follows, bool accumulate = false);
  /// A scatter with the subscripts of `like`.
  Value scatterLike(ScatterOp like, Value updates, Value destination);

private:
  OpBuilder &builder;
  Location loc;
};

/// Erases the ops that have results and no users.
void eraseUnusedOps(Block &block);

} // namespace mlir::partita

#endif // PARTITA_DIALECT_PARTITA_IR_TENSORBUILDER_H
