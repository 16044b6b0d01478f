//===- GeluOps.cpp - The GELU activation ----------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/PatternMatch.h"
#include "partita/Dialect/Partita/IR/Directives.h"
#include "partita/Dialect/Partita/IR/ElementBuilder.h"

using namespace mlir;
using namespace mlir::partita;

constexpr double kCubicFactor = 0.044715;
constexpr double kTanhFactor = llvm::numbers::sqrt2 * llvm::numbers::inv_sqrtpi;

Value partita::expandGelu(ScalarBuilder &b, Value x, bool withTanh) {
  auto number = [&](double value) {
    return b.constant(FloatAttr::get(x.getType(), value));
  };
  auto times = [&](Value lhs, Value rhs) {
    return b.make<arith::MulFOp>(lhs, rhs);
  };
  Value gate;
  if (withTanh) {
    Value cube = times(times(x, x), x);
    Value sum = b.make<arith::AddFOp>(x, times(cube, number(kCubicFactor)));
    gate = b.make<math::TanhOp>(times(sum, number(kTanhFactor)));
  } else {
    gate = b.make<math::ErfOp>(times(x, number(llvm::numbers::sqrt2 / 2)));
  }
  Value half = times(x, number(0.5));
  return times(half, b.make<arith::AddFOp>(gate, number(1)));
}

Value GeluOp::buildElement(ElementBuilder &b) {
  Value x = b.widen(b.read(getInputMutable()));
  return b.narrow(getTanh() ? b.applyTanhGelu(x) : expandGelu(b, x, false),
                  getType().getElementType());
}

/// If `value` is an `OpTy` of something and an operand that `isKnown`, in
/// either order, gives the former.
template <typename OpTy>
static Value matchOther(Value value, function_ref<bool(Value)> isKnown) {
  auto op = value ? value.getDefiningOp<OpTy>() : nullptr;
  if (op && isKnown(op.getRhs()))
    return op.getLhs();
  return op && isKnown(op.getLhs()) ? op.getRhs() : Value();
}

template <typename OpTy>
static Value matchOther(Value value, Value known) {
  return matchOther<OpTy>(value, [&](Value own) { return own == known; });
}

template <typename OpTy>
static Value matchOther(Value value, double known) {
  Attribute number =
      FloatAttr::get(Float32Type::get(value.getContext()), known);
  return matchOther<OpTy>(value, [&](Value own) {
    auto full = own.getDefiningOp<FullOp>();
    return full && full.getValue() == number;
  });
}

/// GPT-2 and its kin spell the op out, with the roundings that it has in `f32`.
static LogicalResult recognizeTanhGelu(MulOp op, PatternRewriter &rewriter) {
  Value x;
  Value gate = matchOther<MulOp>(op, [&](Value half) {
    x = matchOther<MulOp>(half, 0.5);
    return x != nullptr;
  });
  Value step =
      gate && gate.hasOneUse() ? matchOther<AddOp>(gate, 1.0) : Value();
  auto tanh = step && step.hasOneUse() ? step.getDefiningOp<TanhOp>() : nullptr;
  if (!tanh)
    return failure();
  Value term =
      matchOther<AddOp>(matchOther<MulOp>(tanh.getInput(), kTanhFactor), x);
  if (!term ||
      matchOther<MulOp>(
          matchOther<MulOp>(matchOther<MulOp>(term, kCubicFactor), x), x) != x)
    return failure();
  rewriter.replaceOpWithNewOp<GeluOp>(op, op.getType(), x, /*tanh=*/true);
  return success();
}

void GeluOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                         MLIRContext *) {
  patterns.add(recognizeTanhGelu);
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/GeluOps.cpp.inc"

void PartitaDialect::addGeluOps() {
  addOperations<
#define GET_OP_LIST
#include "partita/Dialect/Partita/IR/GeluOps.cpp.inc"
      >();
}
