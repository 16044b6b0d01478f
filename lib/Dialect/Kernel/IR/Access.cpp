//===- Access.cpp - How kernels move through memory -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Kernel/IR/Access.h"

#include "partita/Dialect/Partita/IR/Verification.h"

using namespace mlir;
using namespace mlir::partita;

bool kernel::dependsOn(Value value, Value index) {
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next)
    if (Operation *op = sources[next].getDefiningOp())
      op->walk(
          [&](Operation *part) { sources.insert_range(part->getOperands()); });
  return sources.contains(index);
}

Bounds kernel::getBounds(FuncOp func) {
  return partita::getBounds(func.getSymbols());
}

Bounds kernel::getBounds(Operation *op, ValueRange indices) {
  Bounds bounds = getBounds(op->getParentOfType<FuncOp>());
  for (auto [position, index] : llvm::enumerate(indices))
    if (auto argument = dyn_cast<BlockArgument>(index))
      bounds.setVariable(
          position, getIndexExtents(
                        *argument.getParentRegion())[argument.getArgNumber()]);
  return bounds;
}

Run kernel::analyzeRun(Operation *op, const Expr &expr, ValueRange indices,
                       Value index, int64_t width) {
  unsigned position = indices.size();
  for (auto [at, operand] : llvm::enumerate(indices)) {
    if (operand == index && position == indices.size())
      position = at;
    else if (dependsOn(operand, index))
      return {};
  }
  return getBounds(op, indices).analyzeRun(expr, position, width);
}

kernel::LoadOp kernel::matchPlainLoad(Region &region) {
  auto load = getYieldedValue(region).getDefiningOp<LoadOp>();
  return load && !load.getMask() ? load : nullptr;
}
