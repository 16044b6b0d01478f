//===- StateScan.cpp - Linear recurrences over runs -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A task keeps some lines of one run's state in scratch space from the first
// token to the last. Vectors lie along the depth. The lines go in groups, whose
// products with a key or a query are summed into the lanes of one vector.

#include "Conversion/KernelToVector/Combine.h"
#include "Conversion/KernelToVector/Evaluator.h"
#include "Conversion/KernelToVector/Roots.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

/// The elements of state that leave room for the operands in any L1 cache.
constexpr int64_t maxHeldElements = 4096;

namespace {
/// Where a line, or the first of a group, lies in the state and in `held`.
struct Line {
  Index head, column, row;
};

/// The operands that lie along the depth.
enum Operand : uint8_t { kQuery, kKey, kDecay, kOperandCount };

class StateScanLowering {
public:
  StateScanLowering(KernelBuilder &b, kernel::StateScanOp op);
  void lower();

private:
  void lowerRun(Index run, const Line &first);
  void takeToken(Index token, const Line &group);
  Value getUpdates(Index token, const Line &group);
  Value sumLines(function_ref<Values(Index, Lanes, ValueRange)> addTerms);
  Value evaluate(Operand operand, Index token, Index head, Index depth,
                 Lanes lanes);
  void stageOperands(Index token, Index head);
  Values getForLines(Operand operand, Index token, const Line &group,
                     Index depth, Lanes lanes);
  Value evaluateForGroup(Region &region, Index token, const Line &group,
                         Value argument = {});
  void forEachVector(const Line &first,
                     function_ref<void(const Line &, Index, Lanes)> body);

  Line advance(const Line &line, Index count) const {
    return linesAreHeads
               ? Line{line.head + count, line.column, line.row + count}
               : Line{line.head, line.column + count, line.row + count};
  }
  Value loadHeld(Index row, Index depth) {
    return b.load(held.buffer, held.getOffset(row, depth), {width, {}});
  }
  void storeHeld(Value value, Index row, Index depth) {
    b.store(value, held.buffer, held.getOffset(row, depth), {width, {}});
  }
  Value multiply(Value lhs, Value rhs) {
    return arith::MulFOp::create(b, lhs, rhs);
  }

  KernelBuilder &b;
  kernel::StateScanOp op;
  /// Whether a task's lines are those of several heads, which have one each.
  bool linesAreHeads;
  int64_t width, groupLines, taskLines;
  /// The lanes beyond the depth are zeros.
  Matrix held;
  /// A row for each `Operand` of a token, if the lines share them.
  Matrix staged;
  Matrix updates;
};
} // namespace

StateScanLowering::StateScanLowering(KernelBuilder &b, kernel::StateScanOp op)
    : b(b), op(op), linesAreHeads(op.getWidth() == 1),
      width(b.unit.getLanes()) {
  int64_t lines = linesAreHeads ? op.getHeads() : op.getWidth();
  int64_t rowLength = llvm::alignTo(op.getDepth(), width);
  taskLines = groupLines = std::gcd(lines, width);
  while (lines % (2 * taskLines) == 0 &&
         2 * taskLines * rowLength <= maxHeldElements)
    taskLines *= 2;
  held = b.allocate(b.getF32Type(), taskLines, rowLength);
  if (!linesAreHeads)
    staged = b.allocate(b.getF32Type(), int64_t{kOperandCount}, rowLength);
  updates = b.allocate(b.getF32Type(), 1, groupLines);
}

/// Adds each even lane to the next, in `first` followed by `second`.
static Value addNeighbours(LoopBuilder &b, Value first, Value second,
                           int64_t resultWidth) {
  auto pick = [&](int64_t parity) -> Value {
    return vector::ShuffleOp::create(
        b, first, second,
        llvm::map_to_vector(llvm::seq(resultWidth),
                            [&](int64_t lane) { return (2 * lane) + parity; }));
  };
  Value even = pick(0);
  return b.add(even, pick(1));
}

