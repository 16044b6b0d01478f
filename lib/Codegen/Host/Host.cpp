//===- Host.cpp - The host back end ---------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Codegen/Host/Host.h"

#include "Codegen/Host/Chip.h"
#include "Codegen/Host/Passes.h"
#include "Conversion/KernelToVector/KernelToVector.h"
#include "Dialect/Schedule/Transforms/Passes.h"
#include "Transforms/Passes.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "partita/Dialect/Partita/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::partita;

namespace {
#define GEN_PASS_REGISTRATION
#include "Codegen/Host/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "Conversion/KernelToVector/Passes.h.inc"

struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<std::string> chip{*this, "chip",
                           llvm::cl::desc("'native' or LLVM's name of a CPU"),
                           llvm::cl::init("native")};
};

class HostBackend final : public Backend {
public:
  /// An unknown chip is left for the last pass to report.
  explicit HostBackend(StringRef chipName, bool isBatchInvariant = false)
      : chipName(chipName), isBatchInvariant(isBatchInvariant),
        chip(llvm::expectedToOptional(host::Chip::get(chipName))
                 .value_or(host::Chip())) {}

  void addTensorPasses(OpPassManager &funcs,
                       WeightPolicy weights) const override;
  void addLaunchPasses(OpPassManager &pm) const override {
    pm.addPass(schedule::createExpandCollectivesPass({/*sharesMemory=*/true}));
  }
  void addCodegenPasses(OpPassManager &pm) const override;

private:
  std::string chipName;
  bool isBatchInvariant;
  host::Chip chip;
};
} // namespace

void HostBackend::addTensorPasses(OpPassManager &funcs,
                                  WeightPolicy weights) const {
  funcs.addPass(createSplitPagedAttentionPass());
  funcs.addPass(createDecomposePass());
  if (weights.reordersFilters)
    funcs.addPass(createChannelsLastPass());
  // Batch-invariant products read their weights in place.
  host::VectorUnit unit{chip.vectorBits, chip.vectorRegisters};
  if (weights.isFrozen)
    funcs.addPass(
        createPackWeightsPass({isBatchInvariant ? 0 : unit.getPanelWidth()}));
}

void HostBackend::addCodegenPasses(OpPassManager &pm) const {
  pm.addPass(createConvertKernelToVectorPass(
      {chip.vectorBits, chip.vectorRegisters, chip.hasAVX2, chip.hasFastBF16Dot,
       isBatchInvariant, chip.hasVNNI}));
  OpPassManager &kernels = pm.nest<ModuleOp>();
  kernels.addPass(createHostExpandMathPass());
  kernels.addPass(createHostExpandHalfFloatsPass({chip.convertsF16}));
  kernels.addPass(createCSEPass());
  kernels.addPass(createHostToLLVMPass());
  kernels.addPass(createReconcileUnrealizedCastsPass());
  pm.addPass(createHostEmitBinaryPass({chipName}));
}

std::unique_ptr<Backend> partita::createHostBackend(StringRef chip,
                                                    bool isBatchInvariant) {
  return std::make_unique<HostBackend>(chip, isBatchInvariant);
}

void partita::registerHostCodegenDialects(DialectRegistry &registry) {
  registry.insert<LLVM::LLVMDialect, memref::MemRefDialect, scf::SCFDialect,
                  vector::VectorDialect>();
}

void partita::registerHostCodegenPasses() {
  registerHostPasses();
  registerKernelToVectorPasses();
  PassPipelineRegistration<PipelineOptions>(
      "host-codegen-pipeline", "Compiles kernels into a shared object",
      [](OpPassManager &pm, const PipelineOptions &options) {
        HostBackend(options.chip).addCodegenPasses(pm);
      });
}
