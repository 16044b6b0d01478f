//===- Sort.cpp - Stable sorting and selection ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A row's keys and their positions are sorted in scratch space: few by ranking
// them against each other, and many by radix. If only the least are wanted, one
// pass first finds a bound on them, and a second drops the keys above it.

#include "Conversion/KernelToVector/Combine.h"
#include "Conversion/KernelToVector/Evaluator.h"
#include "Conversion/KernelToVector/Roots.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

using Predicate = arith::CmpIPredicate;

static constexpr int64_t digitBits = 8, radix = 1 << digitBits;
/// Up to here, comparing all pairs costs less than the radix's tables.
static constexpr int64_t maxRankedKeys = 128;

static Value compare(LoopBuilder &b, Predicate predicate, Value lhs,
                     Value rhs) {
  return arith::CmpIOp::create(b, predicate, lhs, rhs);
}

/// Adds one to `total` where `condition` holds.
static Value countIf(LoopBuilder &b, Value total, Value condition) {
  return b.add(total, arith::ExtUIOp::create(b, total.getType(), condition));
}

namespace {
/// Writes the routine that sorts the first `count` keys, and their positions,
/// in place. From `spare` on, both buffers have room for as many again. Whole
/// vectors may be read and written past the end of either part.
class PairSorter {
public:
  PairSorter(LoopBuilder &b, ValueRange arguments, int64_t width)
      : b(b), keys(arguments[0]), positions(arguments[1]), table(arguments[2]),
        count(b.index(arguments[3])), spare(b.index(arguments[4])),
        keyType(getElementTypeOrSelf(keys)),
        counterType(getElementTypeOrSelf(table)), width(width) {}

  void emit();

private:
  /// These give the offset at which they leave the pairs.
  Index sortByRanks();
  Index sortByDigits();
  void distribute(Index from, Index to, function_ref<Index(Value)> getDigit);
  void move(Index from, Index to);

  LoopBuilder &b;
  /// `table` has a counter for each digit, or a rank for each key.
  Value keys, positions, table;
  Index count, spare;
  Type keyType, counterType;
  int64_t width;
};

class SortLowering {
public:
  SortLowering(KernelBuilder &b, kernel::SortOp op);
  void emit();

private:
  void emitRow(Index row);
  void sortPairs(Index count);
  Value findBound(Index classes);
  Index keepUpTo(Value bound);
  Value toPosition(Index index) {
    return arith::IndexCastOp::create(b, positionType, index);
  }

  KernelBuilder &b;
  kernel::SortOp op;
  int64_t width;
  Type keyType, positionType;
  bool wantsAll;
  Expr capacity;
  /// `wholeRow` is `keys` itself, unless only some of it is wanted.
  Value wholeRow, keys, positions, table;
};
} // namespace

//===----------------------------------------------------------------------===//
// Sorting
//===----------------------------------------------------------------------===//

void PairSorter::move(Index from, Index to) {
  for (Value buffer : {keys, positions})
    b.store(b.load(buffer, from), buffer, to);
}

Index PairSorter::sortByRanks() {
  b.loop(b.upTo(count), width, [&](Index first) {
    Value own = b.load(keys, first, {width, {}});
    Value ranks = b.constant(getLaneType(counterType, width), 0);
    auto countPreceding = [&](Span others, auto precedes) {
      ranks = b.loop(others, 1, ranks, [&](Index j, ValueRange before) {
        Value other = b.spread(b.load(keys, j), width);
        return Values{countIf(b, before[0], precedes(j, other))};
      })[0];
    };
    auto isLess = [&](Index, Value other) {
      return compare(b, Predicate::slt, other, own);
    };
    auto isAtMost = [&](Index, Value other) {
      return compare(b, Predicate::sle, other, own);
    };
    Span within = b.upTo(count).slice(first, width);
    countPreceding(b.upTo(first), isAtMost);
    countPreceding(within, [&](Index j, Value other) {
      return b.select(b.firstLanes(j - first + 1, width).mask, isLess(j, other),
                      isAtMost(j, other));
    });
    countPreceding({within.end, count}, isLess);
    b.store(ranks, table, first, {width, {}});
  });
  b.loop(b.upTo(count), 1, [&](Index j) {
    move(j, spare + b.index(b.toIndex(b.load(table, j))));
  });
  return spare;
}

