//===- ElementwiseOps.cpp - Ops on single elements ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/IR/Folding.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "partita/Dialect/Partita/IR/Directives.h"
#include "partita/Dialect/Partita/IR/ElementBuilder.h"
#include "partita/Dialect/Partita/IR/Partita.h"

using namespace mlir;
using namespace mlir::partita;

//===----------------------------------------------------------------------===//
// Elements
//===----------------------------------------------------------------------===//

static Type getOperandElement(ElementBuilder &b) {
  return getElementTypeOrSelf(b.getOp()->getOperand(0));
}

static bool hasFloats(ElementBuilder &b) {
  return isa<FloatType>(getOperandElement(b));
}

template <typename SignedOp, typename UnsignedOp = SignedOp>
static Value mapIntegers(ElementBuilder &b, bool divides = false) {
  SmallVector<Value> operands = b.readOperands();
  Value lhs = operands[0], rhs = operands[1];
  bool isSigned = !isUnsigned(getOperandElement(b));
  if (divides)
    rhs = b.makeSafeDivisor(lhs, rhs, isSigned);
  return isSigned ? b.make<SignedOp>(lhs, rhs) : b.make<UnsignedOp>(lhs, rhs);
}

template <typename FloatOp, typename SignedOp, typename UnsignedOp = SignedOp>
static Value mapNumbers(ElementBuilder &b, bool divides = false) {
  return hasFloats(b) ? b.mapFloats<FloatOp>()
                      : mapIntegers<SignedOp, UnsignedOp>(b, divides);
}

static Value negate(ElementBuilder &b, Value integer) {
  return b.make<arith::SubIOp>(b.integer(integer.getType(), 0), integer);
}

static Value invert(ElementBuilder &b, Value bits) {
  return b.make<arith::XOrIOp>(bits, b.integer(bits.getType(), -1));
}

static Value shift(ElementBuilder &b, bool isLeft) {
  SmallVector<Value> operands = b.readOperands();
  Value value = operands[0], amount = operands[1];
  Type type = value.getType();
  Value most = b.integer(type, type.getIntOrFloatBitWidth() - 1);
  Value limited = b.make<arith::MinUIOp>(amount, most);
  if (!isLeft && !isUnsigned(getOperandElement(b)))
    return b.make<arith::ShRSIOp>(value, limited);
  Value shifted = isLeft ? b.make<arith::ShLIOp>(value, limited)
                         : b.make<arith::ShRUIOp>(value, limited);
  Value isInRange =
      b.make<arith::CmpIOp>(arith::CmpIPredicate::ule, amount, most);
  return b.make<arith::SelectOp>(isInRange, shifted, b.integer(type, 0));
}

Value NegOp::buildElement(ElementBuilder &b) {
  return hasFloats(b) ? b.mapFloats<arith::NegFOp>()
                      : negate(b, b.read(getInputMutable()));
}

Value AbsOp::buildElement(ElementBuilder &b) {
  if (hasFloats(b))
    return b.mapFloats<math::AbsFOp>();
  Value input = b.read(getInputMutable());
  return isUnsigned(getOperandElement(b))
             ? input
             : b.make<arith::MaxSIOp>(input, negate(b, input));
}

Value NotOp::buildElement(ElementBuilder &b) {
  return invert(b, b.read(getInputMutable()));
}

Value AddOp::buildElement(ElementBuilder &b) {
  return mapNumbers<arith::AddFOp, arith::AddIOp>(b);
}

Value SubOp::buildElement(ElementBuilder &b) {
  return mapNumbers<arith::SubFOp, arith::SubIOp>(b);
}

Value MulOp::buildElement(ElementBuilder &b) {
  return mapNumbers<arith::MulFOp, arith::MulIOp>(b);
}

Value DivOp::buildElement(ElementBuilder &b) {
  return mapNumbers<arith::DivFOp, arith::DivSIOp, arith::DivUIOp>(
      b, /*divides=*/true);
}

Value RemOp::buildElement(ElementBuilder &b) {
  return mapNumbers<arith::RemFOp, arith::RemSIOp, arith::RemUIOp>(
      b, /*divides=*/true);
}

Value MaxOp::buildElement(ElementBuilder &b) {
  return mapNumbers<arith::MaximumFOp, arith::MaxSIOp, arith::MaxUIOp>(b);
}

Value MinOp::buildElement(ElementBuilder &b) {
  return mapNumbers<arith::MinimumFOp, arith::MinSIOp, arith::MinUIOp>(b);
}

Value PowOp::buildElement(ElementBuilder &b) {
  return b.mapFloats<math::PowFOp>();
}

Value Atan2Op::buildElement(ElementBuilder &b) {
  return b.mapFloats<math::Atan2Op>();
}

