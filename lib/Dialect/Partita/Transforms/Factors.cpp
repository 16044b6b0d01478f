//===- Factors.cpp - The ways in which an op divides ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/Transforms/Factors.h"

using namespace mlir;
using namespace mlir::partita;

constexpr int64_t kNone = Factor::kNone;

static SmallVector<Factor> getFactors(Operation *op) {
  auto rule = dyn_cast<ShardingRuleOpInterface>(op);
  return rule ? rule.getFactors() : SmallVector<Factor>();
}

static std::optional<Factor>
findFactorIf(Operation *op, const Expr &total,
             function_ref<bool(const Factor &)> matches) {
  auto divides = [&](Value tensor, int64_t dim) {
    return dim == kNone || mod(getSizes(tensor)[dim], total) == 0;
  };
  for (const Factor &factor : getFactors(op))
    if (matches(factor) &&
        llvm::all_of_zip(op->getResults(), factor.resultDims, divides) &&
        llvm::all_of_zip(op->getOperands(), factor.operandDims, divides))
      return factor;
  return std::nullopt;
}

std::optional<Factor> partita::findFactor(OpOperand &operand, int64_t dim,
                                          const Expr &total) {
  return findFactorIf(operand.getOwner(), total, [&](const Factor &factor) {
    return factor.operandDims[operand.getOperandNumber()] == dim;
  });
}

std::optional<Factor> partita::findFactor(OpResult result, int64_t dim,
                                          const Expr &total) {
  return findFactorIf(result.getOwner(), total, [&](const Factor &factor) {
    return factor.resultDims[result.getResultNumber()] == dim;
  });
}

std::string partita::explainWhole(OpOperand &operand, int64_t dim,
                                  const Expr &total) {
  auto rule = dyn_cast<ShardingRuleOpInterface>(operand.getOwner());
  if (rule && !rule.getUnshardableReason().empty())
    return "the op cannot be sharded: " + rule.getUnshardableReason().str();
  if (!findFactor(operand, dim, 1))
    return "the op needs all of that dimension";
  std::optional<Factor> factor = findFactor(operand, dim, total);
  if (!factor)
    return "a dimension that runs along with it is no multiple of " +
           total.str();
  if (factor->combiner != Combiner::Sum)
    return "only sums are combined across devices";
  return "the op is cut along another dimension";
}

RankedTensorType partita::getPartType(Type whole, int64_t dim,
                                      const Expr &share, const Expr &total) {
  SmallVector<Expr> sizes = getSizes(whole);
  if (dim != kNone)
    sizes[dim] = floorDiv(sizes[dim], total) * share;
  return withSizes(whole, sizes);
}

bool partita::isCheapToDivide(Operation *op) {
  return op->hasTrait<IsView>() || isa<CastOp>(op) ||
         (op->getNumOperands() == 0 &&
          getElementCost(op) != ElementCost::Costly);
}

Operation *partita::cloneWith(OpBuilder &builder, Operation *op,
                              ValueRange operands, TypeRange types) {
  Operation *clone = builder.clone(*op);
  clone->setOperands(operands);
  for (auto [result, type] : llvm::zip_equal(clone->getResults(), types))
    result.setType(type);
  return clone;
}
