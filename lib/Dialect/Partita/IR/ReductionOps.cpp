//===- ReductionOps.cpp - Ops that combine elements -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/IR/Affine.h"
#include "Dialect/Partita/IR/Folding.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "partita/Dialect/Partita/IR/Directives.h"
#include "partita/Dialect/Partita/IR/ElementBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"

using namespace mlir;
using namespace mlir::partita;

//===----------------------------------------------------------------------===//
// ReduceOp and ScanOp
//===----------------------------------------------------------------------===//

LogicalResult ReduceOp::verify() {
  return verifyDims(*this, getDims(), getInput().getType().getRank());
}

LogicalResult ReduceOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  SmallVector<Expr> sizes = getSizes(adaptor.getInput());
  for (int64_t dim : llvm::reverse(adaptor.getDims()))
    sizes.erase(sizes.begin() + dim);
  types.push_back(withSizes(adaptor.getInput().getType(), sizes));
  return success();
}

OpFoldResult ReduceOp::fold(FoldAdaptor) { return foldTo(*this, getInput()); }

SmallVector<Factor> ReduceOp::getFactors() {
  SmallVector<Factor> factors;
  int64_t kept = 0;
  for (int64_t dim : llvm::seq(getInput().getType().getRank()))
    if (llvm::is_contained(getDims(), dim))
      factors.push_back({{dim}, {Factor::kNone}, getCombiner()});
    else
      factors.push_back({{dim}, {kept++}});
  return factors;
}

std::optional<Reduction> ReduceOp::getReduction() {
  SmallVector<Expr> sizes = getSizes(getInput());
  return Reduction{
      getCombiner(),
      llvm::map_to_vector(getDims(), [&](int64_t dim) { return sizes[dim]; })};
}

Access ReduceOp::getAccess(OpOperand &, ArrayRef<Expr> loops, IndexSpace &) {
  size_t count = getDims().size();
  Access access = Access::at(loops.drop_back(count));
  for (auto [dim, at] : llvm::zip(getDims(), loops.take_back(count)))
    access.index.insert(access.index.begin() + dim, at);
  return access;
}

Value ReduceOp::buildElement(ElementBuilder &b) {
  return b.read(getInputMutable());
}

Value ReduceOp::buildWithDimLast(OpBuilder &builder, int64_t dim,
                                 function_ref<Value(Value)> moved) {
  if (!getDims().empty() && getDims().front() <= dim)
    return {};
  return ReduceOp::create(
      builder, getLoc(), getCombiner(), moved(getInput()),
      llvm::map_to_vector(getDims(), [](int64_t old) { return old - 1; }));
}

LogicalResult ScanOp::verify() {
  return verifyDims(*this, getDimAttr().getInt(), getType().getRank());
}

SmallVector<Factor> ScanOp::getFactors() {
  return getFactorsExcept(*this, getDimAttr().getInt());
}

//===----------------------------------------------------------------------===//
// StructuredOp
//===----------------------------------------------------------------------===//

SmallVector<Expr> StructuredOp::getLoopSizes() {
  SmallVector<Expr> sizes = getSizes(getType());
  llvm::append_range(sizes, getReductionSizes().value_or(ArrayRef<Expr>()));
  return sizes;
}

SmallVector<Expr> StructuredOp::getInputIndex(unsigned input,
                                              ArrayRef<Expr> loops) {
  return llvm::map_to_vector(
      cast<AffineMapAttr>(getIndexingMaps()[input]).getValue().getResults(),
      [&](AffineExpr expr) { return evaluateAffine(expr, loops); });
}

LogicalResult StructuredOp::verify() {
  if (getCombiner().has_value() != getReductionSizes().has_value())
    return emitOpError("needs both a combiner and reduction loops, or neither");
  if (getIndexingMaps().size() != getInputs().size())
    return emitOpError() << "has " << getIndexingMaps().size() << " maps for "
                         << getInputs().size() << " inputs";
  SmallVector<Expr> loops = getLoopSizes();
  for (const Expr &size : loops)
    if (size.getConstant().value_or(0) < 0)
      return emitOpError() << "has a loop of size " << size;
  for (auto [index, map, input] : llvm::enumerate(
           getIndexingMaps().getAsValueRange<AffineMapAttr>(), getInputs())) {
    size_t rank = getSizes(input).size();
    if (map.getNumDims() != loops.size() || map.getNumSymbols() != 0 ||
        map.getNumResults() != rank)
      return emitOpError() << "map #" << index << " must take " << loops.size()
                           << " loop indices to " << rank << " dimensions";
    if (!hasOnlyPositiveDivisors(map))
      return emitOpError() << "map #" << index
                           << " may divide only by positive constants";
  }
  return success();
}

