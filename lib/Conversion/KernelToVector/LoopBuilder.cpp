//===- LoopBuilder.cpp - Terse index arithmetic and loops -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/LoopBuilder.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::partita::host;

std::optional<int64_t> Index::getConstant() const {
  return getConstantIntValue(value);
}

Index LoopBuilder::index(int64_t constant) {
  return {*this, arith::ConstantIndexOp::create(*this, constant)};
}

Value LoopBuilder::constant(Type type, double value) {
  Type element = getElementTypeOrSelf(type);
  TypedAttr attr;
  if (isa<FloatType>(element))
    attr = getFloatAttr(element, value);
  else
    attr = getIntegerAttr(element, static_cast<int64_t>(value));
  if (auto vectorType = dyn_cast<VectorType>(type))
    attr = DenseElementsAttr::get(vectorType, attr);
  return arith::ConstantOp::create(*this, attr);
}

Type mlir::partita::host::getLaneType(Type element, int64_t width) {
  return width == 1 ? element : VectorType::get(width, element);
}

Value LoopBuilder::spread(Value value, int64_t width) {
  if (width == 1 || isa<VectorType>(value.getType()))
    return value;
  return createOrFold<vector::BroadcastOp>(getLaneType(value.getType(), width),
                                           value);
}

void LoopBuilder::unify(MutableArrayRef<Value> values) {
  int64_t width = 1;
  for (Value value : values)
    if (auto type = dyn_cast<VectorType>(value.getType()))
      width = type.getNumElements();
  for (Value &value : values)
    value = spread(value, width);
}

static bool isFloat(Value value) {
  return isa<FloatType>(getElementTypeOrSelf(value));
}

Value LoopBuilder::add(Value lhs, Value rhs) {
  if (isFloat(lhs))
    return arith::AddFOp::create(*this, lhs, rhs);
  return arith::AddIOp::create(*this, lhs, rhs);
}

Value LoopBuilder::multiplyAdd(Value lhs, Value rhs, Value addend) {
  if (isFloat(lhs))
    return vector::FMAOp::create(*this, lhs, rhs, addend);
  return add(arith::MulIOp::create(*this, lhs, rhs), addend);
}

Value LoopBuilder::select(Value condition, Value onTrue, Value onFalse) {
  return createOrFold<arith::SelectOp>(condition, onTrue, onFalse);
}

Value LoopBuilder::convert(Value value, Type element) {
  Type from = getElementTypeOrSelf(value);
  if (from == element)
    return value;
  auto vectorType = dyn_cast<VectorType>(value.getType());
  Type to = vectorType ? vectorType.clone(element) : element;
  if (!isFloat(value))
    return arith::ExtSIOp::create(*this, to, value);
  if (from.getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth())
    return arith::ExtFOp::create(*this, to, value);
  return arith::TruncFOp::create(*this, to, value);
}

Value LoopBuilder::toIndex(Value value) {
  auto vectorType = dyn_cast<VectorType>(value.getType());
  Type type =
      vectorType ? Type(vectorType.clone(getIndexType())) : getIndexType();
  return value.getType() == type
             ? value
             : arith::IndexCastOp::create(*this, type, value);
}

Value LoopBuilder::load(Value buffer, Value offset, Lanes lanes) {
  Type type = getLaneType(getElementTypeOrSelf(buffer), lanes.width);
  if (lanes.width == 1) {
    auto loadScalar = [&]() -> Values {
      return {memref::LoadOp::create(*this, buffer, offset)};
    };
    if (!lanes.mask)
      return loadScalar()[0];
    return choose(lanes.mask, loadScalar,
                  [&]() -> Values { return {constant(type, 0)}; })[0];
  }
  auto vectorType = cast<VectorType>(type);
  if (!lanes.mask)
    return vector::LoadOp::create(*this, vectorType, buffer, offset);
  return vector::MaskedLoadOp::create(*this, vectorType, buffer, offset,
                                      lanes.mask, constant(type, 0));
}