/// Moves the pairs into the order of one digit.
void PairSorter::distribute(Index from, Index to,
                            function_ref<Index(Value)> getDigit) {
  Span digits = b.upTo(b.index(radix)), source = {from, from + count};
  Value zero = b.constant(counterType, 0);
  auto increment = [&](Index j) {
    Index digit = getDigit(b.load(keys, j));
    Value before = b.load(table, digit);
    b.store(b.add(before, b.constant(counterType, 1)), table, digit);
    return before;
  };
  b.loop(digits, width,
         [&](Index digit) { b.store(zero, table, digit, {width, {}}); });
  b.loop(source, 1, [&](Index j) { increment(j); });
  b.loop(digits, 1, zero, [&](Index digit, ValueRange start) {
    Value end = b.add(start[0], b.load(table, digit));
    b.store(start[0], table, digit);
    return Values{end};
  });
  b.loop(source, 1,
         [&](Index j) { move(j, to + b.index(b.toIndex(increment(j)))); });
}

/// Digits are those of the distance from the least key, so a narrow range, as
/// of experts' numbers or 16-bit floats, takes few passes.
Index PairSorter::sortByDigits() {
  auto reduce = [&](Combiner combiner) {
    auto addKeys = [&](Index j, Lanes lanes, ValueRange before) {
      Value own =
          maskWithIdentity(b, combiner, b.load(keys, j, {width, {}}), lanes);
      return Values{combine(b, combiner, before[0], own)};
    };
    Value start = getIdentity(b, combiner, getLaneType(keyType, width));
    return combineLanes(
        b, combiner,
        b.vectorLoop(b.upTo(count), width, false, start, addKeys)[0]);
  };
  Value least = reduce(Combiner::Min), greatest = reduce(Combiner::Max);

  auto pass = [&](Index bit, ValueRange offset) {
    Value amount = arith::IndexCastOp::create(b, keyType, bit);
    auto shift = [&](Value key) -> Value {
      return arith::ShRUIOp::create(b, arith::SubIOp::create(b, key, least),
                                    amount);
    };
    auto getDigit = [&](Value key) {
      return b.index(b.toIndex(arith::AndIOp::create(
          b, shift(key), b.constant(keyType, radix - 1))));
    };
    Index from = b.index(offset[0]), to = spare - from;
    return b.choose(
        compare(b, Predicate::ne, shift(greatest), b.constant(keyType, 0)),
        [&] {
          distribute(from, to, getDigit);
          return Values{to};
        },
        [&] { return Values{from}; });
  };
  Span bits = b.upTo(b.index(keyType.getIntOrFloatBitWidth()));
  return b.index(b.loop(bits, digitBits, Value(b.index(0)), pass)[0]);
}

void PairSorter::emit() {
  Index offset = b.index(b.choose(
      count.isGreater(maxRankedKeys), [&] { return Values{sortByDigits()}; },
      [&] { return Values{sortByRanks()}; })[0]);
  b.when(offset.isGreater(0), [&] {
    b.loop(b.upTo(count), width, [&](Index j) {
      for (Value buffer : {keys, positions})
        b.store(b.load(buffer, offset + j, {width, {}}), buffer, j,
                {width, {}});
    });
  });
}

//===----------------------------------------------------------------------===//
// Selection
//===----------------------------------------------------------------------===//

SortLowering::SortLowering(KernelBuilder &b, kernel::SortOp op)
    : b(b), op(op), width(b.unit.getLanes()),
      keyType(kernel::getYieldedValue(op.getKey()).getType()),
      positionType(b.getIntegerType(
          b.getUpperBound(op.getLength()) < INT32_MAX - width ? 32 : 64)),
      wantsAll(op.getCount() == op.getLength()),
      capacity(roundUp(op.getLength(), width)) {
  keys = b.allocate(keyType, 2, capacity).buffer;
  positions = b.allocate(positionType, 2, capacity).buffer;
  table = b.allocate(positionType, 1, radix).buffer;
  wholeRow = wantsAll ? keys : b.allocate(keyType, 1, capacity).buffer;
}

void SortLowering::sortPairs(Index count) {
  b.callRoutine(
      llvm::formatv("partita.sort.{0}.{1}", keyType, positionType).str(),
      {keys, positions, table, count, b.size(capacity)},
      [&](LoopBuilder &body, ValueRange arguments) {
        PairSorter(body, arguments, width).emit();
      });
}

