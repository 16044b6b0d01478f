//===- Pipelines.cpp - The phases of compilation --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Pipelines/Pipelines.h"

#include "Codegen/Cuda/Cuda.h"
#include "Codegen/Host/Host.h"
#include "Conversion/PartitaToKernel/Passes.h"
#include "Conversion/UpstreamToPartita/Passes.h"
#include "Dialect/Kernel/Transforms/Passes.h"
#include "Dialect/Schedule/Transforms/Passes.h"
#include "Options/Chips.h"
#include "Pipelines/Admit.h"
#include "Pipelines/ChooseMap.h"
#include "Pipelines/Phases.h"
#include "Support/Saturating.h"
#include "Transforms/Passes.h"
#include "mlir/Transforms/Passes.h"
#include "partita/Dialect/Partita/Transforms/Passes.h"
#include "partita/Dialect/Place/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::partita;

static std::unique_ptr<Backend> createBackend(const PipelineOptions &options) {
  switch (options.target) {
  case Target::Host:
    return createHostBackend(getChip(options),
                             /*isBatchInvariant=*/!options.steps.empty());
  case Target::Cuda:
    return createCudaBackend(getChip(options));
  }
  llvm_unreachable("unknown target");
}

static void addStepPasses(OpPassManager &pm, const PipelineOptions &options) {
  MakeStepsPassOptions steps;
  auto read = [&](const char *key, int64_t &count) {
    if (auto found = options.steps.find(key); found != options.steps.end())
      count = found->second;
  };
  read("context", steps.context);
  read("cache_tokens", steps.cacheTokens);
  read("cache_bytes", steps.cacheBytes);
  read("cache_bits", steps.cacheBits);
  read("page_tokens", steps.pageTokens);
  read("slots", steps.slots);
  read("step_tokens", steps.stepTokens);
  read("memory_bytes", steps.memoryBytes);
  int64_t allowed = 0;
  for (auto [device, bytes] : options.maxMemory) {
    allowed = saturatingAdd(allowed, bytes);
    if (bytes > 0 && (steps.deviceBytes == 0 || bytes < steps.deviceBytes))
      steps.deviceBytes = bytes;
  }
  if (allowed > 0)
    steps.memoryBytes = allowed;
  pm.addNestedPass<func::FuncOp>(createAbsorbLatentsPass());
  pm.addNestedPass<func::FuncOp>(createNarrowToRowsPass());
  pm.addPass(createMakeStepsPass(steps));
}

void partita::buildGraphPipeline(OpPassManager &pm,
                                 const PipelineOptions &options) {
  pm.addPass(createCheckPhasePass(Phase::Graph));
  pm.addPass(createExpandShortFormsPass());
  pm.addPass(createSymbolDCEPass());
  pm.addPass(createCheckCallsPass());
  // Nothing may fold before the sizes that folding relies on are required.
  pm.addPass(createInlinerPass({}, [](OpPassManager &) {}));
  pm.addPass(createSymbolDCEPass());
  pm.addPass(createImportUpstreamPass());
  pm.addPass(createCheckInputPass());
  OpPassManager &funcs = pm.nest<func::FuncOp>();
  funcs.addPass(createRequireSizesPass());
  funcs.addPass(createCanonicalizerPass());
  funcs.addPass(createCSEPass());
  funcs.addPass(createRecognizeMasksPass());
  if (!options.steps.empty())
    addStepPasses(pm, options);
  pm.addNestedPass<func::FuncOp>(createCanonicalizerPass());
  pm.addNestedPass<func::FuncOp>(createCSEPass());
}

void partita::buildPlacePipeline(OpPassManager &pm,
                                 const PipelineOptions &options) {
  pm.addPass(createCheckPhasePass(Phase::Place));
  pm.addPass(createExpandShortFormsPass());
  pm.addPass(createCheckInputPass({/*isLaterPhase=*/true}));
  if (!options.deviceMap.empty())
    pm.addPass(createChooseMapPass(options));
  pm.addPass(place::createCheckMapPass());
  if (options.microbatches > 1)
    pm.addNestedPass<func::FuncOp>(
        place::createMicrobatchPass({options.microbatches}));
  pm.addPass(place::createPropagatePass({options.tensorParallel}));
  pm.addNestedPass<func::FuncOp>(place::createInterleavePass());
  pm.addPass(place::createShardPass());
  pm.addNestedPass<func::FuncOp>(place::createPartitionPass());
  pm.addPass(createMarkPlacedPass());
}

void partita::buildFusePipeline(OpPassManager &pm,
                                const PipelineOptions &options) {
  pm.addPass(createCheckPhasePass(Phase::Fuse));
  std::unique_ptr<Backend> backend = createBackend(options);
  pm.addPass(createExpandShortFormsPass());
  if (options.freeze)
    pm.addPass(createMarkMutablePass());
  pm.addNestedPass<func::FuncOp>(createShareLogSumExpPass());
  // Reordered filters are a second copy, which a limit has better uses for.
  backend->addTensorPasses(pm.nest<func::FuncOp>(),
                           {options.freeze,
                            options.freeze && options.maxMemory.empty(),
                            options.maxMemory.empty()});
  pm.addPass(createFusePass());
  backend->addKernelPasses(pm);
  OpPassManager &kernels = pm.nest<kernel::FuncOp>();
  kernels.addPass(createCSEPass());
  kernels.addPass(kernel::createCollapseLoopsPass());
  pm.addPass(kernel::createDeduplicatePass());
}

void partita::buildSchedulePipeline(OpPassManager &pm,
                                    const PipelineOptions &options) {
  pm.addPass(createCheckPhasePass(Phase::Schedule));
  pm.addPass(schedule::createBufferizePass());
  pm.addPass(schedule::createGroupLaunchesPass());
  createBackend(options)->addLaunchPasses(pm);
  pm.addPass(kernel::createDeduplicatePass());
  OpPassManager &funcs = pm.nest<schedule::FuncOp>();
  funcs.addPass(schedule::createBucketPass({options.bucketBytes}));
  funcs.addPass(schedule::createPrefetchPass());
  funcs.addPass(schedule::createPlanMemoryPass());
  funcs.addPass(schedule::createSynchronizePass());
  funcs.addPass(schedule::createVerifyPass());
}

void partita::buildCodegenPipeline(OpPassManager &pm,
                                   const PipelineOptions &options) {
  pm.addPass(createCheckPhasePass(Phase::Codegen));
  pm.addNestedPass<kernel::FuncOp>(kernel::createExpandGeluPass());
  createBackend(options)->addCodegenPasses(pm);
}

void partita::buildPipeline(OpPassManager &pm, const PipelineOptions &options) {
  buildPipelineFrom(Phase::Graph, pm, options);
}
