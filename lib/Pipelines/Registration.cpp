//===- Registration.cpp - Registers Partita with MLIR ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Pipelines/Registration.h"

#include "Codegen/Cuda/Cuda.h"
#include "Codegen/Host/Host.h"
#include "Conversion/PartitaToKernel/Passes.h"
#include "Conversion/UpstreamToPartita/Passes.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Kernel/Transforms/Passes.h"
#include "Dialect/Schedule/Transforms/Passes.h"
#include "Pipelines/Admit.h"
#include "Pipelines/ChooseMap.h"
#include "Pipelines/Options.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Transforms/Passes.h"
#include "partita/Dialect/Partita/Transforms/Passes.h"
#include "partita/Dialect/Place/IR/Place.h"
#include "partita/Dialect/Place/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::partita;

void partita::registerDialects(DialectRegistry &registry) {
  registry.insert<arith::ArithDialect, func::FuncDialect, math::MathDialect,
                  PartitaDialect, place::PlaceDialect, kernel::KernelDialect,
                  schedule::ScheduleDialect>();
  func::registerInlinerExtension(registry);
  registerUpstreamDialects(registry);
  registerCudaDialects(registry);
  registerHostCodegenDialects(registry);
}

/// Splits at spaces, except for those within JSON's braces.
static SmallVector<StringRef> splitOptions(StringRef text) {
  SmallVector<StringRef> entries;
  while (!(text = text.ltrim()).empty()) {
    int depth = 0;
    entries.push_back(text.take_until([&](char character) {
      depth += (character == '{') - (character == '}');
      return depth <= 0 && llvm::isSpace(character);
    }));
    text = text.drop_front(entries.back().size());
  }
  return entries;
}

/// Every pipeline takes every option, so that one string serves all phases.
static void registerPipeline(StringRef name, StringRef summary,
                             void (*build)(OpPassManager &,
                                           const PipelineOptions &)) {
  auto parseAndBuild =
      [build](OpPassManager &pm, StringRef text,
              function_ref<LogicalResult(const Twine &)> report) {
        PipelineOptions options;
        for (StringRef entry : splitOptions(text)) {
          auto [key, value] = entry.split('=');
          if (llvm::Error error = setOption(options, key, value))
            return report(toString(std::move(error)));
        }
        build(pm, options);
        return success();
      };
  registerPassPipeline(name, summary, parseAndBuild, [](auto) {});
}

void partita::registerPassesAndPipelines() {
  registerPipeline("partita-graph-pipeline", "Checks, inlines and simplifies",
                   buildGraphPipeline);
  registerPipeline("partita-place-pipeline", "Puts every value on a device",
                   buildPlacePipeline);
  registerPipeline("partita-fuse-pipeline", "Cuts functions into kernels",
                   buildFusePipeline);
  registerPipeline("partita-schedule-pipeline",
                   "Plans memory, streams and events", buildSchedulePipeline);
  registerPipeline("partita-codegen-pipeline",
                   "Compiles kernels for the target", buildCodegenPipeline);
  registerPipeline("partita-pipeline", "Runs all five phases", buildPipeline);
  registerPipeline(kChooseMapPassName, "Plans a device map, or reads one",
                   [](OpPassManager &pm, const PipelineOptions &options) {
                     pm.addPass(createExpandShortFormsPass());
                     pm.addPass(createCheckInputPass({/*isLaterPhase=*/true}));
                     pm.addPass(createChooseMapPass(options));
                   });

  registerPass(createCheckCallsPass);
  registerPass(createExpandShortFormsPass);
  registerUpstreamToPartitaPasses();
  registerPartitaPasses();
  place::registerPlacePasses();
  registerPartitaToKernelPasses();
  kernel::registerKernelPasses();
  schedule::registerSchedulePasses();
  registerCanonicalizer();
  registerCSE();
  registerCudaCodegenPasses();
  registerHostCodegenPasses();
}
