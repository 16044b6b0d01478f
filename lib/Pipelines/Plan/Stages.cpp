//===- Stages.cpp - Cuts a chain of units into stages ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pipelines/Plan/Stages.h"

using namespace mlir;
using namespace mlir::partita;

constexpr double kNever = HUGE_VAL;
/// How much slower than the best a plan may be, in order to move less data.
constexpr double kSlack = 1.05;

namespace {
/// The index of the first unit of each stage, then the number of units.
using Cuts = SmallVector<size_t>;

class Cutter {
public:
  Cutter(ArrayRef<Unit> units, ArrayRef<int64_t> rooms, Strategy strategy)
      : units(units), rooms(rooms), strategy(strategy) {
    for (const Unit &unit : units) {
      workBefore.push_back(workBefore.back() + unit.work + 1);
      bytesBefore.push_back(bytesBefore.back() + unit.weightBytes +
                            unit.globalBytes);
    }
  }

  Cuts run() const;

private:
  using StageCost =
      function_ref<double(size_t stage, size_t begin, size_t end)>;
  std::pair<double, Cuts> minimize(StageCost getCost, bool sums) const;
  double getOverflow(size_t stage, size_t begin, size_t end) const {
    return static_cast<double>(std::max<int64_t>(
        bytesBefore[end] - bytesBefore[begin] - rooms[stage], 0));
  }
  std::optional<Cuts> fillInOrder() const;

  ArrayRef<Unit> units;
  ArrayRef<int64_t> rooms;
  Strategy strategy;
  SmallVector<double> workBefore = {0};
  SmallVector<int64_t> bytesBefore = {0};
};
} // namespace

/// The cuts whose stages have the least greatest cost, or with `sums` the least
/// total.
std::pair<double, Cuts> Cutter::minimize(StageCost getCost, bool sums) const {
  size_t count = units.size();
  SmallVector<double> best(count + 1, kNever);
  best[0] = 0;
  SmallVector<SmallVector<size_t>> begins(rooms.size(),
                                          SmallVector<size_t>(count + 1));
  for (size_t stage = 0; stage < rooms.size(); ++stage) {
    for (size_t end = count + 1; end-- > 0;) {
      double least = kNever;
      for (size_t begin = end + 1; begin-- > 0;) {
        double own = getCost(stage, begin, end);
        double cost = sums ? best[begin] + own : std::max(best[begin], own);
        if (cost < least) {
          least = cost;
          begins[stage][end] = begin;
        }
      }
      best[end] = least;
    }
  }
  Cuts cuts(rooms.size() + 1, count);
  for (size_t stage = rooms.size(); stage-- > 0;)
    cuts[stage] = begins[stage][cuts[stage + 1]];
  return {best[count], cuts};
}

std::optional<Cuts> Cutter::fillInOrder() const {
  // Whole blocks are tried first, since less data crosses between them.
  for (bool keepsBlocks : {true, false}) {
    Cuts cuts = {0};
    for (size_t stage = 0; stage < rooms.size(); ++stage) {
      size_t end = units.size();
      while (end > cuts.back() &&
             (getOverflow(stage, cuts.back(), end) > 0 ||
              (keepsBlocks && end < units.size() && !units[end].startsBlock)))
        --end;
      cuts.push_back(end);
    }
    if (cuts.back() == units.size())
      return cuts;
  }
  return std::nullopt;
}

Cuts Cutter::run() const {
  std::optional<Cuts> filled = fillInOrder();
  if (filled && strategy == Strategy::Sequential)
    return *filled;

  // If all fits, nothing may be offloaded. If not, every stage is to be full,
  // and streaming a byte takes as long as this many operations.
  constexpr double streaming = 4096;
  double allWork = workBefore.back();
  auto getTime = [&](size_t stage, size_t begin, size_t end) {
    double overflow = getOverflow(stage, begin, end);
    if (filled && overflow > 0)
      return kNever;
    double work = workBefore[end] - workBefore[begin];
    if (!filled)
      return overflow * streaming + work;
    bool isSpared =
        strategy == Strategy::BalancedLow0 && stage == 0 && end > begin;
    return isSpared ? allWork + work : work;
  };
  auto getTimeInBlocks = [&](size_t stage, size_t begin, size_t end) {
    bool cutsBlock = begin < end && !units[begin].startsBlock;
    return cutsBlock ? kNever : getTime(stage, begin, end);
  };
  // The slack never makes the plan slower than one that keeps blocks whole.
  auto [least, fastest] = minimize(getTime, /*sums=*/false);
  if (!filled)
    return fastest;
  double limit =
      std::min(least * kSlack, minimize(getTimeInBlocks, false).first);

  auto getCrossing = [&](size_t stage, size_t begin, size_t end) {
    double time = getTime(stage, begin, end);
    if (time > limit)
      return kNever;
    // Squares of shares add up to under one byte, and break ties evenly.
    double bytes = begin < end ? static_cast<double>(units[begin].bytesIn) : 0;
    return bytes +
           std::pow(time / limit, 2) / static_cast<double>(rooms.size() + 1);
  };
  return minimize(getCrossing, /*sums=*/true).second;
}

SmallVector<Assignment> partita::assignStages(ArrayRef<Unit> units,
                                              ArrayRef<int64_t> rooms,
                                              Strategy strategy) {
  Cuts cuts = Cutter(units, rooms, strategy).run();
  SmallVector<Assignment> assignments(units.size());
  for (auto [stage, room] : llvm::enumerate(rooms)) {
    // The largest stay, which keeps the buffers that stream the others small.
    auto order = llvm::to_vector(llvm::seq(cuts[stage], cuts[stage + 1]));
    llvm::sort(order, [&](size_t lhs, size_t rhs) {
      return std::tuple(units[rhs].isTrained, units[rhs].weightBytes, lhs) <
             std::tuple(units[lhs].isTrained, units[lhs].weightBytes, rhs);
    });
    int64_t left = room;
    for (size_t unit : order)
      left -= units[unit].globalBytes;
    for (size_t unit : order) {
      bool fits = units[unit].isTrained ||
                  units[unit].weightBytes <= std::max<int64_t>(left, 0);
      left -= fits ? units[unit].weightBytes : 0;
      assignments[unit] = {static_cast<int64_t>(stage), !fits};
    }
  }
  return assignments;
}
