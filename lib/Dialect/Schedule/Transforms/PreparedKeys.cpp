//===- PreparedKeys.cpp - Names for what is made from weights -------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Schedule/Transforms/PreparedKeys.h"

#include "llvm/Support/SHA256.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::schedule;

/// Prints what a kernel computes, whatever the command line says of printing.
static void printKernel(Operation *kernel, raw_ostream &os) {
  OwningOpRef<Operation *> copy = kernel->clone();
  SymbolTable::setSymbolName(*copy, "kernel");
  copy->print(os, OpPrintingFlags()
                      .printGenericOpForm()
                      .enableDebugInfo(false)
                      .useLocalScope());
}

StringAttr PreparedKeys::get(Value tensor) {
  if (StringAttr known = keys.lookup(tensor))
    return known;
  Operation *op = tensor.getDefiningOp();
  if (isa<ReshapeOp, FrozenOp>(op))
    return get(op->getOperand(0));

  std::string recipe;
  llvm::raw_string_ostream os(recipe);
  os << op->getName() << cast<OpResult>(tensor).getResultNumber()
     << tensor.getType();
  if (auto weight = dyn_cast<partita::WeightOp>(op))
    os << weight.getNameAttr() << op->getAttr(place::kShardAttrName);
  else if (auto dispatch = dyn_cast<DispatchOp>(op))
    printKernel(symbols.lookup(dispatch.getKernel()), os);
  else if (auto constant = dyn_cast<partita::ConstantOp>(op))
    os << llvm::toStringRef(
        cast<DenseElementsAttr>(constant.getValue()).getRawData());
  else if (auto collective = dyn_cast<place::CollectiveOp>(op))
    os << collective.getKind();
  for (Value operand : op->getOperands())
    os << get(operand);
  std::array<uint8_t, 32> digest =
      llvm::SHA256::hash(llvm::arrayRefFromStringRef(recipe));
  return keys[tensor] = StringAttr::get(
             op->getContext(),
             llvm::toHex(ArrayRef(digest).take_front(16), /*LowerCase=*/true));
}
