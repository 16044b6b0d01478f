//===- Cuda.cpp - The CUDA back end's pipeline ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Codegen/Cuda/Cuda.h"

#include "Codegen/Cuda/Passes.h"
#include "Conversion/KernelToTile/Passes.h"
#include "Conversion/PartitaToKernel/Passes.h"
#include "Conversion/TileToGPU/Passes.h"
#include "Dialect/Kernel/Transforms/Passes.h"
#include "Dialect/Schedule/Transforms/Passes.h"
#include "Dialect/Tile/IR/Tile.h"
#include "Dialect/Tile/Transforms/Passes.h"
#include "Transforms/Passes.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/Passes.h"
#include "partita/Dialect/Partita/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::partita;

namespace {
class CudaBackend final : public Backend {
public:
  explicit CudaBackend(StringRef chip) : chip(chip) {}

  void addTensorPasses(OpPassManager &funcs,
                       WeightPolicy weights) const override;
  void addKernelPasses(OpPassManager &pm) const override {
    pm.addPass(schedule::createSplitAttentionPass());
  }
  void addLaunchPasses(OpPassManager &pm) const override;
  void addCodegenPasses(OpPassManager &pm) const override;

private:
  std::string chip;
};
} // namespace

void CudaBackend::addTensorPasses(OpPassManager &funcs,
                                  WeightPolicy weights) const {
  funcs.addPass(createSplitPagedAttentionPass({/*forGpu=*/true}));
  funcs.addPass(
      createDecomposePass({tile::canBuildAttention, /*hasSort=*/false}));
  if (weights.reordersFilters)
    funcs.addPass(createChannelsLastPass({/*forGpu=*/true}));
  if (weights.decodesWhole)
    funcs.addPass(createDecodeOncePass());
  funcs.addPass(createSplitProductsPass());
  funcs.addPass(createHoistChecksPass());
  if (weights.isFrozen)
    funcs.addPass(createPackWeightsPass());
}

void CudaBackend::addLaunchPasses(OpPassManager &pm) const {
  // NVIDIA recommends these workspaces. A later pass reports a bad chip.
  StringRef number = StringRef(chip).substr(StringRef("sm_").size());
  unsigned capability = 0;
  bool isLarge = !number.consumeInteger(10, capability) && capability >= 90;
  pm.addPass(schedule::createFindProductsPass({isLarge ? 32 << 20 : 4 << 20}));
  pm.addPass(schedule::createExpandCollectivesPass());
  pm.addNestedPass<kernel::FuncOp>(kernel::createCollapseLoopsPass());
}

void CudaBackend::addCodegenPasses(OpPassManager &pm) const {
  pm.addPass(tile::createConvertKernelToTilePass(
      {/*hasWarpgroups=*/chip == "sm_90a"}));

  OpPassManager &variant = pm.nest<gpu::GPUModuleOp>();
  variant.addPass(createCanonicalizerPass());
  variant.addPass(createCSEPass());
  variant.addPass(tile::createExpandConversionsPass());
  variant.addPass(tile::createSwizzlePass());
  variant.addPass(tile::createAllocateSharedPass());
  variant.addPass(tile::createConvertTileToGPUPass());
  variant.addPass(createCSEPass());
  variant.addPass(createCudaExpandMathPass());
  variant.addPass(createSCFToControlFlowPass());
  variant.addPass(createCudaConvertToNVVMPass());

  pm.addPass(createCudaEmitBinariesPass({chip}));
}

std::unique_ptr<Backend> partita::createCudaBackend(StringRef chip) {
  return std::make_unique<CudaBackend>(chip);
}

void partita::registerCudaDialects(DialectRegistry &registry) {
  registry.insert<cf::ControlFlowDialect, gpu::GPUDialect, LLVM::LLVMDialect,
                  memref::MemRefDialect, nvgpu::NVGPUDialect, NVVM::NVVMDialect,
                  scf::SCFDialect, tile::TileDialect, vector::VectorDialect>();
}

namespace {
struct Options : PassPipelineOptions<Options> {
  Option<std::string> chip{
      *this, "chip", llvm::cl::desc("The GPU architecture to compile for"),
      llvm::cl::init("sm_80")};
};
} // namespace

void partita::registerCudaCodegenPasses() {
  registerCudaPasses();
  tile::registerKernelToTilePasses();
  tile::registerTilePasses();
  tile::registerTileToGPUPasses();
  PassPipelineRegistration<Options>(
      "cuda-codegen-pipeline", "Compiles kernels to PTX and cubins",
      [](OpPassManager &pm, const Options &options) {
        CudaBackend(options.chip).addCodegenPasses(pm);
      });
}
