//===- Product.h - The product of two blocks ------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_PRODUCT_H
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_PRODUCT_H

#include "Conversion/KernelToVector/Operand.h"

namespace mlir::partita::host {

/// Multiplies a matrix in memory by a block of an operand.
struct Product {
  /// For many rows: packs each panel, and passes it to the microkernel. The
  /// result has room for whole tiles. `depth` has at most `depthCapacity`
  /// steps. The panel at `nextRow` and `nextColumn` is prefetched at the end.
  void emitBlocked(int64_t depthCapacity, Index nextRow,
                   Index nextColumn) const;

  /// For at most `rowCapacity` rows: evaluates each element of the operand
  /// once, in registers, in the order that suits its memory. The result has
  /// room for that many rows of whole panels.
  void emitFewRows(int64_t rowCapacity) const;

  /// Decodes some columns of codes into a panel. `depth` is whole runs.
  void packQuantized(const kernel::QuantizedOperand &quantized, Span own,
                     int64_t depthCapacity, const Matrix &panel) const;

  KernelBuilder &b;
  Matrix lhs;
  Index rows;
  const Operand &rhs;
  /// The rows and the columns of the operand's block.
  Span depth, columns;
  Matrix result;
  /// An i1 that says whether to add to the result.
  Value accumulate;
  /// The `rhs_panel` of a matmul, or 0.
  int64_t storedPanelWidth = 0;
  /// For many rows: if set, the table that stands for the stride of `lhs`.
  Value rowStarts = nullptr;
};

/// Clears a block of `target`, in whole vectors of `width`.
void fillWithZeros(LoopBuilder &b, const Matrix &target, Index rows,
                   Index columns, int64_t width);

} // namespace mlir::partita::host

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_PRODUCT_H
