//===- SourceOps.cpp - Ops with no tensor operand -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/PatternMatch.h"
#include "partita/Dialect/Partita/IR/Directives.h"
#include "partita/Dialect/Partita/IR/ElementBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"

using namespace mlir;
using namespace mlir::partita;

std::optional<StringRef> partita::getWeightName(Operation *op) {
  if (auto weight = dyn_cast_if_present<WeightOp>(op))
    return weight.getName();
  auto constant = dyn_cast_if_present<ConstantOp>(op);
  return constant ? constant.getName() : std::nullopt;
}

StringAttr partita::getStoredName(Operation *op) {
  if (auto weight = dyn_cast_if_present<WeightOp>(op))
    return weight.getNameAttr();
  auto read = dyn_cast_if_present<ReadOp>(op);
  return read ? read.getGlobalAttr().getAttr() : nullptr;
}

Value partita::getUpdatedValue(Value target) {
  for (Operation *user : target.getUsers())
    if (auto update = dyn_cast<UpdateOp>(user);
        update && update.getTarget() == target)
      return update.getValue();
  return {};
}

LogicalResult WeightOp::verify() {
  if (getName().empty())
    return emitOpError("needs a name");
  place::OnAttr placement = place::getPlacement(getType());
  if (placement && placement.isPartial())
    return emitOpError("cannot be partial");
  return verifyTensorType(getType(), [&] { return emitOpError(); });
}

static ParseResult parsePlacement(AsmParser &parser, ElementsAttr value,
                                  Type &result) {
  result = value.getType();
  if (failed(parser.parseOptionalKeyword("on")))
    return success();
  place::OnAttr placement;
  if (parser.parseAttribute(placement))
    return failure();
  if (isa<RankedTensorType>(result))
    result = place::withPlacement(result, placement);
  return success();
}

static void printPlacement(AsmPrinter &printer, Operation *, ElementsAttr,
                           Type result) {
  if (place::OnAttr placement = place::getPlacement(result))
    printer << " on " << Attribute(placement);
}

/// Parses `: type`, or `= value` with any placement.
static ParseResult parseInitial(AsmParser &parser, ElementsAttr &value,
                                TypeAttr &typeAttr) {
  Type type;
  if (succeeded(parser.parseOptionalEqual())
          ? parser.parseAttribute(value) || parsePlacement(parser, value, type)
          : failed(parser.parseColonType(type)))
    return failure();
  typeAttr = TypeAttr::get(type);
  return success();
}

static void printInitial(AsmPrinter &printer, Operation *op, ElementsAttr value,
                         TypeAttr type) {
  if (!value) {
    printer << " : " << type.getValue();
    return;
  }
  printer << " = " << value;
  printPlacement(printer, op, value, type.getValue());
}

LogicalResult GlobalOp::verify() {
  auto type = cast<RankedTensorType>(getType());
  if (getSymName().empty())
    return emitOpError("needs a name");
  if (!type.hasStaticShape())
    return emitOpError() << "needs fixed sizes, but has " << type;
  place::OnAttr placement = place::getPlacement(type);
  if (placement && (placement.isPartial() || placement.getOffloaded()))
    return emitOpError("cannot be partial, or in the host's memory");
  if (ElementsAttr value = getValueAttr()) {
    if (getFromWeights())
      return emitOpError("cannot start both as a value and from the weights");
    if (!isa<DenseIntOrFPElementsAttr>(value) ||
        value.getType() != place::withPlacement(type, {}))
      return emitOpError() << "needs a dense<...> value of type "
                           << place::withPlacement(type, {});
  }
  return verifyTensorType(type, [&] { return emitOpError(); });
}

LogicalResult ReadOp::verifySymbolUses(SymbolTableCollection &tables) {
  auto global =
      tables.lookupNearestSymbolFrom<GlobalOp>(*this, getGlobalAttr());
  if (!global)
    return emitOpError() << "names " << getGlobalAttr()
                         << ", which is no global";
  if ((*this)->hasAttr(place::kSplitAttrName))
    return emitOpError("has 'place.split', which belongs on the global");
  RankedTensorType expected = place::withPlacement(global.getType(), {});
  SmallVector<int64_t> shape(expected.getShape());
  if (auto shard =
          (*this)->getAttrOfType<DenseI64ArrayAttr>(place::kShardAttrName)) {
    if (shard.size() != 3 || shard[0] < 0 || shard[0] >= expected.getRank() ||
        shard[2] < 1)
      return emitOpError() << "has no shard " << shard;
    shape[shard[0]] /= shard[2];
  }
  if (place::withPlacement(getType(), {}) != expected.clone(shape))
    return emitOpError() << "gives " << getType() << ", but " << getGlobalAttr()
                         << " holds " << global.getType();
  return success();
}

