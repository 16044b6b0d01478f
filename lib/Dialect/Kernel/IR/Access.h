//===- Access.h - How kernels move through memory -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_KERNEL_IR_ACCESS_H
#define PARTITA_LIB_DIALECT_KERNEL_IR_ACCESS_H

#include "Dialect/Kernel/IR/Kernel.h"
#include "partita/Support/Bounds.h"

namespace mlir::partita::kernel {

/// Whether `value` is `index`, or is computed from it.
bool dependsOn(Value value, Value index);

/// The ranges of the symbols that a kernel declares.
Bounds getBounds(FuncOp func);

/// The ranges of the symbols and variables in the expression of a load, store
/// or index op, whose operands are `indices`.
Bounds getBounds(Operation *op, ValueRange indices);

/// Describes `expr` over runs of `width` steps of `index`, as
/// Bounds::analyzeRun does. Data that depends on `index` leaves the stride
/// unknown.
Run analyzeRun(Operation *op, const Expr &expr, ValueRange indices, Value index,
               int64_t width);

/// The same for a load, store or index op. A mask is not considered.
template <typename OpTy>
Run analyzeRun(OpTy op, Value index, int64_t width) {
  return analyzeRun(op, op.getExpr(), op.getIndices(), index, width);
}

/// The unmasked load that `region` yields as it is, if there is one.
LoadOp matchPlainLoad(Region &region);

} // namespace mlir::partita::kernel

#endif // PARTITA_LIB_DIALECT_KERNEL_IR_ACCESS_H
