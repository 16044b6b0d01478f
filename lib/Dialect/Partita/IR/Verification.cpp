//===- Verification.cpp - Checks that several ops share -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/Verification.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "partita/Dialect/Partita/IR/Encoding.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::partita;

static bool computesWithElements(Operation *op) {
  auto scatter = dyn_cast<ScatterOp>(op);
  return (scatter && scatter.getAccumulate()) ||
         isa<ArgsortOp, CompareOp, IotaOp, MaxOp, MinOp, ReduceOp, SizeOp,
             SortOp, StructuredOp, TopKOp>(op);
}

LogicalResult partita::verifyTensorOp(Operation *op) {
  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  for (Type type : types)
    if (failed(verifyTensorType(cast<RankedTensorType>(type),
                                [&] { return op->emitOpError(); })))
      return failure();
  if (llvm::any_of(
          types,
          [](Type type) { return isFloat8(getElementTypeOrSelf(type)); }) &&
      computesWithElements(op))
    return op->emitOpError("cannot compute with floats of 8 bits; cast them "
                           "first");
  return place::verifySameMesh(op);
}

LogicalResult partita::verifyPointwise(Operation *op) {
  SmallVector<Expr> sizes = getSizes(op->getResult(0));
  for (auto [index, operand] : llvm::enumerate(op->getOperands()))
    if (failed(verifyShape(op, "operand #" + Twine(index), operand, sizes)))
      return failure();
  return success();
}

LogicalResult partita::verifyShape(Operation *op, const Twine &name,
                                   Value tensor, ArrayRef<Expr> expected) {
  SmallVector<Expr> sizes = getSizes(tensor);
  if (llvm::equal(sizes, expected))
    return success();
  return op->emitOpError() << name << " has shape " << formatExprs(sizes)
                           << ", but must have " << formatExprs(expected);
}

LogicalResult partita::verifyDims(Operation *op, ArrayRef<int64_t> dims,
                                  int64_t rank) {
  for (auto [index, dim] : llvm::enumerate(dims)) {
    if (dim < 0 || dim >= rank)
      return op->emitOpError()
             << "dimension " << dim << " is outside a tensor of rank " << rank;
    if (index > 0 && dim <= dims[index - 1])
      return op->emitOpError() << "dimensions must ascend, but " << dim
                               << " follows " << dims[index - 1];
  }
  return success();
}

LogicalResult partita::verifyCount(Operation *op, StringRef name, size_t count,
                                   size_t rank) {
  if (count == rank)
    return success();
  return op->emitOpError() << "has " << count << " " << name << " for " << rank
                           << " dimensions";
}

bool partita::isScalarOpSupported(Operation *op) {
  if (auto truncation = dyn_cast<arith::TruncFOp>(op))
    return !truncation.getRoundingmode();
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         op->getNumResults() == 1 &&
         !isa<arith::ScalingExtFOp, arith::ScalingTruncFOp, math::ClampFOp,
              math::FPowIOp, math::IPowIOp, math::IsNormalOp>(op);
}

//===----------------------------------------------------------------------===//
// Conditions on sizes
//===----------------------------------------------------------------------===//

Bounds partita::getBounds(SymbolsAttr symbols) {
  Bounds bounds;
  for (auto [name, lower, upper] :
       llvm::zip(symbols.getNames(), symbols.getLowers(), symbols.getUppers()))
    bounds.setSymbol(name, {std::max(lower, -INT64_MAX), upper});
  return bounds;
}

SymbolsAttr partita::filterSymbols(SymbolsAttr symbols,
                                   function_ref<bool(StringAttr)> keep) {
  SmallVector<StringAttr> names;
  SmallVector<int64_t> lowers, uppers;
  for (auto [name, lower, upper] : llvm::zip(
           symbols.getNames(), symbols.getLowers(), symbols.getUppers())) {
    if (!keep(name))
      continue;
    names.push_back(name);
    lowers.push_back(lower);
    uppers.push_back(upper);
  }
  return SymbolsAttr::get(symbols.getContext(), names, lowers, uppers);
}

SmallVector<SizeCondition>
partita::getAccessConditions(Operation *op, Value tensor, ArrayRef<Expr> index,
                             ArrayRef<Expr> wider, ArrayRef<Expr> loops) {
  SmallVector<SizeCondition> conditions;
  Bounds bounds = getSymbolBounds(op);
  // With an empty loop nothing is read, and this factor meets every condition.
  Expr isRun = 1;
  for (auto [position, size] : llvm::enumerate(loops)) {
    bounds.setVariable(position, size);
    isRun = isRun * bounds.simplify(min(size, 1));
  }
  auto getLeast = [&](const Expr &slack) {
    return bounds.isNonNegative(slack)
               ? Expr(0)
               : bounds.getLeastValue(slack).value_or(-1);
  };
  for (auto [dim, at, widerAt, size] :
       llvm::enumerate(index, wider, getSizes(tensor))) {
    std::string message = llvm::formatv(
        "reads outside dimension {0} of its input, whose size is {1}", dim,
        size.str());
    for (const Expr &slack :
         {max(getLeast(at), getLeast(widerAt)),
          max(getLeast(size - 1 - at), getLeast(size - 1 - widerAt))})
      if (!bounds.isNonNegative(slack))
        conditions.push_back({isRun * slack, message});
  }
  return conditions;
}

SmallVector<Expr> partita::getVariables(size_t count) {
  return llvm::map_to_vector(llvm::seq<unsigned>(count), Expr::variable);
}
