//===- Interfaces.cpp - How an op describes itself ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/Interfaces.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "partita/Dialect/Partita/IR/Verification.h"

using namespace mlir;
using namespace mlir::partita;

#include "partita/Dialect/Partita/IR/Interfaces.cpp.inc"

static int64_t getRank(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getRank();
}

LogicalResult partita::checkResults(std::optional<Location> location,
                                    StringRef opName, TypeRange inferred,
                                    TypeRange actual, bool mayWiden) {
  // An optional result is for the op's own verifier to check.
  for (size_t number : llvm::seq(std::min(inferred.size(), actual.size()))) {
    Type expected = inferred[number], type = actual[number];
    if (type == expected)
      continue;
    auto report = [&](const auto &...parts) {
      std::string name =
          number == 0 ? "result" : "result #" + std::to_string(number);
      return emitOptionalError(location, "'", opName, "' op ", name, parts...);
    };
    if (getSizes(type) != getSizes(expected))
      return report(" has shape ", formatExprs(getSizes(type)),
                    ", but must have ", formatExprs(getSizes(expected)));
    Type element = getElementTypeOrSelf(type);
    Type narrow = getElementTypeOrSelf(expected);
    if (element != narrow &&
        !(mayWiden && element == getAccumulatorType(narrow)))
      return report(" has elements of ", element, ", but must have ", narrow);
  }
  return success();
}

LogicalResult partita::verifySizeConditions(Operation *op) {
  Bounds bounds = getSymbolBounds(op);
  for (const SizeCondition &condition :
       cast<SizeConditionsOpInterface>(op).getSizeConditions())
    if (bounds.isNonNegative(-1 - condition.slack))
      return op->emitOpError(condition.message);
  return success();
}

SmallVector<Factor> partita::getFactorsExcept(Operation *op,
                                              ArrayRef<int64_t> whole) {
  SmallVector<Factor> factors;
  for (int64_t dim : llvm::seq(getRank(op->getResult(0))))
    if (!llvm::is_contained(whole, dim))
      factors.push_back({SmallVector<int64_t>(op->getNumOperands(), dim),
                         SmallVector<int64_t>(op->getNumResults(), dim)});
  return factors;
}

Factor partita::getFactorOfFirst(Operation *op, int64_t operandDim,
                                 int64_t resultDim) {
  Factor factor{SmallVector<int64_t>(op->getNumOperands(), Factor::kNone),
                SmallVector<int64_t>(op->getNumResults(), resultDim)};
  factor.operandDims.front() = operandDim;
  return factor;
}

Expr partita::countOperations(Operation *op) {
  if (auto costed = dyn_cast<CostOpInterface>(op))
    return costed.countOperations();
  Expr elements;
  for (Value result : op->getResults())
    elements = elements + product(getSizes(result));
  return elements;
}

std::optional<Reduction> partita::getReduction(Operation *op) {
  auto indexing = dyn_cast<IndexingOpInterface>(op);
  return indexing ? indexing.getReduction() : std::nullopt;
}

ElementCost partita::getElementCost(Operation *op) {
  auto elements = dyn_cast<ElementOpInterface>(op);
  return elements ? elements.getElementCost() : ElementCost::Costly;
}

SmallVector<int64_t> partita::getOrderWithDimLast(Value tensor, int64_t dim) {
  auto order = llvm::to_vector(llvm::seq(getRank(tensor)));
  std::rotate(order.begin() + dim, order.begin() + dim + 1, order.end());
  return order;
}

RankedTensorType partita::getTypeWithDimLast(Value tensor, int64_t dim) {
  return withSizes(
      tensor.getType(),
      applyPermutation(getSizes(tensor), getOrderWithDimLast(tensor, dim)));
}

Operation *partita::cloneWithDimLast(OpBuilder &builder, Operation *op,
                                     int64_t dim,
                                     function_ref<Value(Value)> moved) {
  Value result = op->getResult(0);
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return getRank(operand) == getRank(result) ? moved(operand) : operand;
  });
  Operation *clone = builder.clone(*op);
  clone->setOperands(operands);
  clone->getResult(0).setType(getTypeWithDimLast(result, dim));
  return clone;
}
