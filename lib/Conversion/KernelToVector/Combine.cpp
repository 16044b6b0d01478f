//===- Combine.cpp - Sums, products, maxima and minima --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/Combine.h"

#include "Conversion/KernelCommon/Scalars.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

Value host::getIdentity(LoopBuilder &b, Combiner combiner, Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return b.spread(
      lowering::getIdentity(b, combiner, getElementTypeOrSelf(type)),
      vector ? vector.getNumElements() : 1);
}

/// `arith.maximumf` also orders zeros by sign, which x86 is slow to do.
static Value keepExtreme(LoopBuilder &b, arith::CmpFPredicate isBetter,
                         Value total, Value element) {
  Value extreme = b.select(arith::CmpFOp::create(b, isBetter, total, element),
                           total, element);
  Value isNaN =
      arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, total, total);
  return b.select(isNaN, total, extreme);
}

Value host::combine(LoopBuilder &b, Combiner combiner, Value total,
                    Value element) {
  arith::AtomicRMWKind kind =
      lowering::getReductionKind(combiner, getElementTypeOrSelf(total));
  if (kind == arith::AtomicRMWKind::maximumf)
    return keepExtreme(b, arith::CmpFPredicate::OGT, total, element);
  if (kind == arith::AtomicRMWKind::minimumf)
    return keepExtreme(b, arith::CmpFPredicate::OLT, total, element);
  return arith::getReductionOp(kind, b, b.getLoc(), total, element);
}

Value host::combineLanes(LoopBuilder &b, Combiner combiner, Value value) {
  auto type = dyn_cast<VectorType>(value.getType());
  if (!type)
    return value;
  for (int64_t half = type.getNumElements() / 2; half > 0; half /= 2) {
    auto getHalf = [&](int64_t first) -> Value {
      return vector::ShuffleOp::create(
          b, value, value, llvm::to_vector(llvm::seq(first, first + half)));
    };
    Value low = getHalf(0);
    value = combine(b, combiner, low, getHalf(half));
  }
  return vector::ExtractOp::create(b, value, 0);
}

Value host::maskWithIdentity(LoopBuilder &b, Combiner combiner, Value value,
                             Lanes lanes) {
  if (!lanes.mask)
    return value;
  return b.select(lanes.mask, value, getIdentity(b, combiner, value.getType()));
}
