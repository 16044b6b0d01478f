//===- Visibility.h - Skips the blocks that a mask hides --------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_CONVERSION_KERNELTOTILE_VISIBILITY_H
#define PARTITA_CONVERSION_KERNELTOTILE_VISIBILITY_H

#include "Conversion/KernelToTile/BlockBuilder.h"
#include "Dialect/Kernel/IR/Visibility.h"

namespace mlir::partita::tile {

/// Some of a block's steps through the columns of attention's scores.
struct Steps {
  Expr first;
  /// The most that there are, if not all up to the last column.
  std::optional<Expr> limit;
};

/// Leaves out the steps at both ends in which everything is hidden. `scores` is
/// an attention's score or a chain's weight, and each step takes a tile of
/// `shape` from the rows that start at `origin`.
Steps findVisibleSteps(BlockBuilder &b, Region &scores,
                       const kernel::Visibility &visibility,
                       ArrayRef<Expr> origin, Coord shape);

} // namespace mlir::partita::tile

#endif // PARTITA_CONVERSION_KERNELTOTILE_VISIBILITY_H
