//===- PagedUnits.h - Attention over pages ----------------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A step mixes runs of one token with long ones, so each unit of work chooses
// its code as it runs. Both kinds give a row the same bits, so that a token's
// result ignores its step: they take the same blocks of keys, use `PagedMath`,
// and add each block's terms in order, starting from zero.
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_PAGEDUNITS_H
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_PAGEDUNITS_H

#include "Conversion/KernelCommon/Sweep.h"
#include "Conversion/KernelToVector/KernelBuilder.h"

namespace mlir::partita::host {

/// Some rows of one head, and the keys that any of them sees. Either may be
/// empty. The keys start at a multiple of a register's lanes of f32.
struct PagedUnit {
  static constexpr int64_t maxRows = 128;
  /// Whole tiles of the microkernel, and whole vectors of pairs.
  static constexpr int64_t keysPerBlock = 96;

  /// Blocks end at multiples of their size, wherever the keys start.
  void forEachBlock(LoopBuilder &b, function_ref<void(Span)> body) const;

  SmallVector<Index> head;
  Span rows, keys;
};

/// For each row of a unit, as i32: the first key that it sees, and how many.
struct SeenKeys {
  Value firsts, counts;
};

/// The keys or the values of one head.
struct PagedRows {
  /// Part of a row, in the type of the queries.
  Value read(Index key, Index column, Lanes lanes) const;
  /// The same in the type of the sums, with no rounding on the way.
  Value readWide(Index key, Index column, Lanes lanes) const;
  /// Fetches `count` columns of the burst that has `key`, or else of the last
  /// one before `end`.
  void prefetch(Index key, Index end, Index column, int64_t count) const;

  /// The keys of a burst are aligned, so that one look at the table of pages
  /// usually serves them all.
  static constexpr int64_t burstKeys = 4;
  static Value startsBurst(Index key) { return (key % burstKeys).isLess(1); }

  KernelBuilder &b;
  Region &region;
  ArrayRef<Index> head;
};

/// The factors of both products are in the type of the sums, or are pairs of
/// bf16 in the bits of that. A step of a sum is one such element.
struct PagedMath {
  PagedMath(KernelBuilder &b, const lowering::Sweep &sweep);

  int64_t getPacking() const { return isPaired ? 2 : 1; }
  /// A vector with `count` steps of one key, from `first` on.
  Value readKey(const PagedRows &keys, Index key, Index first,
                int64_t count) const;
  /// A vector with `count` columns of one step, which has `key` and, in a pair,
  /// `partner`. What follows an odd last key may be NaN, so that is its own.
  Value readValue(const PagedRows &values, Index key, Index partner,
                  Index column, int64_t count) const;
  Value multiplyAdd(Value lhs, Value rhs, Value sum) const;
  /// Adds a step of weights, as the product with the values has them.
  Value addWeights(Value weights, Value total) const;
  /// For a scalar or a vector that is not positive.
  Value exp(Value value) const;
  /// Gives i32 with bf16 in the low `half`, 0, or the high one, 1.
  Value roundWeights(Value weights, unsigned half) const;

  KernelBuilder &b;
  Type type;
  int64_t lanes;
  bool isPaired;
};

/// Puts minus infinity in `scores`, but where `places` are below `counts` and
/// not negative.
Value hideScores(LoopBuilder &b, Value scores, Value places, Value counts);

/// For no more rows than a register has lanes. The keys of `next`, which may
/// have none, are fetched towards the end.
void attendWithFewRows(KernelBuilder &b, const lowering::Sweep &sweep,
                       const PagedUnit &unit, SeenKeys seen,
                       const PagedUnit &next);

void attendWithManyRows(KernelBuilder &b, const lowering::Sweep &sweep,
                        const PagedUnit &unit, SeenKeys seen);

} // namespace mlir::partita::host

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_PAGEDUNITS_H
