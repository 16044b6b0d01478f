//===- PartitaAttrs.cpp - The partita dialect and its attributes ----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/DecodeOps.h"
#include "partita/Dialect/Partita/IR/Partita.h"

#include "Dialect/Partita/IR/Scratch.h"
#include "Support/InlineEverywhere.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "partita/Dialect/Partita/IR/PagedOps.h"
#include "partita/Dialect/Partita/IR/SamplingOps.h"
#include "partita/Dialect/Partita/IR/SequenceOps.h"
#include "partita/Dialect/Partita/IR/SlotOps.h"
#include "partita/Dialect/Place/IR/Place.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::partita;

#include "partita/Dialect/Partita/IR/PartitaDialect.cpp.inc"
#include "partita/Dialect/Partita/IR/PartitaEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "partita/Dialect/Partita/IR/PartitaAttrs.cpp.inc"

namespace {
// The `place` dialect is below this one, so its ops get their interfaces here.
struct TransferRule final
    : ShardingRuleOpInterface::ExternalModel<TransferRule, place::TransferOp> {
  SmallVector<Factor> getFactors(Operation *op) const {
    return getFactorsExcept(op);
  }
};

struct TransferLayout final
    : LayoutOpInterface::ExternalModel<TransferLayout, place::TransferOp> {
  Value buildWithDimLast(Operation *op, OpBuilder &builder, int64_t dim,
                         function_ref<Value(Value)> moved) const {
    return cloneWithDimLast(builder, op, dim, moved)->getResult(0);
  }
};

struct CollectiveRule final
    : ShardingRuleOpInterface::ExternalModel<CollectiveRule,
                                             place::CollectiveOp> {
  SmallVector<Factor> getFactors(Operation *op) const {
    return place::spansProcesses(op) ? getFactorsExcept(op)
                                     : SmallVector<Factor>();
  }
};
} // namespace

void PartitaDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "partita/Dialect/Partita/IR/PartitaAttrs.cpp.inc"
      >();
  addInterfaces<InlineEverywhere>();
  place::TransferOp::attachInterface<TransferRule, TransferLayout>(
      *getContext());
  place::CollectiveOp::attachInterface<CollectiveRule>(*getContext());
  addSourceOps();
  addElementwiseOps();
  addShapeOps();
  addIndexOps();
  addReductionOps();
  addLayerOps();
  addQuantizedOps();
  addDecodeOps(*this);
  addSortOps();
  addSlotOps(*this);
  addGroupedOps();
  addGeluOps();
  addSolveOps();
  addRandomOps();
  addPagedOps(*this);
  addSamplingOps(*this);
  addSequenceOps(*this);
}

LogicalResult
PartitaDialect::verifyOperationAttribute(Operation *op,
                                         NamedAttribute attribute) {
  if (attribute.getName() == kMutableAttrName)
    return isa<WeightOp>(op)
               ? success()
               : op->emitOpError("is marked mutable, but is not a weight");
  if (attribute.getName() == kOrderedAttrName)
    return isa<ScatterOp>(op)
               ? success()
               : op->emitOpError("is marked ordered, but is not a scatter");
  if (attribute.getName() == kScratchAttrName)
    return isa<SymbolOpInterface>(op) && op->getNumRegions() == 1
               ? success()
               : op->emitOpError("has scratch state, but is not a function");
  if (attribute.getName() == kUncheckedAttrName ||
      attribute.getName() == kInPlaceAttrName)
    return isa<FunctionOpInterface>(op) ? success()
                                        : op->emitOpError()
                                              << "has " << attribute.getName()
                                              << ", but is not a function";
  if (attribute.getName() == kNoBatchAttrName)
    return isa<FunctionOpInterface>(op)
               ? success()
               : op->emitOpError("has no batch, but is not a function");
  if (attribute.getName() != SymbolsAttrHelper::getNameStr())
    return op->emitOpError() << "has unknown attribute " << attribute.getName();
  if (!isa<SymbolsAttr>(attribute.getValue()))
    return op->emitOpError()
           << "needs a #partita.symbols in " << attribute.getName();
  if (!isa<FunctionOpInterface>(op))
    return op->emitOpError("declares size symbols, but is not a function");
  return success();
}