LogicalResult StructuredOp::verifyRegions() {
  Block &block = getBody().front();
  SmallVector<Type> elements =
      llvm::map_to_vector(getInputs(), [](Value input) {
        return getScalarType(getElementTypeOrSelf(input));
      });
  if (!llvm::equal(block.getArgumentTypes(), elements))
    return emitOpError() << "body must take (" << elements << ")";
  Type element = getScalarType(getType().getElementType());
  auto yield = dyn_cast<YieldOp>(block.back());
  if (!yield || yield.getValue().getType() != element)
    return emitOpError() << "body must yield " << element;

  for (Operation &op : block.without_terminator()) {
    StringRef dialect = op.getName().getDialectNamespace();
    if ((dialect != "arith" && dialect != "math") ||
        !llvm::all_of(op.getResultTypes(), isElementType))
      return op.emitOpError("cannot be in 'partita.structured', which takes "
                            "'arith' and 'math' ops on tensor elements");
    if (!isScalarOpSupported(&op))
      return op.emitOpError("has no lowering inside 'partita.structured'");
  }
  return success();
}

SmallVector<SizeCondition> StructuredOp::getSizeConditions() {
  SmallVector<SizeCondition> conditions;
  for (auto [number, input, map] : llvm::enumerate(
           getInputs(), getIndexingMaps().getAsValueRange<AffineMapAttr>())) {
    SmallVector<Expr> loops = getLoopSizes();
    AffineMap wider = freeRemainders(map, loops);
    SmallVector<Expr> variables = getVariables(loops.size());
    auto evaluate = [&](AffineExpr expr) {
      return evaluateAffine(expr, variables);
    };
    conditions.append(getAccessConditions(
        *this, input, getInputIndex(number, variables),
        llvm::map_to_vector(wider.getResults(), evaluate), loops));
  }
  return conditions;
}

/// The factor of a loop that each input follows in one whole dimension at most.
static std::optional<Factor> matchLoop(StructuredOp op, int64_t loop) {
  Factor factor{{}, {loop}};
  for (auto [map, input] :
       llvm::zip(op.getIndexingMaps().getAsValueRange<AffineMapAttr>(),
                 op.getInputs())) {
    int64_t &found = factor.operandDims.emplace_back(Factor::kNone);
    for (auto [dim, result, size] :
         llvm::enumerate(map.getResults(), getSizes(input))) {
      if (!result.isFunctionOfDim(loop))
        continue;
      if (found != Factor::kNone || !isa<AffineDimExpr>(result) ||
          size != op.getLoopSizes()[loop])
        return std::nullopt;
      found = static_cast<int64_t>(dim);
    }
  }
  return factor;
}

SmallVector<Factor> StructuredOp::getFactors() {
  SmallVector<Factor> factors;
  for (int64_t loop : llvm::seq(getType().getRank()))
    if (std::optional<Factor> factor = matchLoop(*this, loop))
      factors.push_back(std::move(*factor));
  return factors;
}

std::optional<Reduction> StructuredOp::getReduction() {
  std::optional<Combiner> combiner = getCombiner();
  std::optional<ArrayRef<Expr>> extents = getReductionSizes();
  if (!combiner || !extents)
    return std::nullopt;
  return Reduction{*combiner, SmallVector<Expr>(*extents)};
}

Access StructuredOp::getAccess(OpOperand &operand, ArrayRef<Expr> loops,
                               IndexSpace &) {
  return Access::at(getInputIndex(operand.getOperandNumber(), loops),
                    product(getLoopSizes()) !=
                        product(getSizes(operand.get())));
}

ElementCost StructuredOp::getElementCost() {
  bool isView = !getCombiner() && getInputs().size() == 1 &&
                llvm::hasSingleElement(getBody().front());
  return isView ? ElementCost::Free : ElementCost::Costly;
}

Value StructuredOp::buildElement(ElementBuilder &b) {
  Block &body = getBody().front();
  IRMapping mapping;
  mapping.map(body.getArguments(), b.readOperands());
  for (Operation &original : body.without_terminator()) {
    SmallVector<Value> operands =
        llvm::map_to_vector(original.getOperands(),
                            [&](Value value) { return mapping.lookup(value); });
    Value result = original.getResult(0);
    if (isa<arith::ExtFOp, arith::TruncFOp>(original)) {
      mapping.map(result,
                  b.cast(operands[0], operands[0].getType(), result.getType()));
      continue;
    }
    if (isa<arith::DivSIOp, arith::RemSIOp, arith::FloorDivSIOp,
            arith::CeilDivSIOp>(original))
      operands[1] = b.makeSafeDivisor(operands[0], operands[1], true);
    if (isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(original))
      operands[1] = b.makeSafeDivisor(operands[0], operands[1], false);

    bool computes =
        !isa<arith::ConstantOp, arith::SelectOp, arith::BitcastOp>(original);
    if (computes)
      for (Value &operand : operands)
        operand = b.widen(operand);
    Operation *clone = b.getBuilder().clone(original, mapping);
    clone->setOperands(operands);
    if (computes && isa<Float16Type, BFloat16Type>(result.getType())) {
      clone->getResult(0).setType(b.getBuilder().getF32Type());
      mapping.map(result, b.narrow(clone->getResult(0), result.getType()));
    }
  }
  return mapping.lookup(body.back().getOperand(0));
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/ReductionOps.cpp.inc"

void PartitaDialect::addReductionOps() {
  addOperations<
#define GET_OP_LIST
#include "partita/Dialect/Partita/IR/ReductionOps.cpp.inc"
      >();
}
