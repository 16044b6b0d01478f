//===- ScalarBuilder.cpp - Arithmetic on single elements ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/ScalarBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "partita/Dialect/Partita/IR/Encoding.h"

using namespace mlir;
using namespace mlir::partita;
using IntPredicate = arith::CmpIPredicate;
using FloatPredicate = arith::CmpFPredicate;

static bool isHalf(Type type) { return type.isF16() || type.isBF16(); }

Value ScalarBuilder::constant(TypedAttr value) {
  if (auto number = dyn_cast<IntegerAttr>(value))
    value = IntegerAttr::get(getScalarType(value.getType()), number.getValue());
  else if (isFloat8(value.getType()))
    value = IntegerAttr::get(
        builder.getI8Type(),
        llvm::cast<FloatAttr>(value).getValue().bitcastToAPInt());
  return arith::ConstantOp::create(builder, loc, value);
}

Value ScalarBuilder::integer(Type type, int64_t value) {
  return constant(builder.getIntegerAttr(type, value));
}

Value ScalarBuilder::widen(Value value) {
  if (!isHalf(value.getType()))
    return value;
  return make<arith::ExtFOp>(builder.getF32Type(), value);
}

Value ScalarBuilder::narrow(Value value, Type type) {
  return value.getType() == type ? value : make<arith::TruncFOp>(type, value);
}

/// A value out of range gives the least integer, as x86 does, and not poison.
Value ScalarBuilder::floatToInteger(Value value, Type to) {
  unsigned width = to.getIntOrFloatBitWidth() == 64 || isUnsigned(to) ? 64 : 32;
  Type wide = builder.getIntegerType(width);
  Value limit = constant(builder.getFloatAttr(
      value.getType(), std::ldexp(1.0, static_cast<int>(width) - 1)));
  Value fits = make<arith::CmpFOp>(FloatPredicate::OLT,
                                   make<math::AbsFOp>(value), limit);
  Value least =
      constant(builder.getIntegerAttr(wide, APInt::getSignedMinValue(width)));
  return cast(
      make<arith::SelectOp>(fits, make<arith::FPToSIOp>(wide, value), least),
      wide, to);
}

/// Rounds an `f32` to the nearest float of 8 bits, and gives that one's bits.
/// As in PyTorch, a type without infinities saturates.
static Value narrowToFloat8(ScalarBuilder &b, Value x, Type type) {
  bool hasInfinity = isa<Float8E5M2Type>(type);
  int64_t fraction = hasInfinity ? 2 : 3, bias = hasInfinity ? 15 : 7;
  int64_t dropped = 23 - fraction;
  Type i32 = b.getBuilder().getI32Type(), f32 = x.getType();
  auto number = [&](int64_t value) { return b.integer(i32, value); };
  Value bits = b.make<arith::BitcastOp>(i32, x);
  Value magnitude = b.make<arith::AndIOp>(bits, number(INT32_MAX));
  auto isAbove = [&](int64_t bound) {
    return b.make<arith::CmpIOp>(IntPredicate::sgt, magnitude, number(bound));
  };

  Value isOdd = b.make<arith::AndIOp>(
      b.make<arith::ShRUIOp>(magnitude, number(dropped)), number(1));
  Value rebiased = b.make<arith::SubIOp>(
      magnitude, number(((127 - bias) << 23) - (1 << (dropped - 1)) + 1));
  Value normal = b.make<arith::ShRUIOp>(b.make<arith::AddIOp>(rebiased, isOdd),
                                        number(dropped));
  // From this power of two on, floats are as far apart as the subnormal ones.
  Value sum = b.make<arith::AddFOp>(
      b.make<arith::BitcastOp>(f32, magnitude),
      b.constant(FloatAttr::get(f32, 1 << (dropped + 1 - bias))));
  Value subnormal =
      b.make<arith::AndIOp>(b.make<arith::BitcastOp>(i32, sum), number(0x7F));
  Value code =
      b.make<arith::SelectOp>(isAbove((128 - bias) << 23), normal, subnormal);
  code = b.make<arith::MinSIOp>(code, number(hasInfinity ? 0x7C : 0x7E));
  code = b.make<arith::SelectOp>(isAbove(0x7F800000), number(0x7F), code);
  Value sign = b.make<arith::AndIOp>(b.make<arith::ShRUIOp>(bits, number(24)),
                                     number(0x80));
  return b.make<arith::TruncIOp>(b.getBuilder().getI8Type(),
                                 b.make<arith::OrIOp>(code, sign));
}

Value ScalarBuilder::cast(Value value, Type from, Type to) {
  Type type = getScalarType(to);
  if (from == to)
    return value;
  if (isFloat8(from)) {
    Encoding encoding{isa<Float8E5M2Type>(from) ? Encoding::Kind::E5M2
                                                : Encoding::Kind::E4M3};
    Value code = make<arith::ExtUIOp>(builder.getI32Type(), value);
    return cast(buildEntry(builder, loc, encoding, code), builder.getF32Type(),
                to);
  }
  if (isFloat8(to))
    return narrowToFloat8(*this, cast(value, from, builder.getF32Type()), to);
  if (isHalf(from))
    return cast(widen(value), builder.getF32Type(), to);
  if (isHalf(to))
    return narrow(cast(value, from, builder.getF32Type()), to);
  if (to.isInteger(1))
    return compare(Comparison::Ne, value,
                   constant(builder.getZeroAttr(value.getType())), true);

  if (isa<FloatType>(from)) {
    if (!isa<FloatType>(to))
      return floatToInteger(value, to);
    return to.isF64() ? make<arith::ExtFOp>(to, value) : narrow(value, to);
  }
  if (isa<FloatType>(to))
    return make<arith::SIToFPOp>(to,
                                 cast(value, from, getAccumulatorType(from)));
  if (type == value.getType())
    return value;
  if (type.getIntOrFloatBitWidth() < from.getIntOrFloatBitWidth())
    return make<arith::TruncIOp>(type, value);
  return isUnsigned(from) ? make<arith::ExtUIOp>(type, value)
                          : make<arith::ExtSIOp>(type, value);
}

Value ScalarBuilder::compare(Comparison comparison, Value lhs, Value rhs,
                             bool isSigned) {
  struct Predicates {
    FloatPredicate ofFloats;
    IntPredicate ofSigned, ofUnsigned;
  };
  // In the order of Comparison's cases.
  static constexpr Predicates table[] = {
      {FloatPredicate::OEQ, IntPredicate::eq, IntPredicate::eq},
      {FloatPredicate::UNE, IntPredicate::ne, IntPredicate::ne},
      {FloatPredicate::OLT, IntPredicate::slt, IntPredicate::ult},
      {FloatPredicate::OLE, IntPredicate::sle, IntPredicate::ule},
      {FloatPredicate::OGT, IntPredicate::sgt, IntPredicate::ugt},
      {FloatPredicate::OGE, IntPredicate::sge, IntPredicate::uge}};
  const Predicates &row = table[static_cast<size_t>(comparison)];
  if (isa<FloatType>(lhs.getType()))
    return make<arith::CmpFOp>(row.ofFloats, widen(lhs), widen(rhs));
  return make<arith::CmpIOp>(isSigned ? row.ofSigned : row.ofUnsigned, lhs,
                             rhs);
}
