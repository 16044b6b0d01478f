//===- Measure.h - The memory that a module needs -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_PIPELINES_PLAN_MEASURE_H
#define PARTITA_LIB_PIPELINES_PLAN_MEASURE_H

#include "mlir/IR/BuiltinOps.h"
#include "partita/Pipelines/Pipelines.h"
#include "partita/Support/Bounds.h"

namespace mlir::partita {

/// The value of a size in the function around `scope`. A symbol is planned for
/// at the value that the user gives; else at the top of its range; else, as it
/// has none, at the bottom.
int64_t evaluateSize(const Expr &size, Operation *scope,
                     const PipelineOptions &options);

/// The most bytes that each device holds under the module's map: what all of
/// the functions keep there, once, and what the hungriest call adds.
FailureOr<DenseMap<int64_t, int64_t>> measurePeaks(ModuleOp module,
                                                   PipelineOptions options);

} // namespace mlir::partita

#endif // PARTITA_LIB_PIPELINES_PLAN_MEASURE_H
