//===- State.h - Steps that change what outlives a call -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_SCHEDULE_IR_STATE_H
#define PARTITA_LIB_DIALECT_SCHEDULE_IR_STATE_H

#include "Dialect/Schedule/IR/Schedule.h"

namespace mlir::partita::schedule {

/// Whether `op` puts back what a scatter has overwritten. It runs only in a
/// call that has failed a check.
inline bool isUndo(Operation *op) {
  if (auto dispatch = dyn_cast<DispatchOp>(op))
    return dispatch.getUndoes();
  auto launch = dyn_cast<LaunchOp>(op);
  return launch && launch.getUndoes();
}

inline bool isState(Value buffer) {
  return isa<InputOp, WeightOp>(buffer.getDefiningOp());
}

inline bool writesState(StepOp step) {
  return llvm::any_of(step.getWrittenBuffers(), isState);
}

inline bool isCheck(StepOp step) {
  return llvm::any_of(step.getWrittenBuffers(), [](Value buffer) {
    return isa<StatusOp>(buffer.getDefiningOp());
  });
}

} // namespace mlir::partita::schedule

#endif // PARTITA_LIB_DIALECT_SCHEDULE_IR_STATE_H
