//===- Ordering.h - Which steps happen before which -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_SCHEDULE_TRANSFORMS_ORDERING_H
#define PARTITA_LIB_DIALECT_SCHEDULE_TRANSFORMS_ORDERING_H

#include "Dialect/Schedule/IR/Schedule.h"

namespace mlir::partita::schedule {

/// What a step does on one stream.
struct Part {
  /// A device, and the number of one of its streams.
  using Stream = std::pair<uint64_t, uint64_t>;

  Operation *step;
  Stream stream;
  SmallVector<Value> reads, writes;
};

/// A collective has a part for each rank, with all the buffers that it or its
/// fallback uses on that device. Any other step has one.
SmallVector<Part, 1> getParts(StepOp step);

/// Follows the steps of a block in order, with a vector clock for each stream.
class Ordering {
public:
  /// A part that has been added. Times count from 1.
  struct Point {
    Operation *step = nullptr;
    Part::Stream stream;
    size_t time = 0;
  };

  /// The latest point that `part` conflicts with, on a buffer that one of them
  /// writes, and is not ordered after.
  std::optional<Point> findRace(const Part &part) const;
  /// Orders all that follows on `stream` after the point at `time`.
  void join(Part::Stream stream, size_t time);
  /// Takes note of the next part, which may be a wait.
  void add(const Part &part);

  bool isWritten(Value buffer) const { return writers.contains(buffer); }

private:
  /// For each stream, the time of its latest step that is known to be done.
  using Clock = llvm::SmallDenseMap<Part::Stream, size_t, 4>;

  DenseMap<Part::Stream, Clock> streamClocks;
  /// By time.
  std::vector<Clock> clocks = {Clock()};
  DenseMap<Value, size_t> eventTimes;
  DenseMap<Value, Point> writers;
  DenseMap<Value, SmallVector<Point>> readersSinceWrite;
};

/// The blocks of steps in `func`, in the order in which they run.
SmallVector<Block *> getStepBlocks(FuncOp func);

} // namespace mlir::partita::schedule

#endif // PARTITA_LIB_DIALECT_SCHEDULE_TRANSFORMS_ORDERING_H
