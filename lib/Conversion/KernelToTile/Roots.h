//===- Roots.h - The builders of the kernels' roots -------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_CONVERSION_KERNELTOTILE_ROOTS_H
#define PARTITA_CONVERSION_KERNELTOTILE_ROOTS_H

#include "Conversion/KernelToTile/BlockBuilder.h"
#include "Dialect/Kernel/IR/PagedOps.h"
#include "Dialect/Kernel/IR/StateScan.h"

namespace mlir::partita::tile {

/// The blocks of threads that a kernel is launched with.
struct Grid {
  Expr numBlocks;
  int64_t numThreads = 0;
};

/// Builds all of `func`, with `buildRoot` for the root of each member.
Grid buildMembers(BlockBuilder &b, kernel::FuncOp func,
                  function_ref<void(Operation *)> buildRoot);

/// Computes the scalar with all threads of a launch that has been made.
Value buildUniform(BlockBuilder &b, kernel::UniformOp op);

void buildMap(BlockBuilder &b, kernel::MapOp op);
void buildRows(BlockBuilder &b, kernel::RowsOp op);
void buildStateScan(BlockBuilder &b, kernel::StateScanOp op);
void buildRecurrence(BlockBuilder &b, kernel::RecurrenceOp op);
void buildMatmul(BlockBuilder &b, kernel::MatmulOp op);
void buildAttention(BlockBuilder &b, kernel::AttentionOp op);
void buildChain(BlockBuilder &b, kernel::ChainOp op);

/// The rows of attention's scores that a warp takes. No more than these count
/// as few queries.
constexpr int64_t kRowsPerWarp = 16;
void buildPagedAttention(BlockBuilder &b, kernel::PagedAttentionOp op,
                         bool hasFewQueries);

/// The most rows or columns of a product that `buildMatvec` takes.
constexpr int64_t kMaxVectors = 4;

/// Builds a product with few rows or columns, as `fewAxis` says, whose time is
/// that of reading the other operand once.
void buildMatvec(BlockBuilder &b, kernel::MatmulOp op, unsigned fewAxis);

/// Whether the right operand is a `kernel::QuantizedOperand`, as the three
/// builders below need.
bool hasQuantizedRhs(kernel::MatmulOp op);

/// Returns the most rows that `buildQuantizedMatvec` takes.
int64_t getMaxQuantizedVectors(kernel::MatmulOp op);
void buildQuantizedMatvec(BlockBuilder &b, kernel::MatmulOp op);

/// On tensor cores. The first is the faster up to `kMaxQuantizedFewRows`.
void buildQuantizedFewRows(BlockBuilder &b, kernel::MatmulOp op);
void buildQuantizedMatmul(BlockBuilder &b, kernel::MatmulOp op);
constexpr int64_t kMaxQuantizedFewRows = 32;

} // namespace mlir::partita::tile

#endif // PARTITA_CONVERSION_KERNELTOTILE_ROOTS_H
