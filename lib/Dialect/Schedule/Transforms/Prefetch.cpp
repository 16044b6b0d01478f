//===- Prefetch.cpp - Overlaps offloading with work -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Schedule/Transforms/Passes.h"

namespace mlir::partita::schedule {
#define GEN_PASS_DEF_PREFETCHPASS
#include "Dialect/Schedule/Transforms/Passes.h.inc"
} // namespace mlir::partita::schedule

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::schedule;

namespace {
struct Prefetch final : schedule::impl::PrefetchPassBase<Prefetch> {
  void runOnOperation() override {
    // For each device: the latest launch that read streamed weights, and the
    // streamed weights that no launch has read yet.
    DenseMap<uint64_t, StepOp> lastUsers;
    DenseSet<Value> unread;
    for (Operation &op : llvm::make_early_inc_range(getOperation().getOps())) {
      if (isa<LaunchOp, LibraryCallOp>(op)) {
        auto launch = cast<StepOp>(op);
        for (Value buffer : launch.getReadBuffers())
          if (unread.erase(buffer))
            lastUsers[launch.getDevice()] = launch;
      }
      auto copy = dyn_cast<CopyOp>(op);
      if (!copy || copy.getStream() != kOffloadStream)
        continue;
      unread.insert(copy.getDestination());
      // The two sets of weights are then alive together, and so get different
      // memory, which is what lets the copy run ahead.
      if (StepOp user = lastUsers.lookup(copy.getDevice()))
        copy->moveBefore(user);
    }
  }
};
} // namespace
