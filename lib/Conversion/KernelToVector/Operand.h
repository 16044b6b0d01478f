//===- Operand.h - A scalar region seen as a matrix -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_OPERAND_H
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_OPERAND_H

#include "Conversion/KernelToVector/Evaluator.h"
#include "Conversion/KernelToVector/Routines.h"
#include "Dialect/Kernel/IR/QuantizedOperand.h"

namespace mlir::partita::host {

/// A region whose last two indices are the rows and columns of a matrix: an
/// operand of a product, or its epilogue.
///
/// Spans and runs of lanes must start at multiples of the vector's width.
class Operand {
public:
  enum class Axis { Rows, Columns };

  /// `batch` is the indices ahead of the last two, of which the first counts
  /// rows unless `isTransposed`.
  Operand(KernelBuilder &b, Region &region, ArrayRef<Index> batch,
          bool isTransposed = false);

  /// For an operand of bf16: the same, with each two neighbours along `axis` as
  /// one element, in the bits of an f32. Such an operand can only be packed.
  Operand getPaired(Axis axis) const;
  Operand getUnpaired() const;
  bool isPaired() const { return pairedPosition.has_value(); }

  /// The type in which the operand's elements are multiplied.
  Type getElementType() const;
  Expr getExtent(Axis axis) const;
  /// The axis along which the region is cheaper to evaluate.
  Axis getFastAxis() const;
  bool isScattered(Axis axis, int64_t width) const;

  /// Returns elements in that type, or runs an epilogue on `value`.
  Value evaluate(Index row, Index column, Axis axis, Lanes lanes,
                 Value value = {}) const;
  /// Runs an epilogue on each element of a block, which starts `values`.
  void consume(Span rows, Span columns, const Matrix &values) const;

  /// Returns a scalar evaluator, with the indices of one element bound.
  Evaluator at(Index row, Index column) const;
  /// Recognises an operand whose columns are runs of codes.
  std::optional<kernel::QuantizedOperand> matchQuantized() const;

  /// Whether the operand is a matrix in memory, of the element type.
  bool isInPlace() const;
  /// If the operand is a matrix in memory whose columns are contiguous, as the
  /// weight of `nn.Linear` is: the distance between them.
  std::optional<Expr> getColumnStride() const;
  /// Whether the operand is in memory, in rows that may start anywhere and that
  /// break at the same columns, as the windows of an image do. Gives the length
  /// of the unbroken runs.
  std::optional<int64_t> getRunLength() const;
  /// For such an operand, lists how far each row starts from the first.
  Value tabulateRows(Span rows, int64_t rowCapacity) const;
  /// A block of the operand: where it is, or else packed in scratch space.
  /// The capacities bound the spans.
  Matrix materialize(Span rows, Span columns, const Expr &rowCapacity,
                     const Expr &columnCapacity) const;
  /// Evaluates a block into `target`, whose rows have room for whole vectors,
  /// and which has room for `rowCapacity` rows rounded up to four.
  void pack(Span rows, Span columns, const Expr &rowCapacity,
            const Matrix &target) const;

  /// The memory that the panel from an element on reads, if that is known.
  std::optional<Prefetch> getPrefetch(Index row, Index column) const;
  /// Where an element lies, in an operand that is a plain load.
  std::pair<Value, Index> getAddress(Index row, Index column) const;

private:
  Operand getTransposed() const;
  unsigned getPosition(Axis axis) const;
  SmallVector<Index> getIndices(Index row, Index column) const;
  Value evaluatePairs(Index row, Index column, Axis axis, Lanes lanes) const;
  std::optional<Expr> getStride(kernel::LoadOp load, Axis axis) const;
  void packAlongColumns(Span rows, Span columns, const Matrix &target) const;

  KernelBuilder &b;
  Region &region;
  SmallVector<Index> batch;
  bool isTransposed;
  std::optional<unsigned> pairedPosition;
};

/// A stride for rows of `columns` elements. It is an odd number of cache lines,
/// or twice that, so that a column spreads over the cache's sets.
Expr getPaddedStride(const Expr &columns);

} // namespace mlir::partita::host

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_OPERAND_H
