//===- Synchronize.cpp - Adds events between streams ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Schedule/Transforms/Ordering.h"
#include "Dialect/Schedule/Transforms/Passes.h"

namespace mlir::partita::schedule {
#define GEN_PASS_DEF_SYNCHRONIZEPASS
#include "Dialect/Schedule/Transforms/Passes.h.inc"
} // namespace mlir::partita::schedule

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::schedule;

static void synchronize(Block &block, OpBuilder &builder) {
  Ordering ordering;
  DenseMap<size_t, Value> events;
  for (StepOp step : block.getOps<StepOp>()) {
    for (const Part &part : getParts(step)) {
      while (std::optional<Ordering::Point> earlier = ordering.findRace(part)) {
        Value &event = events[earlier->time];
        if (!event) {
          builder.setInsertionPointAfter(earlier->step);
          event =
              RecordOp::create(builder, earlier->step->getLoc(),
                               earlier->stream.first, earlier->stream.second);
        }
        builder.setInsertionPoint(step);
        WaitOp::create(builder, step.getLoc(), part.stream.first,
                       part.stream.second, event);
        ordering.join(part.stream, earlier->time);
      }
      ordering.add(part);
    }
  }
}

namespace {
struct Synchronize final : schedule::impl::SynchronizePassBase<Synchronize> {
  void runOnOperation() override {
    OpBuilder builder(&getContext());
    for (Block *block : getStepBlocks(getOperation()))
      synchronize(*block, builder);
  }
};
} // namespace
