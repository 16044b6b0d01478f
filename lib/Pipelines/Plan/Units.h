//===- Units.h - A model as a chain of units to place ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_PIPELINES_PLAN_UNITS_H
#define PARTITA_LIB_PIPELINES_PLAN_UNITS_H

#include "Dialect/Place/Transforms/DeviceMap.h"
#include "mlir/IR/BuiltinOps.h"
#include "partita/Support/Bounds.h"

#include <map>

namespace mlir::partita {

/// The weights of one module, and the ops from their first use up to the first
/// use of the next unit's.
struct Unit {
  SmallVector<StringRef> weights;
  /// Other modules whose ops use these weights.
  SetVector<StringRef> borrowers;
  int64_t weightBytes = 0;
  /// The bytes of the globals that these ops are the first to use.
  int64_t globalBytes = 0;
  /// Where the weights have to stay; null if they may go anywhere.
  place::OnAttr pin;
  /// Time, in floating-point operations and their equal in memory traffic.
  double work = 0;
  /// The bytes that would cross between devices if a stage began here.
  int64_t bytesIn = 0;
  /// Whether a repeated block, such as "layers.3", begins or has ended here.
  bool startsBlock = true;
  bool isTrained = false;
};

/// The value of a size, with each symbol at the value that is planned for.
using SizeEvaluator = function_ref<int64_t(const Expr &, Operation *scope)>;

/// The units of all functions, in order of use. Weights that their types place
/// are in none. `trained` is as in PipelineOptions.
SmallVector<Unit, 0> findUnits(ModuleOp module, SizeEvaluator evaluate,
                               const std::map<std::string, int64_t> &trained,
                               const place::DeviceMap &pins);

} // namespace mlir::partita

#endif // PARTITA_LIB_PIPELINES_PLAN_UNITS_H
