//===- Importer.h - What upstream's values have become --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_UPSTREAMTOPARTITA_IMPORTER_H
#define PARTITA_LIB_CONVERSION_UPSTREAMTOPARTITA_IMPORTER_H

//
// A tensor becomes a tensor with symbolic sizes. A scalar becomes an expression
// if sizes alone determine it, and otherwise a tensor: of rank 0, or, in the
// body of a loop nest, with an element for every iteration. Upstream's dialect
// conversion cannot serve, since a value's new type depends on how it was
// computed.

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Support/Bounds.h"

namespace mlir::partita::upstream {

class Importer {
public:
  /// `constantCount` numbers the constants of all functions.
  Importer(func::FuncOp func, unsigned &constantCount)
      : builder(func), func(func), current(func), constantCount(constantCount) {
  }

  LogicalResult run();

  /// Imports `op`, whose operands have been imported.
  LogicalResult import(Operation *op);
  /// Imports the ops of `body` that `value` needs. It is an error if it needs
  /// an argument that is not bound.
  LogicalResult evaluate(Value value, Block &body);
  /// What `value` is in each iteration of `body`, under the body's assertions.
  FailureOr<Value> evaluateEverywhere(Value value, Block &body,
                                      ArrayRef<Expr> extents);

  void bind(Value original, Value tensor) { tensors[original] = tensor; }
  void bind(Value original, const Expr &size) {
    sizes[original] = bounds.simplify(size);
  }
  /// Drops what the values of `body` are bound to.
  void forget(Block &body);

  Value getTensor(Value original);
  /// The same, with a tensor of rank 0 repeated to `shape`.
  Value getTensor(Value original, ArrayRef<Expr> shape);
  std::optional<Expr> getSize(OpFoldResult original) const;
  /// Reports an error if one of them depends on data.
  FailureOr<SmallVector<Expr>> requireSizes(ArrayRef<OpFoldResult> originals);
  RankedTensorType getType(Type original, ArrayRef<Expr> shape);

  void require(const Expr &slack, const Twine &message);
  /// `tensor` with `shape`, which each call checks to be equal to its own.
  Value conform(Value tensor, ArrayRef<Expr> shape);
  Value iota(ArrayRef<Expr> shape, int64_t dim);
  StringAttr takeConstantName();

  const Bounds &getBounds() const { return bounds; }
  Location getLoc() const { return current->getLoc(); }
  TensorBuilder build() { return {builder, getLoc()}; }
  template <typename OpTy, typename... Args>
  OpTy create(Args &&...args) {
    return OpTy::create(builder, getLoc(), std::forward<Args>(args)...);
  }
  InFlightDiagnostic refuse() {
    return current->emitOpError("cannot be compiled: ");
  }

  OpBuilder builder;

private:
  void importArguments();
  LogicalResult importConditional(Operation *op);
  void importOwn(Operation *op);
  /// Makes `tensor` depend on the assertions of `block` that are about data.
  Value applyAssertions(Value tensor, Block &block);

  func::FuncOp func;
  Operation *current;
  unsigned &constantCount;
  Bounds bounds;
  DenseMap<Value, Value> tensors;
  DenseMap<Value, Expr> sizes;
};

/// Binds the result of `op` to an expression, if it is arithmetic on sizes.
bool tryImportSize(Importer &importer, Operation *op);
LogicalResult importElementwise(Importer &importer, Operation *op);
LogicalResult importTensorOp(Importer &importer, Operation *op);
LogicalResult importLinalgOp(Importer &importer, Operation *op);

} // namespace mlir::partita::upstream

#endif // PARTITA_LIB_CONVERSION_UPSTREAMTOPARTITA_IMPORTER_H
