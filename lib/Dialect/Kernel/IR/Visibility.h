//===- Visibility.h - What a mask is sure to hide -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_KERNEL_IR_VISIBILITY_H
#define PARTITA_LIB_DIALECT_KERNEL_IR_VISIBILITY_H

#include "Dialect/Kernel/IR/Kernel.h"

namespace mlir::partita::kernel {

/// Which elements of an attention's scores, or of a chain's weights, count. It
/// is read from their region, so no promise can disagree with what that does.
struct Visibility {
  explicit Visibility(Region &scores);

  /// Puts values in for the three variables of a limit.
  static Expr at(const Expr &limit, const Expr &batch, const Expr &head,
                 const Expr &index);

  /// Whether the columns that a row sees move with it, as under a causal mask.
  bool isDiagonal() const { return firstRow || endRow; }

  /// A row sees nothing outside these columns, and a column is seen by no other
  /// rows. The variables are the batch, the head, and that row or column. A
  /// limit never falls as the last grows, and may lie beyond the extents.
  std::optional<Expr> firstColumn, endColumn, firstRow, endRow;

  /// What else hides an element whatever its product is: booleans when they are
  /// false, and floats when they are minus infinity. A kernel has to look.
  SmallVector<Value> masks;
  /// The ops of the region that compute those, in order.
  SmallVector<Operation *> maskOps;
};

} // namespace mlir::partita::kernel

#endif // PARTITA_LIB_DIALECT_KERNEL_IR_VISIBILITY_H
