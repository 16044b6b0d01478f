//===- Roots.h - The lowering of each root op -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_ROOTS_H
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_ROOTS_H

#include "Conversion/KernelToVector/KernelBuilder.h"
#include "Dialect/Kernel/IR/PagedOps.h"
#include "Dialect/Kernel/IR/StateScan.h"

namespace mlir::partita::host {

/// Products with no more rows than this are bound by the reading of their right
/// operand, and get a variant of their own.
constexpr int64_t maxFewRows = 4;

/// The extent on which that depends, if the variant is worth having.
std::optional<Expr> getFewRowsExtent(kernel::MatmulOp op);

/// The rows of a product, and how many of them count as few.
struct FewRows {
  Expr extent;
  int64_t most = maxFewRows;
};

/// For a product with a quantised operand: the rows that the next function
/// should take. That one returns false, and emits nothing, for any other.
std::optional<FewRows> getQuantizedRows(kernel::MatmulOp op,
                                        const VectorUnit &unit);
bool lowerQuantizedMatmul(KernelBuilder &b, kernel::MatmulOp op);

Value lowerUniform(KernelBuilder &b, kernel::UniformOp op);
void lowerMap(KernelBuilder &b, kernel::MapOp op);
void lowerRows(KernelBuilder &b, kernel::RowsOp op);
void lowerMatmul(KernelBuilder &b, kernel::MatmulOp op, bool hasFewRows);
void lowerAttention(KernelBuilder &b, kernel::AttentionOp op, bool hasFewRows);
void lowerPagedAttention(KernelBuilder &b, kernel::PagedAttentionOp op);
void lowerChain(KernelBuilder &b, kernel::ChainOp op);
void lowerStateScan(KernelBuilder &b, kernel::StateScanOp op);
void lowerSort(KernelBuilder &b, kernel::SortOp op);
void lowerRecurrence(KernelBuilder &b, kernel::RecurrenceOp op);

} // namespace mlir::partita::host

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_ROOTS_H
