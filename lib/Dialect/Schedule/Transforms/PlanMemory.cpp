//===- PlanMemory.cpp - Reuses and lays out temporaries -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Schedule/Transforms/Passes.h"
#include "partita/Dialect/Partita/IR/Verification.h"

namespace mlir::partita::schedule {
#define GEN_PASS_DEF_PLANMEMORYPASS
#include "Dialect/Schedule/Transforms/Passes.h.inc"
} // namespace mlir::partita::schedule

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::schedule;

/// What CUDA's own allocator gives, and a multiple of any cache line.
constexpr int64_t kAlignment = 256;

namespace {
/// A temporary, and the steps between which it holds a value.
struct Life {
  TemporaryOp temporary;
  size_t first, last;
  int64_t typicalBytes;
};

/// A part of an arena, which temporaries use in turn.
struct Slot {
  bool isFree(const Life &life) const {
    auto next = lives.lower_bound(life.first);
    return next == lives.end() || next->second > life.last;
  }

  TemporaryOp owner;
  /// From each life's last step to its first.
  std::map<size_t, size_t> lives;
  /// The sizes of which none is known to be under another.
  SmallVector<Expr> sizes;
};
} // namespace

static SmallVector<Life> findLives(schedule::FuncOp func,
                                   const Bounds &bounds) {
  DenseMap<Operation *, size_t> times;
  func.walk([&](StepOp step) { times.try_emplace(step, times.size()); });

  SmallVector<Life> lives;
  for (auto temporary : func.getOps<TemporaryOp>()) {
    Life &life = lives.emplace_back(Life{
        temporary, SIZE_MAX, 0, bounds.getTypicalValue(temporary.getBytes())});
    for (Operation *user : temporary->getUsers()) {
      // A collective holds its fallback's buffers from start to end.
      if (isa<CollectiveOp>(user->getParentOp()))
        user = user->getParentOp();
      life.first = std::min(life.first, times.lookup(user));
      life.last = std::max(life.last, times.lookup(user));
    }
  }
  return lives;
}

static void addSize(Slot &slot, const Expr &size, const Bounds &bounds) {
  if (llvm::any_of(slot.sizes, [&](const Expr &known) {
        return bounds.isAtMost(size, known);
      }))
    return;
  llvm::erase_if(slot.sizes, [&](const Expr &known) {
    return bounds.isAtMost(known, size);
  });
  slot.sizes.push_back(size);
}

namespace {
struct PlanMemory final : schedule::impl::PlanMemoryPassBase<PlanMemory> {
  void runOnOperation() override {
    schedule::FuncOp func = getOperation();
    Bounds bounds = getBounds(func.getSymbols());

    // Largest first, each temporary joins the smallest slot that is free, so a
    // slot grows only for sizes that are far from the typical ones.
    SmallVector<Life> lives = findLives(func, bounds);
    llvm::sort(lives, [](const Life &lhs, const Life &rhs) {
      return std::tie(rhs.typicalBytes, lhs.first) <
             std::tie(lhs.typicalBytes, rhs.first);
    });
    // By device, and last for each the room that only libraries need.
    std::map<std::pair<uint64_t, bool>, SmallVector<Slot, 0>> arenas;
    for (Life &life : lives) {
      auto &slots =
          arenas[{life.temporary.getDevice(), life.temporary.getForLibrary()}];
      auto free = llvm::find_if(llvm::reverse(slots), [&](const Slot &slot) {
        return slot.isFree(life);
      });
      Slot &slot = free == slots.rend()
                       ? slots.emplace_back(Slot{life.temporary, {}, {}})
                       : *free;
      slot.lives[life.last] = life.first;
      addSize(slot, life.temporary.getBytes(), bounds);
      if (slot.owner != life.temporary) {
        life.temporary.replaceAllUsesWith(slot.owner.getResult());
        life.temporary.erase();
      }
    }

    auto firstStep =
        llvm::find_if(*func.getBody(), llvm::IsaPred<PrepareOp, StepOp>);
    DenseMap<uint64_t, Expr> ends;
    for (auto &[arena, slots] : arenas) {
      Expr &offset = ends[arena.first];
      for (Slot &slot : slots) {
        Expr bytes = slot.sizes.front();
        for (const Expr &size : llvm::drop_begin(slot.sizes))
          bytes = max(bytes, size);
        bytes = ceilDiv(bytes, kAlignment) * kAlignment;
        slot.owner.setBytes(bytes);
        slot.owner.setOffset(offset);
        slot.owner->moveBefore(func.getBody(), firstStep);
        offset = offset + bytes;
      }
    }
  }
};
} // namespace
