//===- Bucket.cpp - Joins all-reduces among processes ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Schedule/Transforms/Passes.h"

namespace mlir::partita::schedule {
#define GEN_PASS_DEF_BUCKETPASS
#include "Dialect/Schedule/Transforms/Passes.h.inc"
} // namespace mlir::partita::schedule

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::schedule;

/// Sizes that vary may differ between processes, whose buckets must not.
static int64_t getConstantBytes(CollectiveOp op) {
  int64_t count = 0;
  for (const Expr &size : op.getCounts())
    count += size.getConstant().value_or(0);
  return count * op.getElement().getIntOrFloatBitWidth() / 8;
}

/// Whether a step between `earlier` and `later` uses a result of `earlier`.
static bool isNeededBefore(CollectiveOp earlier, CollectiveOp later) {
  return llvm::any_of(earlier.getWrites(), [&](Value buffer) {
    return llvm::any_of(buffer.getUsers(), [&](Operation *user) {
      return user->getBlock() == earlier->getBlock() &&
             earlier->isBeforeInBlock(user) && !later->isBeforeInBlock(user);
    });
  });
}

namespace {
struct Bucket final : schedule::impl::BucketPassBase<Bucket> {
  using Base::Base;
  void runOnOperation() override {
    DenseMap<std::tuple<uint64_t, Type, StringAttr>, CollectiveOp> latest;
    for (auto op : getOperation().getOps<CollectiveOp>()) {
      if (!op.getSpansProcesses())
        continue;
      CollectiveOp bucket = std::exchange(
          latest[{op.getDevice(), op.getElement(), op.getAxisAttr()}], op);
      if (!bucket || getConstantBytes(bucket) >= bytes ||
          isNeededBefore(bucket, op))
        continue;
      SmallVector<Expr> counts(bucket.getCounts());
      llvm::append_range(counts, op.getCounts());
      op.setCountsAttr(SizesAttr::get(&getContext(), counts));
      SmallVector<Value> buffers(bucket.getWrites());
      llvm::append_range(buffers, op.getWrites());
      op.getWritesMutable().assign(buffers);
      bucket.erase();
    }
  }
};
} // namespace
