//===- Elementwise.cpp - Imports arith and math ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/UpstreamToPartita/Importer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "partita/Dialect/Partita/IR/Verification.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::upstream;

static FailureOr<DenseElementsAttr>
readResource(Importer &importer, DenseResourceElementsAttr resource) {
  ShapedType type = resource.getType();
  ArrayRef<char> bytes = resource.getData();
  Type element = importer.getType(type, {}).getElementType();
  int64_t expected =
      type.getNumElements() *
      llvm::divideCeilSigned<int64_t>(element.getIntOrFloatBitWidth(), 8);
  if (static_cast<int64_t>(bytes.size()) != expected)
    return importer.refuse()
           << "the resource '" << resource.getRawHandle().getKey() << "' holds "
           << bytes.size() << " bytes, but " << type << " takes " << expected;
  if (element.isInteger(1))
    return DenseElementsAttr::get(
        type, llvm::map_to_vector(bytes, [](char byte) { return byte != 0; }));
  return DenseElementsAttr::getFromRawBuffer(type, bytes);
}

static FailureOr<Value> importConstant(Importer &importer, Attribute value) {
  Type original = cast<TypedAttr>(value).getType();
  if (isa<IntegerAttr, FloatAttr>(value))
    value = DenseElementsAttr::get(RankedTensorType::get({}, original), value);
  FailureOr<DenseElementsAttr> elements = dyn_cast<DenseElementsAttr>(value);
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value))
    elements = readResource(importer, resource);
  if (failed(elements))
    return failure();
  if (!*elements)
    return importer.refuse() << "its value is neither dense nor a resource";

  RankedTensorType type = importer.getType(
      original, llvm::to_vector_of<Expr>(elements->getType().getShape()));
  if (elements->getElementType().isIndex())
    elements =
        DenseElementsAttr::getFromRawBuffer(type, elements->getRawData());
  if (elements->isSplat())
    return importer
        .create<FullOp>(type,
                        cast<TypedAttr>(elements->getSplatValue<Attribute>()))
        .getResult();
  return importer
      .create<ConstantOp>(type, elements->reshape(type),
                          importer.takeConstantName())
      .getResult();
}

/// The partita op that computes the same as `op`, if there is one.
static std::optional<OperationName> findNamesake(Operation *op) {
  StringRef name = op->getName().stripDialect();
  if (isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op))
    name = name.drop_back();
  else if (getElementTypeOrSelf(op->getResult(0)).isInteger(1))
    return std::nullopt;
  else
    name =
        StringSwitch<StringRef>(name)
            .Cases({"addf",  "subf",  "mulf",  "divf",     "remf",
                    "negf",  "absf",  "powf",  "addi",     "subi",
                    "muli",  "absi",  "shli",  "divsi",    "remsi",
                    "maxsi", "minsi", "shrsi", "maximumf", "minimumf"},
                   name.take_front(3))
            .Case("roundeven", "round")
            .Default(isa<math::MathDialect>(op->getDialect()) && name != "round"
                         ? name
                         : "");
  return RegisteredOperationName::lookup(("partita." + name).str(),
                                         op->getContext());
}

/// Only signed and ordered comparisons have a namesake, and "une".
static std::optional<Comparison> findComparison(Operation *op) {
  if (auto floats = dyn_cast<arith::CmpFOp>(op)) {
    StringRef name = stringifyEnum(floats.getPredicate());
    bool matches = name == "une" || (name.starts_with("o") && name != "one");
    return matches ? symbolizeComparison(name.drop_front()) : std::nullopt;
  }
  auto integers = dyn_cast<arith::CmpIOp>(op);
  if (!integers || getElementTypeOrSelf(integers.getLhs()).isInteger(1))
    return std::nullopt;
  StringRef name = stringifyEnum(integers.getPredicate());
  name.consume_front("s");
  return symbolizeComparison(name);
}

