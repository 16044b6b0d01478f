//===- Strips.h - A quantised operand, a vector of columns at a time ------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_STRIPS_H
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_STRIPS_H

#include "Conversion/KernelToVector/Codebook.h"
#include "Conversion/KernelToVector/Operand.h"

namespace mlir::partita::host {

/// As many columns of a quantised operand as a register has lanes. Lanes past
/// the last column hold junk.
struct Strip {
  Index column;
  /// A row for each word of codes, and of high bits.
  Matrix low, high;
  /// For each term that has been transposed, a row for each run.
  SmallVector<Matrix> terms;
};

/// Reads strips. What is interleaved is read where it lies, and what is
/// row-major is first transposed into scratch space.
class Strips {
public:
  Strips(KernelBuilder &b, const Operand &operand,
         const kernel::QuantizedOperand &quantized);

  /// Readies the terms for `depth`, which is at most `capacity`. Terms are
  /// evaluated `width` runs at a time if they must be transposed.
  Strip open(Index column, Span depth, const Expr &capacity, int64_t width);
  /// Readies the codes likewise.
  void fetch(Strip &strip, Span depth, int64_t capacity);

  /// The words from the code `k` on, which is a multiple of their codes.
  SmallVector<Word> loadWords(const Strip &strip, Index k, int64_t count);
  /// A vector for each term of the run that holds `k`.
  Values loadTerms(const Strip &strip, Index k);

  /// Where in its buffer the first code of a column lies, in codes.
  Index locate(Index column);
  /// Prefetches the terms of `count` columns from `column` on. A call for each
  /// run covers them.
  void prefetchTerms(Index column, int64_t count, Index k);

private:
  Evaluator at(Index run, Index column, Value laneIndex = {}, Lanes lanes = {});
  Value evaluate(Evaluator evaluator, Value term);
  Matrix transposeTerm(Value term, Index column, Span runs,
                       const Expr &capacity, int64_t width);

  KernelBuilder &b;
  Operand operand;
  kernel::QuantizedOperand quantized;
  int64_t lanes;
  Expr columns, runs;
  Index batch;
  /// A copy of the product whose depth counts runs, and its values.
  OwningOpRef<kernel::MatmulOp> byRuns;
  Region *region;
  Value runIndex, columnIndex;
  Values terms;
};

} // namespace mlir::partita::host

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_STRIPS_H
