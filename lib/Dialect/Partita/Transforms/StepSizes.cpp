//===- StepSizes.cpp - How large steps and their cache are ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/Transforms/StepSizes.h"

#include "Support/Saturating.h"

using namespace mlir;
using namespace mlir::partita;

constexpr int64_t kDefaultStepTokens = 512;
/// By default the cache holds this many whole contexts, up to that many tokens.
constexpr int64_t kDefaultContexts = 16, kDefaultTokens = 1 << 16;

/// The elements of `tensor` when all of its symbols are 1.
static int64_t countElementsOfOne(Value tensor) {
  return *product(getSizes(tensor))
              .substitute([](const Expr::Atom &) -> Expr { return 1; })
              .getConstant();
}

int64_t partita::chooseStepTokens(func::FuncOp forward,
                                  const MakeStepsPassOptions &options) {
  int64_t memory =
      options.deviceBytes ? options.deviceBytes : options.memoryBytes;
  if (options.stepTokens || !memory)
    return options.stepTokens ? options.stepTokens : kDefaultStepTokens;
  int64_t widest = 1;
  for (Operation &op : forward.getOps())
    if (op.hasTrait<IsProduct>() || isa<GroupedMatmulOp>(op))
      if (!cast<ShapedType>(op.getResult(0).getType()).hasStaticShape())
        widest = std::max(widest, countElementsOfOne(op.getResult(0)));
  // The widest are mostly the logits, of which a draw holds four copies in f32.
  // A step may take an eighth of a device.
  uint64_t fitting = memory / 8 / saturatingMul(widest, 16);
  return std::clamp<int64_t>(static_cast<int64_t>(llvm::bit_floor(fitting)), 1,
                             kDefaultStepTokens);
}

static int64_t countWeightBytes(func::FuncOp func) {
  DenseSet<StringAttr> counted;
  int64_t bytes = 0;
  for (auto weight : func.getOps<WeightOp>())
    if (counted.insert(weight.getNameAttr()).second)
      bytes = saturatingAdd(
          bytes, getByteSize(weight.getType()).getConstant().value_or(0));
  return bytes;
}

/// The bytes that pages and slots may take.
static int64_t chooseRoom(func::FuncOp func,
                          const MakeStepsPassOptions &options) {
  if (options.cacheBytes)
    return options.cacheBytes;
  int64_t weights = countWeightBytes(func), memory = options.memoryBytes;
  int64_t room = std::max<int64_t>(weights / 4, 1 << 30);
  if (!memory)
    return room;
  room = std::max(room, (memory - weights) / 4);
  // Once weights are offloaded, a few more cost less than a cache that is tiny.
  return std::min(room, weights < memory
                            ? std::max((memory - weights) / 2, memory / 16)
                            : memory / 4);
}

static int64_t countBytesOfOne(ArrayRef<ReadOp> reads) {
  int64_t bytes = 0;
  for (ReadOp read : reads) {
    RankedTensorType type = read.getType();
    bytes = saturatingAdd(
        bytes,
        *getByteSize(withSizes(type, ArrayRef(getSizes(type)).drop_front()))
             .getConstant());
  }
  return bytes;
}

CacheCounts partita::chooseCacheCounts(func::FuncOp func,
                                       const StepCache &cache,
                                       const MakeStepsPassOptions &options) {
  int64_t pageBytes = countBytesOfOne(cache.pages);
  int64_t slotBytes = countBytesOfOne(cache.slots);
  int64_t room = chooseRoom(func, options);
  auto fit = [](int64_t wanted, int64_t least, int64_t bytes, int64_t limit) {
    return bytes == 0 ? 0 : std::min(wanted, std::max(least, limit / bytes));
  };
  int64_t slots = fit(options.slots, 2, slotBytes, pageBytes ? room / 2 : room);
  room -= saturatingMul(slots, slotBytes);

  int64_t tokens = options.cacheTokens;
  if (!tokens)
    tokens = std::max(options.context,
                      std::min(saturatingMul(options.context, kDefaultContexts),
                               kDefaultTokens));
  else if (!options.cacheBytes)
    room = INT64_MAX;
  return {fit(llvm::divideCeilSigned(tokens, options.pageTokens), 1, pageBytes,
              room),
          slots};
}