LogicalResult ConstantOp::verify() {
  if (!isa<DenseIntOrFPElementsAttr>(getValue()))
    return emitOpError("needs a dense<...> value");
  if (getValue().getType() != place::withPlacement(getType(), {}))
    return emitOpError() << "holds " << getValue().getType() << ", but gives "
                         << getType();
  return success();
}

/// A kernel needs no memory for a constant that has one value.
LogicalResult ConstantOp::canonicalize(ConstantOp op,
                                       PatternRewriter &rewriter) {
  auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
  if (!splat)
    return rewriter.notifyMatchFailure(op, "elements differ");
  rewriter.replaceOpWithNewOp<FullOp>(
      op, op.getType(), cast<TypedAttr>(splat.getSplatValue<Attribute>()));
  return success();
}

LogicalResult FullOp::verify() {
  if (!isa<IntegerAttr, FloatAttr>(getValue()) ||
      getValue().getType() != getType().getElementType())
    return emitOpError() << "needs a number of type "
                         << getType().getElementType() << ", but has "
                         << getValue();
  return success();
}

SmallVector<Factor> FullOp::getFactors() { return getFactorsExcept(*this); }

Value FullOp::buildElement(ElementBuilder &b) { return b.constant(getValue()); }

static Value buildInteger(ElementBuilder &b, const Expr &value) {
  Operation *op = b.getOp();
  return arith::IndexCastOp::create(b.getBuilder(), op->getLoc(),
                                    getElementTypeOrSelf(op->getResult(0)),
                                    b.evaluate(value));
}

LogicalResult IotaOp::verify() {
  return verifyDims(*this, getDimAttr().getInt(), getType().getRank());
}

SmallVector<Factor> IotaOp::getFactors() {
  return getFactorsExcept(*this, getDimAttr().getInt());
}

Value IotaOp::buildElement(ElementBuilder &b) {
  return buildInteger(b, b.getIndex()[getDim()]);
}

SmallVector<SizeCondition> SizeOp::getSizeConditions() {
  SmallVector<SizeCondition> conditions;
  getValue().walk([&](const Expr::Atom &atom) {
    if (atom.kind == Expr::Atom::Kind::FloorDiv)
      conditions.push_back({atom.rhs - 1, "divides by " + atom.rhs.str() +
                                              ", which is not positive"});
  });
  return conditions;
}

SmallVector<Factor> SizeOp::getFactors() { return getFactorsExcept(*this); }

Value SizeOp::buildElement(ElementBuilder &b) {
  return buildInteger(b, getValue());
}

SmallVector<Factor> MaterializeOp::getFactors() {
  return getFactorsExcept(*this);
}

Value MaterializeOp::buildWithDimLast(OpBuilder &builder, int64_t dim,
                                      function_ref<Value(Value)> moved) {
  return cloneWithDimLast(builder, *this, dim, moved)->getResult(0);
}

LogicalResult UpdateOp::verify() {
  if (!isa<BlockArgument>(getTarget()) &&
      !getStoredName(getTarget().getDefiningOp()))
    return emitOpError("may change only an input, a weight or a global");
  if (place::withPlacement(getTarget().getType(), {}) !=
      place::withPlacement(getValue().getType(), {}))
    return emitOpError() << "cannot store " << getValue().getType() << " in "
                         << getTarget().getType();
  for (OpOperand &use : getTarget().getUses())
    if (isa<UpdateOp>(use.getOwner()) && use.getOperandNumber() == 0 &&
        use.getOwner() != *this)
      return emitOpError("changes a target that another update changes too");
  return verifyTensorOp(*this);
}

static ParseResult parseCondition(AsmParser &parser, ExprAttr &slack) {
  Expr lhs, rhs;
  if (parseExpr(parser, lhs) || parser.parseGreater() || parser.parseEqual() ||
      parseExpr(parser, rhs))
    return failure();
  slack = ExprAttr::get(parser.getContext(), lhs - rhs);
  return success();
}

static void printCondition(AsmPrinter &printer, Operation *, ExprAttr slack) {
  printer << slack.getValue() << " >= 0";
}

LogicalResult RequireOp::verify() {
  if (getSymbolBounds(*this).isNonNegative(-1 - getSlack()))
    return emitOpError() << "can never hold: " << getMessage();
  return success();
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/SourceOps.cpp.inc"

void PartitaDialect::addSourceOps() {
  addOperations<
#define GET_OP_LIST
#include "partita/Dialect/Partita/IR/SourceOps.cpp.inc"
      >();
}
