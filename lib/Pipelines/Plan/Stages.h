//===- Stages.h - Cuts a chain of units into stages -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_PIPELINES_PLAN_STAGES_H
#define PARTITA_LIB_PIPELINES_PLAN_STAGES_H

#include "Options/MapSyntax.h"
#include "Pipelines/Plan/Units.h"

namespace mlir::partita {

/// The strategies that accelerate names.
struct Assignment {
  int64_t stage;
  bool isOffloaded;
};

/// Gives each unit a stage, where stage `i` can hold `rooms[i]` bytes of
/// weights and globals. In order of importance: few bytes are offloaded, the
/// slowest stage is fast, and few bytes cross between stages.
SmallVector<Assignment>
assignStages(ArrayRef<Unit> units, ArrayRef<int64_t> rooms, Strategy strategy);

} // namespace mlir::partita

#endif // PARTITA_LIB_PIPELINES_PLAN_STAGES_H