/// Gives a vector with the sum of each of `vectors`, in far fewer shuffles than
/// summing them one by one would take.
static Value sumEach(LoopBuilder &b, Values vectors, int64_t width) {
  auto count = static_cast<int64_t>(vectors.size());
  if (count == 1)
    return combineLanes(b, Combiner::Sum, vectors[0]);
  for (int64_t left = count / 2; left > 0; left /= 2)
    for (int64_t at = 0; at < left; ++at)
      vectors[at] =
          addNeighbours(b, vectors[2 * at], vectors[(2 * at) + 1], width);
  Value sums = vectors[0];
  for (int64_t lanes = width / 2; lanes >= count; lanes /= 2)
    sums = addNeighbours(b, sums, sums, lanes);
  return sums;
}

/// Sums, for each line of a group, what `addTerms` adds along the depth.
Value StateScanLowering::sumLines(
    function_ref<Values(Index, Lanes, ValueRange)> addTerms) {
  Values zeros(groupLines, b.constant(getLaneType(b.getF32Type(), width), 0));
  return sumEach(b,
                 b.vectorLoop(b.upTo(op.getDepth()), width,
                              op.getDepth() % width == 0, zeros, addTerms),
                 width);
}

Value StateScanLowering::evaluate(Operand operand, Index token, Index head,
                                  Index depth, Lanes lanes) {
  Region &region =
      *std::array{&op.getQuery(), &op.getKey(), &op.getDecay()}[operand];
  Value vector = Evaluator(b)
                     .along(region.getArgument(2), lanes)
                     .evaluate(region, {token, head, depth});
  return maskWithIdentity(b, Combiner::Sum, vector, lanes);
}

void StateScanLowering::stageOperands(Index token, Index head) {
  b.vectorLoop(b.upTo(op.getDepth()), width, op.getDepth() % width == 0,
               [&](Index depth, Lanes lanes) {
                 for (Operand operand : {kQuery, kKey, kDecay})
                   b.store(evaluate(operand, token, head, depth, lanes),
                           staged.buffer,
                           staged.getOffset(b.index(int64_t{operand}), depth),
                           {width, {}});
               });
}

/// A vector of the operand for each line of a group.
Values StateScanLowering::getForLines(Operand operand, Index token,
                                      const Line &group, Index depth,
                                      Lanes lanes) {
  if (linesAreHeads)
    return llvm::map_to_vector(llvm::seq(groupLines), [&](int64_t line) {
      return evaluate(operand, token, group.head + line, depth, lanes);
    });
  return Values(groupLines,
                b.load(staged.buffer,
                       staged.getOffset(b.index(int64_t{operand}), depth),
                       {width, {}}));
}

/// Evaluates the value, the rate or the epilogue, with a lane for each line.
Value StateScanLowering::evaluateForGroup(Region &region, Index token,
                                          const Line &group, Value argument) {
  SmallVector<Index> indices = {token, group.head, group.column};
  indices.truncate(kernel::getIndexExtents(region).size());
  unsigned axis = linesAreHeads ? 1 : 2;
  if (axis == indices.size())
    return b.spread(Evaluator(b).evaluate(region, indices), groupLines);
  return Evaluator(b)
      .along(region.getArgument(axis), {groupLines, {}})
      .evaluate(region, indices, argument);
}

/// How much of the key each line of a group gains.
Value StateScanLowering::getUpdates(Index token, const Line &group) {
  Value values = evaluateForGroup(op.getValue(), token, group);
  if (!op.hasRate())
    return values;
  Value known = sumLines([&](Index depth, Lanes lanes, Values sums) {
    Values keys = getForLines(kKey, token, group, depth, lanes);
    Values decays = getForLines(kDecay, token, group, depth, lanes);
    for (auto [line, sum, key, decay] : llvm::enumerate(sums, keys, decays)) {
      Value state = loadHeld(group.row + static_cast<int64_t>(line), depth);
      sum = b.multiplyAdd(state, multiply(key, decay), sum);
    }
    return sums;
  });
  Value rates = evaluateForGroup(op.getRate(), token, group);
  return multiply(rates, arith::SubFOp::create(b, values, known));
}

