//===- IndexSpace.h - Follows indices through views -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_INDEXSPACE_H
#define PARTITA_DIALECT_PARTITA_IR_INDEXSPACE_H

#include "partita/Dialect/Partita/IR/Partita.h"
#include "partita/Support/Bounds.h"

namespace mlir::partita {

/// The variables of one kernel.
class IndexSpace {
public:
  explicit IndexSpace(Bounds symbols) : bounds(std::move(symbols)) {}

  const Bounds &getBounds() const { return bounds; }

  /// Adds a variable for each extent. One that can only be 0 is given as 0.
  Index addLoops(ArrayRef<Expr> extents);
  /// Adds a variable that may have any value.
  Expr addData() { return Expr::variable(count++); }

  Expr linearize(ArrayRef<Expr> index, ArrayRef<Expr> sizes) const;
  Index delinearize(const Expr &offset, ArrayRef<Expr> sizes) const;
  /// The index of the same element in another shape.
  Index reshape(ArrayRef<Expr> index, ArrayRef<Expr> from,
                ArrayRef<Expr> to) const;

  /// An access at an index that no other op shares, for an op that picks its
  /// elements in its own way.
  Access accessAnywhere(Value tensor, bool isRepeated) {
    return Access::at(addLoops(getSizes(tensor)), isRepeated);
  }

  /// Adds `condition >= 0` to the access, unless it always holds.
  void require(OperandIndex &access, const Expr &condition) const;

private:
  Bounds bounds;
  unsigned count = 0;
};

} // namespace mlir::partita

#endif // PARTITA_DIALECT_PARTITA_IR_INDEXSPACE_H