Value AndOp::buildElement(ElementBuilder &b) {
  return mapIntegers<arith::AndIOp>(b);
}

Value OrOp::buildElement(ElementBuilder &b) {
  return mapIntegers<arith::OrIOp>(b);
}

Value XorOp::buildElement(ElementBuilder &b) {
  return mapIntegers<arith::XOrIOp>(b);
}

Value ShlOp::buildElement(ElementBuilder &b) {
  return shift(b, /*isLeft=*/true);
}

Value ShrOp::buildElement(ElementBuilder &b) {
  return shift(b, /*isLeft=*/false);
}

Value CompareOp::buildElement(ElementBuilder &b) {
  SmallVector<Value> operands = b.readOperands();
  return b.compare(getComparison(), operands[0], operands[1],
                   !isUnsigned(getOperandElement(b)));
}

Value SelectOp::buildElement(ElementBuilder &b) {
  SmallVector<Value> operands = b.readOperands();
  return b.make<arith::SelectOp>(operands[0], operands[1], operands[2]);
}

Value AssertOp::buildElement(ElementBuilder &b) {
  SmallVector<Value> operands = b.readOperands();
  b.reportIf(invert(b, operands[0]), "fails: " + getMessage());
  return operands[1];
}

Value CastOp::buildElement(ElementBuilder &b) {
  return b.cast(b.read(getInputMutable()), getOperandElement(b),
                getType().getElementType());
}

ElementCost CastOp::getElementCost() {
  return getType().getElementTypeBitWidth() >=
                 getInput().getType().getElementTypeBitWidth()
             ? ElementCost::Free
             : ElementCost::Cheap;
}

Value BitcastOp::buildElement(ElementBuilder &b) {
  return b.make<arith::BitcastOp>(getScalarType(getType().getElementType()),
                                  b.read(getInputMutable()));
}

ElementCost BitcastOp::getElementCost() {
  return getType().getElementType().isInteger() ? ElementCost::Cheap
                                                : ElementCost::Costly;
}

//===----------------------------------------------------------------------===//
// Types and folds
//===----------------------------------------------------------------------===//

LogicalResult CompareOp::inferReturnTypes(MLIRContext *context,
                                          std::optional<Location>,
                                          Adaptor adaptor,
                                          SmallVectorImpl<Type> &types) {
  types.push_back(cast<RankedTensorType>(adaptor.getLhs().getType())
                      .clone(IntegerType::get(context, 1)));
  return success();
}

static bool isOne(Value tensor) {
  auto full = tensor.getDefiningOp<FullOp>();
  return full && (matchPattern(full.getValue(), m_One()) ||
                  matchPattern(full.getValue(), m_OneFloat()));
}

OpFoldResult MulOp::fold(FoldAdaptor) {
  if (isOne(getLhs()))
    return foldTo(*this, getRhs());
  return isOne(getRhs()) ? foldTo(*this, getLhs()) : nullptr;
}

OpFoldResult DivOp::fold(FoldAdaptor) {
  return isOne(getRhs()) ? foldTo(*this, getLhs()) : nullptr;
}

OpFoldResult SelectOp::fold(FoldAdaptor) {
  if (getCondition().getDefiningOp<FullOp>())
    return foldTo(*this, isOne(getCondition()) ? getOnTrue() : getOnFalse());
  return getOnTrue() == getOnFalse() ? foldTo(*this, getOnTrue()) : nullptr;
}

OpFoldResult CastOp::fold(FoldAdaptor) {
  // Widening a float loses nothing, so narrowing it again restores it.
  auto earlier = getInput().getDefiningOp<CastOp>();
  if (earlier && earlier.getInput().getType() == getType()) {
    auto narrow = dyn_cast<FloatType>(getType().getElementType());
    auto wide = dyn_cast<FloatType>(earlier.getType().getElementType());
    if (narrow && wide && wide.getWidth() > narrow.getWidth())
      return earlier.getInput();
  }
  return foldTo(*this, getInput());
}

LogicalResult BitcastOp::verify() {
  unsigned before = getInput().getType().getElementTypeBitWidth();
  unsigned after = getType().getElementTypeBitWidth();
  if (before != after)
    return emitOpError() << "reads elements of " << before << " bits as "
                         << after << " bits";
  return success();
}

OpFoldResult BitcastOp::fold(FoldAdaptor) { return foldTo(*this, getInput()); }

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/ElementwiseOps.cpp.inc"

void PartitaDialect::addElementwiseOps() {
  addOperations<
#define GET_OP_LIST
#include "partita/Dialect/Partita/IR/ElementwiseOps.cpp.inc"
      >();
}
