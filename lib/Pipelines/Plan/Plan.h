//===- Plan.h - Chooses a device map --------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_PIPELINES_PLAN_PLAN_H
#define PARTITA_LIB_PIPELINES_PLAN_PLAN_H

#include "Pipelines/Plan/Stages.h"
#include "partita/Pipelines/Pipelines.h"

namespace mlir::partita {

/// Gives `module`, which has been through the graph phase, a device map under
/// which no device needs more than `options` allow. The weights and globals of
/// all functions stay on their devices throughout, and calls take turns with
/// the rest.
LogicalResult planDeviceMap(ModuleOp module, Strategy strategy,
                            const PipelineOptions &options);

} // namespace mlir::partita

#endif // PARTITA_LIB_PIPELINES_PLAN_PLAN_H
