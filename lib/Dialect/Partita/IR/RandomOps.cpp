//===- RandomOps.cpp - Random numbers -------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "partita/Dialect/Partita/IR/ElementBuilder.h"

using namespace mlir;
using namespace mlir::partita;

Value PhiloxOp::buildElement(ElementBuilder &b) {
  constexpr int kRounds = 10;
  constexpr std::array<uint32_t, 2> kMultipliers = {0xD2511F53, 0xCD9E8D57};
  constexpr std::array<uint32_t, 2> kKeySteps = {0x9E3779B9, 0xBB67AE85};

  /// The two halves of an `i64`.
  struct Words {
    Value low, high;
  };
  Type i32 = b.getBuilder().getI32Type(), i64 = b.getBuilder().getI64Type();
  Value wordBits = b.integer(i64, 32);
  auto split = [&](Value wide) -> Words {
    return {
        b.make<arith::TruncIOp>(i32, wide),
        b.make<arith::TruncIOp>(i32, b.make<arith::ShRUIOp>(wide, wordBits))};
  };
  auto extend = [&](Value word) { return b.make<arith::ExtUIOp>(i64, word); };
  auto multiply = [&](Value word, uint32_t factor) {
    return split(b.make<arith::MulIOp>(extend(word), b.integer(i64, factor)));
  };
  auto mix = [&](Value first, Value second, Value third) {
    return b.make<arith::XOrIOp>(b.make<arith::XOrIOp>(first, second), third);
  };
  auto advance = [&](Value word, uint32_t step) {
    return b.make<arith::AddIOp>(word,
                                 b.integer(i32, static_cast<int32_t>(step)));
  };

  Words key = split(b.read(getKeyMutable()));
  Words front = split(b.read(getCounterMutable()));
  Words back = split(b.read(getStreamMutable()));
  for (int round = 0; round < kRounds; ++round) {
    Words ofFront = multiply(front.low, kMultipliers[0]);
    Words ofBack = multiply(back.low, kMultipliers[1]);
    front = {mix(ofBack.high, front.high, key.low), ofBack.low};
    back = {mix(ofFront.high, back.high, key.high), ofFront.low};
    key = {advance(key.low, kKeySteps[0]), advance(key.high, kKeySteps[1])};
  }
  Value high = b.make<arith::ShLIOp>(extend(front.high), wordBits);
  return b.make<arith::OrIOp>(high, extend(front.low));
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/RandomOps.cpp.inc"

void PartitaDialect::addRandomOps() {
  addOperations<
#define GET_OP_LIST
#include "partita/Dialect/Partita/IR/RandomOps.cpp.inc"
      >();
}
