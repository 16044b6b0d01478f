//===- Phases.h - Tells how far a module has come -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_PIPELINES_PHASES_H
#define PARTITA_LIB_PIPELINES_PHASES_H

#include "partita/Pipelines/Pipelines.h"

namespace mlir::partita {

enum class Phase { Graph, Place, Fuse, Schedule, Codegen, Done };

/// The phase with which to go on, judged by what `module` holds. A source that
/// is placed by hand starts with the first, like any other.
Phase findNextPhase(ModuleOp module);

/// The phases from `first` on.
void buildPipelineFrom(Phase first, OpPassManager &pm,
                       const PipelineOptions &options);

/// Each phase starts with this. It refuses a module that is not ready for
/// `phase`, or is past it, and names the phases to run.
std::unique_ptr<Pass> createCheckPhasePass(Phase phase = Phase::Graph);

/// Ends the place phase, whose ops alone do not tell its output from a source.
std::unique_ptr<Pass> createMarkPlacedPass();

} // namespace mlir::partita

#endif // PARTITA_LIB_PIPELINES_PHASES_H
