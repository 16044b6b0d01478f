//===- Pipelines.h - The phases of compilation ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_PIPELINES_PIPELINES_H
#define PARTITA_PIPELINES_PIPELINES_H

#include "mlir/Pass/PassManager.h"
#include "partita/Pipelines/Options.h"

namespace mlir::partita {

/// Each phase runs on a module, and takes what the one before it leaves.
void buildGraphPipeline(OpPassManager &pm, const PipelineOptions &options);
void buildPlacePipeline(OpPassManager &pm, const PipelineOptions &options);
void buildFusePipeline(OpPassManager &pm, const PipelineOptions &options);
void buildSchedulePipeline(OpPassManager &pm, const PipelineOptions &options);
void buildCodegenPipeline(OpPassManager &pm, const PipelineOptions &options);

/// All five phases.
void buildPipeline(OpPassManager &pm, const PipelineOptions &options);

} // namespace mlir::partita

#endif // PARTITA_PIPELINES_PIPELINES_H
