//===- Interleave.cpp - Orders microbatches as a pipeline -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Time passes in ticks. An op of a microbatch runs as many ticks before the
// microbatch ends as there are transfers ahead of it, and each microbatch ends
// two ticks after the one before: a tick for its forward pass on a device, and
// one for its backward pass.

#include "Dialect/Place/Transforms/Locate.h"
#include "partita/Dialect/Place/Transforms/Passes.h"

namespace mlir::partita::place {
#define GEN_PASS_DEF_INTERLEAVEPASS
#include "partita/Dialect/Place/Transforms/Passes.h.inc"
} // namespace mlir::partita::place

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::place;

namespace {
struct Slot {
  Operation *op;
  int64_t microbatch, tick;
};
} // namespace

static IntegerAttr getMicrobatch(Operation *op) {
  return op ? op->getAttrOfType<IntegerAttr>(kMicrobatchAttrName) : nullptr;
}

/// Gives each op the latest tick that keeps the order of its microbatch on its
/// mesh, so that what a backward pass recomputes stays with that pass.
static SmallVector<Slot> findSlots(Block &block) {
  SmallVector<Slot> slots;
  DenseMap<Operation *, int64_t> leads;
  DenseMap<std::pair<Attribute, Attribute>, int64_t> meshLeads;
  for (Operation &op : llvm::reverse(block)) {
    IntegerAttr number = getMicrobatch(&op);
    if (!number || op.getNumResults() == 0)
      continue;
    int64_t &lead =
        meshLeads[{number, getPlacement(op.getResult(0).getType()).getMesh()}];
    lead = std::max(lead, leads.lookup(&op));
    slots.push_back({&op, number.getInt(), 2 * number.getInt() - lead});
    for (Value operand : op.getOperands()) {
      auto transfer = operand.getDefiningOp<TransferOp>();
      Operation *source =
          (transfer ? transfer.getInput() : operand).getDefiningOp();
      if (getMicrobatch(source) == number)
        leads[source] = std::max(leads[source], lead + (transfer ? 1 : 0));
    }
  }
  return slots;
}

/// Appends `op` to `order`, after whatever it needs that is not there yet.
static void append(Operation *op, SetVector<Operation *> &order) {
  if (!op || order.contains(op))
    return;
  for (Value operand : op->getOperands())
    append(operand.getDefiningOp(), order);
  order.insert(op);
}

namespace {
struct Interleave final : place::impl::InterleavePassBase<Interleave> {
  void runOnOperation() override {
    if (failed(verifyPlaced(getOperation())))
      return signalPassFailure();
    Block &block = getOperation().front();
    SmallVector<Slot> slots = findSlots(block);
    // Within a tick the newer goes first, as the next device is waiting for it.
    llvm::sort(slots, [](const Slot &lhs, const Slot &rhs) {
      if (lhs.tick == rhs.tick && lhs.microbatch == rhs.microbatch)
        return lhs.op->isBeforeInBlock(rhs.op);
      return std::tie(lhs.tick, rhs.microbatch) <
             std::tie(rhs.tick, lhs.microbatch);
    });
    SetVector<Operation *> order;
    for (const Slot &slot : slots) {
      append(slot.op, order);
      slot.op->removeDiscardableAttr(kMicrobatchAttrName);
    }
    for (Operation *op : llvm::reverse(order))
      op->moveBefore(&block, block.begin());
  }
};
} // namespace
