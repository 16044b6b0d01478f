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
#include "Options/Schema.h"
#include "Pipelines/Admit.h"
#include "Pipelines/ChooseMap.h"
#include "Pipelines/Phases.h"
#include "Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Transforms/Passes.h"
#include "partita/Dialect/Partita/Transforms/Passes.h"
#include "partita/Dialect/Place/IR/Place.h"
#include "partita/Dialect/Place/Transforms/Passes.h"

#include <deque>

using namespace mlir;
using namespace mlir::partita;

void partita::registerDialects(DialectRegistry &registry) {
  registry.insert<arith::ArithDialect, func::FuncDialect, math::MathDialect,
                  PartitaDialect, place::PlaceDialect, kernel::KernelDialect,
                  schedule::ScheduleDialect>();
  func::registerInlinerExtension(registry);
  registerKernelModels(registry);
  registerUpstreamDialects(registry);
  registerCudaDialects(registry);
  registerHostCodegenDialects(registry);
}

namespace {
/// Checks an option against the schema, and keeps its normal spelling.
struct SchemaParser final : llvm::cl::parser<std::string> {
  using parser::parser;

  bool parse(llvm::cl::Option &option, StringRef, StringRef text,
             std::string &value) {
    const OptionSpec &spec = *findOptionSpec(option.ArgStr);
    // MLIR takes the braces off a value, those of a JSON object too.
    bool wasObject =
        text.empty() ? option.ValueStr == "JSON" : text.starts_with("\"");
    PipelineOptions unused;
    auto normal =
        spec.set(unused, wasObject ? ("{" + text + "}").str() : text.str());
    if (!normal)
      return option.error(normal.getFailure().message);
    value = *normal;
    return false;
  }
};

/// Every pipeline takes every option, so that one string serves all phases.
class SchemaOptions : public PassPipelineOptions<SchemaOptions> {
public:
  SchemaOptions() {
    for (const OptionSpec &spec : getOptionSpecs()) {
      // Remarks are the driver's to turn on, with --remarks-filter.
      if (StringRef(spec.name) == "remarks")
        continue;
      StringRef valueName = spec.valueName;
      values.emplace_back(*this, spec.name, llvm::cl::desc(spec.help),
                          llvm::cl::value_desc(valueName.trim("[]")),
                          valueName.starts_with("[") ? llvm::cl::ValueOptional
                                                     : llvm::cl::ValueRequired);
    }
  }

  PipelineOptions get() const {
    PipelineOptions options;
    for (const auto &value : values)
      if (value.hasValue())
        (void)findOptionSpec(value.ArgStr)->set(options, value);
    return options;
  }

private:
  std::deque<Option<std::string, SchemaParser>> values;
};
} // namespace

static void registerPipeline(StringRef name, StringRef summary,
                             void (*build)(OpPassManager &,
                                           const PipelineOptions &)) {
  PassPipelineRegistration<SchemaOptions>(
      name, summary, [build](OpPassManager &pm, const SchemaOptions &options) {
        build(pm, options.get());
      });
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
                     pm.addPass(createCheckPhasePass(Phase::Place));
                     pm.addPass(createExpandShortFormsPass());
                     pm.addPass(createCheckInputPass({/*isLaterPhase=*/true}));
                     pm.addPass(createChooseMapPass(options));
                   });

  registerPass(createCheckCallsPass);
  registerPass([] { return createCheckPhasePass(); });
  registerPass(createMarkPlacedPass);
  registerPass(createExpandShortFormsPass);
  registerUpstreamToPartitaPasses();
  registerPartitaPasses();
  place::registerPlacePasses();
  registerPartitaToKernelPasses();
  registerTargetTransformsPasses();
  kernel::registerKernelPasses();
  schedule::registerSchedulePasses();
  registerCanonicalizer();
  registerCSE();
  registerCudaCodegenPasses();
  registerHostCodegenPasses();
}