/// A key that at least the wanted number of keys do not exceed. Positions fall
/// into `classes` by their remainder, and each class has a least key.
Value SortLowering::findBound(Index classes) {
  Lanes all{width, {}};
  b.loop(b.upTo(classes), width, [&](Index j) {
    b.store(b.load(wholeRow, j, all), keys, j, all);
    b.store(b.constant(positionType, 0), positions, j, all);
  });
  // Leaving out the last keys only loosens the bound.
  Index end = b.size(op.getLength()) / classes;
  b.loop({b.index(1), end}, 1, [&](Index turn) {
    b.loop(b.upTo(classes), width, [&](Index j) {
      b.store(combine(b, Combiner::Min, b.load(keys, j, all),
                      b.load(wholeRow, turn * classes + j, all)),
              keys, j, all);
    });
  });
  sortPairs(classes);
  return b.load(keys, b.size(op.getCount()) - 1);
}

/// Collects the pairs below `bound`, and as many at it as could be wanted.
Index SortLowering::keepUpTo(Value bound) {
  Span all = b.upTo(op.getLength());
  Value wanted = toPosition(b.size(op.getCount()));
  auto visitKey = [&](Index j, ValueRange before) {
    Value kept = before[0], ties = before[1], key = b.load(wholeRow, j);
    b.store(key, keys, b.toIndex(kept));
    b.store(toPosition(j), positions, b.toIndex(kept));
    Value isTie =
        arith::AndIOp::create(b, compare(b, Predicate::eq, key, bound),
                              compare(b, Predicate::slt, ties, wanted));
    Value isKept =
        arith::OrIOp::create(b, compare(b, Predicate::slt, key, bound), isTie);
    return Values{countIf(b, kept, isKept), countIf(b, ties, isTie)};
  };
  auto visitVector = [&](Index first, ValueRange before) {
    Value mayKeep =
        compare(b, Predicate::sle, b.load(wholeRow, first, {width, {}}),
                b.spread(bound, width));
    return b.choose(
        b.isAny(mayKeep),
        [&] { return b.loop(all.slice(first, width), 1, before, visitKey); },
        [&] { return Values(before); });
  };
  Value zero = b.constant(positionType, 0);
  return b.index(b.toIndex(b.loop(all, width, {zero, zero}, visitVector)[0]));
}

void SortLowering::emitRow(Index row) {
  auto along = [&](Region &region, Lanes lanes) {
    return Evaluator(b).along(region.getArgument(1), lanes);
  };
  Index length = b.size(op.getLength());
  b.vectorLoop(b.upTo(length), width, isMultipleOf(op.getLength(), width),
               [&](Index j, Lanes lanes) {
                 b.store(
                     along(op.getKey(), lanes).evaluate(op.getKey(), {row, j}),
                     wholeRow, j, {width, {}});
                 if (wantsAll)
                   b.store(b.add(b.spread(toPosition(j), width),
                                 b.getLaneNumbers(positionType, width)),
                           positions, j, {width, {}});
               });

  if (wantsAll) {
    sortPairs(length);
  } else {
    Index classes = b.size(roundUp(op.getCount() * 2, width));
    sortPairs(keepUpTo(b.choose(
        length.isLess(classes * 3),
        [&] { return Values{getIdentity(b, Combiner::Min, keyType)}; },
        [&] { return Values{findBound(classes)}; })[0]));
  }

  b.vectorLoop(b.upTo(op.getCount()), width, isMultipleOf(op.getCount(), width),
               [&](Index i, Lanes lanes) {
                 Value found = b.convert(b.load(positions, i, {width, {}}),
                                         b.getI64Type());
                 along(op.getEpilogue(), lanes)
                     .evaluate(op.getEpilogue(), {row, i}, found);
               });
}

void SortLowering::emit() {
  Expr cycles = op.getLength() * 2 + op.getCount() * 32;
  Span rows = b.distribute(op.getRows() * min(op.getCount(), 1),
                           KernelBuilder::getGrain(cycles));
  if (op.getCount() != 0)
    b.loop(rows, 1, [&](Index row) { emitRow(row); });
}

void host::lowerSort(KernelBuilder &b, kernel::SortOp op) {
  SortLowering(b, op).emit();
}
