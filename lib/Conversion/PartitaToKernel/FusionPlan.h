//===- FusionPlan.h - Decides what each kernel computes -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_PARTITATOKERNEL_FUSIONPLAN_H
#define PARTITA_LIB_CONVERSION_PARTITATOKERNEL_FUSIONPLAN_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::partita {

/// A kernel takes the place of one op, its root. It computes every op that the
/// root depends on, back to the results of other kernels and to values that are
/// in memory anyway.
struct KernelPlan {
  /// What it writes: the root's results, then any that it computes on the way.
  SmallVector<Value> results;
  /// A product, then the ops from it to the root. Empty without a product.
  SmallVector<Operation *> epilogue;
  /// If the kernel has reductions: how many of the root's leading dimensions
  /// make up its rows.
  std::optional<unsigned> rowRank;
  /// The ops that are computed once for each row.
  DenseSet<Operation *> rowOps;
  /// The ops of one element that are computed ahead of a vector product.
  DenseSet<Operation *> uniformOps;
};

struct FusionPlan {
  /// Makes the kernel of `root` write `result`, unless it does already.
  void addResult(Operation *root, Value result) {
    if (writers.try_emplace(result, root).second)
      kernels[root].results.push_back(result);
  }

  /// The kernels of a function, by root.
  DenseMap<Operation *, KernelPlan> kernels;
  /// For each value that a kernel writes, that kernel's root.
  DenseMap<Value, Operation *> writers;
};

FusionPlan planFusion(func::FuncOp func);

/// Whether `value` is in memory without any kernel having to write it.
bool isGiven(Value value);

} // namespace mlir::partita

#endif // PARTITA_LIB_CONVERSION_PARTITATOKERNEL_FUSIONPLAN_H