void LoopBuilder::store(Value value, Value buffer, Value offset, Lanes lanes) {
  value = spread(value, lanes.width);
  if (lanes.width > 1 && lanes.mask)
    vector::MaskedStoreOp::create(*this, buffer, offset, lanes.mask, value);
  else if (lanes.width > 1)
    vector::StoreOp::create(*this, value, buffer, offset);
  else if (lanes.mask)
    when(lanes.mask, [&] { store(value, buffer, offset); });
  else
    memref::StoreOp::create(*this, value, buffer, offset);
}

Value LoopBuilder::getLaneNumbers(Type element, int64_t width) {
  SmallVector<Attribute> numbers;
  for (int64_t lane = 0; lane < width; ++lane)
    numbers.push_back(getIntegerAttr(element, lane));
  return arith::ConstantOp::create(
      *this, DenseElementsAttr::get(VectorType::get(width, element), numbers));
}

Lanes LoopBuilder::firstLanes(Index count, int64_t width) {
  Value bound = createOrFold<arith::IndexCastOp>(getI32Type(), count);
  Value numbers = getLaneNumbers(getI32Type(), width);
  return {width, createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt, numbers,
                                             spread(bound, width))};
}

Value LoopBuilder::isAny(Value mask) {
  return vector::ReductionOp::create(*this, vector::CombiningKind::OR, mask);
}

Value LoopBuilder::isAll(Value mask) {
  return vector::ReductionOp::create(*this, vector::CombiningKind::AND, mask);
}

Values LoopBuilder::loop(Span span, int64_t step, ValueRange initial,
                         function_ref<Values(Index, ValueRange)> body) {
  std::optional<int64_t> length = span.size().getConstant();
  if (length && *length <= 0)
    return initial;
  if (length && *length <= step)
    return body(span.begin, initial);
  auto op =
      scf::ForOp::create(*this, span.begin, span.end, index(step), initial,
                         [](OpBuilder &, Location, Value, ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  scf::YieldOp::create(
      *this, body(index(op.getInductionVar()), op.getRegionIterArgs()));
  return op.getResults();
}

void LoopBuilder::loop(Span span, int64_t step,
                       function_ref<void(Index)> body) {
  loop(span, step, {}, [&](Index i, ValueRange) {
    body(i);
    return Values();
  });
}

Values
LoopBuilder::vectorLoop(Span span, int64_t width, bool isMultiple,
                        ValueRange initial,
                        function_ref<Values(Index, Lanes, ValueRange)> body) {
  Index rest = isMultiple ? index(0) : span.size() % width;
  Index split = span.end - rest;
  Values values = loop({span.begin, split}, width, initial,
                       [&](Index i, ValueRange carried) {
                         return body(i, {width, {}}, carried);
                       });
  return choose(
      rest.isGreater(0),
      [&] { return body(split, firstLanes(rest, width), values); },
      [&] { return values; });
}

void LoopBuilder::vectorLoop(Span span, int64_t width, bool isMultiple,
                             function_ref<void(Index, Lanes)> body) {
  vectorLoop(span, width, isMultiple, {},
             [&](Index i, Lanes lanes, ValueRange) {
               body(i, lanes);
               return Values();
             });
}

Values LoopBuilder::choose(Value condition, function_ref<Values()> onTrue,
                           function_ref<Values()> onFalse) {
  if (std::optional<int64_t> known = getConstantIntValue(condition))
    return *known ? onTrue() : onFalse();
  auto emit = [&](function_ref<Values()> branch) {
    return [this, branch](OpBuilder &, Location) {
      scf::YieldOp::create(*this, branch());
    };
  };
  return scf::IfOp::create(*this, condition, emit(onTrue), emit(onFalse))
      .getResults();
}

void LoopBuilder::branch(Value condition, function_ref<void()> onTrue,
                         function_ref<void()> onFalse) {
  auto yieldNothing = [](function_ref<void()> body) {
    return [body] {
      body();
      return Values();
    };
  };
  choose(condition, yieldNothing(onTrue), yieldNothing(onFalse));
}

void LoopBuilder::when(Value condition, function_ref<void()> body) {
  branch(condition, body, [] {});
}
