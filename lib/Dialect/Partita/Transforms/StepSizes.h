//===- StepSizes.h - How large steps and their cache are ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_PARTITA_TRANSFORMS_STEPSIZES_H
#define PARTITA_LIB_DIALECT_PARTITA_TRANSFORMS_STEPSIZES_H

#include "Dialect/Partita/IR/StepBuilder.h"
#include "partita/Dialect/Partita/Transforms/Passes.h"

namespace mlir::partita {

/// The most tokens in one step of `forward`.
int64_t chooseStepTokens(func::FuncOp forward,
                         const MakeStepsPassOptions &options);

struct CacheCounts {
  int64_t pages, slots;
};

CacheCounts chooseCacheCounts(func::FuncOp func, const StepCache &cache,
                              const MakeStepsPassOptions &options);

} // namespace mlir::partita

#endif // PARTITA_LIB_DIALECT_PARTITA_TRANSFORMS_STEPSIZES_H