void StateScanLowering::takeToken(Index token, const Line &group) {
  // A number is cheaper to spread from memory than from a lane.
  b.store(getUpdates(token, group), updates.buffer, updates.offset,
          {groupLines, {}});
  Value outputs = sumLines([&](Index depth, Lanes lanes, Values sums) {
    Values queries = getForLines(kQuery, token, group, depth, lanes);
    Values keys = getForLines(kKey, token, group, depth, lanes);
    Values decays = getForLines(kDecay, token, group, depth, lanes);
    for (int64_t line = 0; line < groupLines; ++line) {
      Value update = b.load(updates.buffer, updates.offset + line);
      Value decayed = multiply(loadHeld(group.row + line, depth), decays[line]);
      Value state = b.multiplyAdd(keys[line], b.spread(update, width), decayed);
      storeHeld(state, group.row + line, depth);
      sums[line] = b.multiplyAdd(state, queries[line], sums[line]);
    }
    return sums;
  });
  evaluateForGroup(op.getEpilogue(), token, group, outputs);
}

void StateScanLowering::forEachVector(
    const Line &first, function_ref<void(const Line &, Index, Lanes)> body) {
  b.loop(b.upTo(taskLines), 1, [&](Index count) {
    Line line = advance(first, count);
    b.vectorLoop(b.upTo(op.getDepth()), width, op.getDepth() % width == 0,
                 [&](Index depth, Lanes lanes) { body(line, depth, lanes); });
  });
}

void StateScanLowering::lowerRun(Index run, const Line &first) {
  auto getToken = [&](Region &region) {
    return b.index(b.toIndex(Evaluator(b).evaluate(region, run)));
  };
  auto forEachGroup = [&](function_ref<void(const Line &)> body) {
    b.loop(b.upTo(taskLines), groupLines,
           [&](Index count) { body(advance(first, count)); });
  };
  auto evaluateState = [&](Region &region, const Line &line, Index depth,
                           Lanes lanes, Value argument) {
    return Evaluator(b)
        .along(region.getArgument(3), lanes)
        .evaluate(region, {run, line.head, line.column, depth}, argument);
  };

  forEachVector(first, [&](const Line &line, Index depth, Lanes lanes) {
    Value state = evaluateState(op.getInitial(), line, depth, lanes, {});
    storeHeld(maskWithIdentity(b, Combiner::Sum, state, lanes), line.row,
              depth);
  });
  Index end = getToken(op.getEnd());
  b.loop({getToken(op.getStart()), end}, 1, [&](Index token) {
    if (!linesAreHeads)
      stageOperands(token, first.head);
    forEachGroup([&](const Line &group) { takeToken(token, group); });
  });
  forEachVector(first, [&](const Line &line, Index depth, Lanes lanes) {
    evaluateState(op.getFinal(), line, depth, lanes, loadHeld(line.row, depth));
  });

  Value zeros = b.constant(getLaneType(b.getF32Type(), groupLines), 0);
  b.loop({end, getToken(op.getLimit())}, 1, [&](Index token) {
    forEachGroup([&](const Line &group) {
      evaluateForGroup(op.getEpilogue(), token, group, zeros);
    });
  });
}

void StateScanLowering::lower() {
  int64_t heads = linesAreHeads ? taskLines : 1, columns = taskLines / heads;
  // Runs differ in length, so each thread's share of the heads has all of them.
  SmallVector<Expr> units = {op.getHeads() / heads, op.getRuns(),
                             op.getWidth() / columns};
  Expr cycles = ceilDiv(op.getTokens(), max(op.getRuns(), 1)) *
                llvm::divideCeilSigned(4 * taskLines * op.getDepth(), width);
  Span own = b.distribute(product(units), KernelBuilder::getGrain(cycles));
  b.loop(own, 1, [&](Index unit) {
    SmallVector<Index> at = b.delinearize(unit, units);
    lowerRun(at[1], {at[0] * heads, at[2] * columns, b.index(0)});
  });
}

void host::lowerStateScan(KernelBuilder &b, kernel::StateScanOp op) {
  StateScanLowering(b, op).lower();
}