void partita::walkExprs(Operation *op, function_ref<void(const Expr &)> visit) {
  AttrTypeWalker walker;
  walker.addWalk([&](ExprAttr attr) { visit(attr.getValue()); });
  walker.addWalk(
      [&](SizesAttr attr) { llvm::for_each(attr.getValues(), visit); });
  walker.walk(op->getAttrDictionary());
  for (Type type : op->getResultTypes())
    walker.walk(type);
}

SymbolsAttr partita::getDeclaredSymbols(Operation *op) {
  for (Operation *scope = op; scope; scope = scope->getParentOp())
    if (auto symbols = scope->getAttrOfType<SymbolsAttr>(
            PartitaDialect::SymbolsAttrHelper::getNameStr()))
      return symbols;
  return SymbolsAttr::get(op->getContext(), {}, {}, {});
}

//===----------------------------------------------------------------------===//
// ExprAttr and SizesAttr
//===----------------------------------------------------------------------===//

Attribute ExprAttr::parse(AsmParser &parser, Type) {
  Expr value;
  if (parser.parseLess() || parseExpr(parser, value) || parser.parseGreater())
    return {};
  return get(parser.getContext(), value);
}

void ExprAttr::print(AsmPrinter &printer) const {
  printer << '<' << getValue() << '>';
}

Attribute SizesAttr::parse(AsmParser &parser, Type) {
  SmallVector<Expr> values;
  if (parseExprs(parser, AsmParser::Delimiter::LessGreater, values))
    return {};
  return get(parser.getContext(), values);
}

void SizesAttr::print(AsmPrinter &printer) const {
  printer << '<';
  llvm::interleaveComma(getValues(), printer);
  printer << '>';
}

//===----------------------------------------------------------------------===//
// SymbolsAttr
//===----------------------------------------------------------------------===//

Attribute SymbolsAttr::parse(AsmParser &parser, Type) {
  SMLoc start = parser.getCurrentLocation();
  SmallVector<StringAttr> names;
  SmallVector<int64_t> lowers, uppers;
  auto parseSymbol = [&]() -> ParseResult {
    StringRef name;
    if (parser.parseKeyword(&name))
      return failure();
    names.push_back(parser.getBuilder().getStringAttr(name));
    lowers.push_back(0);
    uppers.push_back(INT64_MAX);
    if (failed(parser.parseOptionalKeyword("in")))
      return success();
    return failure(parser.parseLSquare() ||
                   parser.parseInteger(lowers.back()) || parser.parseComma() ||
                   parser.parseInteger(uppers.back()) || parser.parseRSquare());
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater,
                                     parseSymbol))
    return {};
  return parser.getChecked<SymbolsAttr>(start, parser.getContext(),
                                        ArrayRef(names), ArrayRef(lowers),
                                        ArrayRef(uppers));
}

void SymbolsAttr::print(AsmPrinter &printer) const {
  printer << '<';
  llvm::ListSeparator comma;
  for (auto [name, lower, upper] :
       llvm::zip(getNames(), getLowers(), getUppers())) {
    printer << StringRef(comma) << name.getValue();
    if (lower != 0 || upper != INT64_MAX)
      printer << " in [" << lower << ", " << upper << ']';
  }
  printer << '>';
}

LogicalResult SymbolsAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  ArrayRef<StringAttr> names,
                                  ArrayRef<int64_t> lowers,
                                  ArrayRef<int64_t> uppers) {
  if (lowers.size() != names.size() || uppers.size() != names.size())
    return emitError() << "needs one range for each symbol";
  for (auto [index, name, lower, upper] :
       llvm::enumerate(names, lowers, uppers)) {
    if (isReservedInExprs(name))
      return emitError() << name << " cannot name a symbol";
    if (llvm::is_contained(names.take_front(index), name))
      return emitError() << "symbol " << name << " is declared twice";
    if (lower > upper)
      return emitError() << "symbol " << name << " has the empty range ["
                         << lower << ", " << upper << "]";
  }
  return success();
}
