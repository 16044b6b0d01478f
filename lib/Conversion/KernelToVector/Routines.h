//===- Routines.h - Code that kernels share -------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_ROUTINES_H
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_ROUTINES_H

#include "Conversion/KernelToVector/KernelBuilder.h"

namespace mlir::partita::host {

/// Memory to prefetch during a product: as many streams as a panel has columns,
/// each of which moves on by `step` elements for each step of the sum.
struct Prefetch {
  Value buffer;
  Index offset, streamStride, step;
};

/// The sizes of a product of `rows` x `depth` and `depth` x `columns`.
struct ProductShape {
  Index rows, columns, depth;
  /// Whether each element of the factors holds two steps of the sum, in bf16.
  bool isPaired = false;
};

/// Reads a routine's arguments in order.
class ArgumentReader {
public:
  ArgumentReader(LoopBuilder &b, ValueRange arguments)
      : b(b), next(arguments.begin()), end(arguments.end()) {}
  /// Null past the last.
  Value value() { return next == end ? Value() : *next++; }
  Index index() { return b.index(value()); }
  Matrix matrix() { return {value(), index(), index()}; }

private:
  LoopBuilder &b;
  ValueRange::iterator next, end;
};

/// Sets `result` to the product of `lhs` and one panel, or adds the product if
/// `accumulate`, an i1, is set. The panel's stride is the panel width, and the
/// result has room for whole tiles. `rowStarts`, if set, is a buffer of i64
/// with the distance of each row of `lhs` from the first.
void multiplyByPanel(KernelBuilder &b, const Matrix &lhs, Value rowStarts,
                     const Matrix &panel, const Matrix &result,
                     const ProductShape &shape, Value accumulate,
                     const Prefetch &prefetch);

/// Adds to each lane of `sum` the dot product of two pairs of bf16. A factor is
/// a vector of those, or of f32 that hold their bits.
Value addPairProducts(LoopBuilder &b, Value lhs, Value rhs, Value sum);

/// Copies `rows` x `columns` elements, transposed. There is at most one row for
/// each lane of a register. `target` has room for a whole register in each row,
/// and for a multiple of four rows.
void transpose(KernelBuilder &b, const Matrix &source, Index rows,
               Index columns, const Matrix &target);

Value concatenate(LoopBuilder &b, ArrayRef<Value> vectors);

/// Transposes each square of lanes that the vectors hold side by side, by
/// rounds of interleaving.
Values transposeSquares(LoopBuilder &b, Values vectors);

} // namespace mlir::partita::host

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_ROUTINES_H
