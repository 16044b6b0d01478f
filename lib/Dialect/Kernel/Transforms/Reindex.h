//===- Reindex.h - Scalar code at other indices ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_KERNEL_TRANSFORMS_REINDEX_H
#define PARTITA_LIB_DIALECT_KERNEL_TRANSFORMS_REINDEX_H

#include "Dialect/Kernel/IR/Access.h"
#include "mlir/IR/Builders.h"

namespace mlir::partita::kernel {

/// Builds scalar code within a kernel. In its expressions, variable `i` stands
/// for `indices[i]`, which is the argument of a region.
class Reindexer {
public:
  Reindexer(ImplicitLocOpBuilder &builder, ValueRange indices);

  /// Returns whether `slack` is not negative, or null if that always holds.
  Value compare(const Expr &slack);
  Value load(Value buffer, const Expr &offset);
  void store(Value value, Value buffer, const Expr &offset);

  /// Clones the ops of a scalar region, with `point` for its indices and
  /// `values` for its other arguments. They touch no memory where `mask`, if
  /// there is one, is false. Returns what the region yields.
  Value clone(Region &region, ArrayRef<Expr> point, ValueRange values,
              Value mask = {});

private:
  /// Simplifies `expr`, and numbers the variables that it uses from 0.
  std::pair<Expr, SmallVector<Value>> bind(const Expr &expr) const;
  Value emit(const Expr &expr);

  ImplicitLocOpBuilder &builder;
  /// The indices, and then any that are computed from data.
  SmallVector<Value> variables;
  Bounds bounds;
};

} // namespace mlir::partita::kernel

#endif // PARTITA_LIB_DIALECT_KERNEL_TRANSFORMS_REINDEX_H