static bool isPlainCast(Operation *op, Type from, Type to) {
  if (to.isInteger(1))
    return false;
  if (from.isInteger(1))
    return isa<arith::ExtUIOp, arith::UIToFPOp, arith::IndexCastUIOp>(op);
  return isa<arith::ExtFOp, arith::TruncFOp, arith::ExtSIOp, arith::TruncIOp,
             arith::SIToFPOp, arith::FPToSIOp, arith::IndexCastOp>(op);
}

/// A structured op that applies `op` to each element.
static Value buildPerElement(Importer &importer, Operation *op,
                             ValueRange operands, RankedTensorType type) {
  OpBuilder &builder = importer.builder;
  SmallVector<AffineMap> maps(operands.size(),
                              builder.getMultiDimIdentityMap(type.getRank()));
  auto structured = importer.create<StructuredOp>(
      type, operands, builder.getAffineMapArrayAttr(maps), nullptr, nullptr);
  OpBuilder::InsertionGuard guard(builder);
  Block *body = builder.createBlock(&structured.getBody());
  for (Value operand : operands)
    body->addArgument(getElementTypeOrSelf(operand), op->getLoc());
  Value result;
  // `index` has become i64.
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op)) {
    result = convertScalarToDtype(builder, op->getLoc(), body->getArgument(0),
                                  type.getElementType(),
                                  isa<arith::IndexCastUIOp>(op));
  } else {
    Operation *clone = builder.clone(*op);
    clone->setOperands(body->getArguments());
    result = clone->getResult(0);
    result.setType(type.getElementType());
  }
  importer.create<YieldOp>(result);
  return structured;
}

static Value buildElementwise(Importer &importer, Operation *op,
                              ArrayRef<Value> operands) {
  TensorBuilder b = importer.build();
  Value first = operands.front();
  Type to = importer.getType(op->getResult(0).getType(), {}).getElementType();
  auto type = withSizes(first.getType(), getSizes(first), to);
  if (std::optional<OperationName> name = findNamesake(op))
    return importer.builder
        .create(op->getLoc(), name->getIdentifier(), operands, type)
        ->getResult(0);
  if (std::optional<Comparison> comparison = findComparison(op))
    return b.compare(*comparison, first, operands[1]);
  if (isPlainCast(op, getElementTypeOrSelf(first), to))
    return b.cast(first, to);
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::SelectOp) {
        return b.select(first, operands[1], operands[2]);
      })
      .Case<math::IsInfOp, math::IsFiniteOp>([&](auto) {
        return b.compare(isa<math::IsInfOp>(op) ? Comparison::Eq
                                                : Comparison::Lt,
                         b.map<AbsOp>(first), b.fullLike(first, HUGE_VAL));
      })
      .Case([&](math::FPowIOp) {
        return b.map<PowOp>(first, b.cast(operands[1], to));
      })
      .Case([&](math::ClampFOp) {
        return b.map<MaxOp>(b.map<MinOp>(first, operands[2]), operands[1]);
      })
      .Default([&](Operation *) {
        return buildPerElement(importer, op, operands, type);
      });
}

LogicalResult upstream::importElementwise(Importer &importer, Operation *op) {
  if (!isScalarOpSupported(op) && !isa<math::ClampFOp, math::FPowIOp>(op))
    return importer.refuse() << "Partita has no lowering for it";
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    FailureOr<Value> value = importConstant(importer, constant.getValue());
    if (succeeded(value))
      importer.bind(constant, *value);
    return value;
  }
  SmallVector<Expr> shape;
  for (Value operand : op->getOperands())
    if (shape.empty())
      shape = getSizes(importer.getTensor(operand));
  SmallVector<Value> operands =
      llvm::map_to_vector(op->getOperands(), [&](Value operand) {
        return importer.getTensor(operand, shape);
      });
  importer.bind(op->getResult(0), buildElementwise(importer, op, operands));
  return success();
}
