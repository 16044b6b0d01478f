//===- Ordering.cpp - Which steps happen before which ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Schedule/Transforms/Ordering.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::schedule;

SmallVector<Part, 1> schedule::getParts(StepOp step) {
  auto collective = dyn_cast<CollectiveOp>(*step);
  if (!collective)
    return {{step,
             {step.getDevice(), step.getStream()},
             SmallVector<Value>(step.getReadBuffers()),
             SmallVector<Value>(step.getWrittenBuffers())}};

  SetVector<Value> reads, writes;
  collective->walk([&](StepOp own) {
    reads.insert_range(own.getReadBuffers());
    writes.insert_range(own.getWrittenBuffers());
  });
  SmallVector<Part, 1> parts;
  for (uint64_t device : collective.getDevices()) {
    auto isHere = [&](Value buffer) {
      return getBufferDevice(buffer) == static_cast<int64_t>(device);
    };
    Part &part =
        parts.emplace_back(Part{step, {device, step.getStream()}, {}, {}});
    llvm::copy_if(writes, std::back_inserter(part.writes), isHere);
    llvm::copy_if(reads, std::back_inserter(part.reads), [&](Value buffer) {
      return isHere(buffer) && !writes.contains(buffer);
    });
  }
  return parts;
}

std::optional<Ordering::Point> Ordering::findRace(const Part &part) const {
  Clock known = streamClocks.lookup(part.stream);
  Point latest;
  auto consider = [&](const Point &earlier) {
    if (earlier.time > std::max(known.lookup(earlier.stream), latest.time))
      latest = earlier;
  };
  for (Value buffer : part.reads)
    consider(writers.lookup(buffer));
  for (Value buffer : part.writes) {
    consider(writers.lookup(buffer));
    llvm::for_each(readersSinceWrite.lookup(buffer), consider);
  }
  return latest.step ? std::optional(latest) : std::nullopt;
}

void Ordering::join(Part::Stream stream, size_t time) {
  Clock &clock = streamClocks[stream];
  for (auto [other, known] : clocks[time])
    clock[other] = std::max(clock[other], known);
}

void Ordering::add(const Part &part) {
  if (auto wait = dyn_cast<WaitOp>(part.step))
    join(part.stream, eventTimes.lookup(wait.getEvent()));
  Point point = {part.step, part.stream, clocks.size()};
  Clock &clock = streamClocks[part.stream];
  clock[part.stream] = point.time;
  clocks.push_back(clock);

  if (auto record = dyn_cast<RecordOp>(part.step))
    eventTimes[record] = point.time;
  for (Value buffer : part.reads)
    readersSinceWrite[buffer].push_back(point);
  for (Value buffer : part.writes) {
    writers[buffer] = point;
    readersSinceWrite.erase(buffer);
  }
}

SmallVector<Block *> schedule::getStepBlocks(FuncOp func) {
  SmallVector<Block *> blocks;
  for (auto prepare : func.getOps<PrepareOp>())
    blocks.push_back(prepare.getBody());
  blocks.push_back(func.getBody());
  return blocks;
}
