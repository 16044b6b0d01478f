//===- Backend.h - What a target adds to the pipelines --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CODEGEN_BACKEND_H
#define PARTITA_LIB_CODEGEN_BACKEND_H

#include "mlir/Pass/PassManager.h"

namespace mlir::partita {

/// What passes may do with the weights.
struct WeightPolicy {
  /// Whether they never change, and so may be packed once.
  bool isFrozen = false;
  /// Whether there is room for a second, reordered copy of each filter.
  bool reordersFilters = false;
  /// Whether there is room to decode one quantised weight at a time.
  bool decodesWhole = false;
};

/// A target and its chip. The pipelines are the same for all targets, but for
/// the passes that these hooks add, in the order in which they stand here.
class Backend {
public:
  virtual ~Backend() = default;

  /// Runs on each placed `func.func`, and leaves only ops that have a kernel.
  virtual void addTensorPasses(OpPassManager &funcs,
                               WeightPolicy weights) const = 0;
  /// Runs on the module once it is cut into kernels and dispatches.
  virtual void addKernelPasses(OpPassManager &) const {}
  /// Runs on the module once it has launches, and before memory is planned.
  virtual void addLaunchPasses(OpPassManager &pm) const = 0;
  /// Replaces each `kernel.func` by an entry and its binaries.
  virtual void addCodegenPasses(OpPassManager &pm) const = 0;
};

} // namespace mlir::partita

#endif // PARTITA_LIB_CODEGEN_BACKEND_H
