//===- EmitBinaries.cpp - Replaces GPU modules by binaries ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Base/Ptxas.h"
#include "Codegen/Cuda/Passes.h"
#include "Codegen/Cuda/Ptx.h"
#include "Codegen/Cuda/Toolkit.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Tile/Transforms/Passes.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Threading.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"

namespace mlir::partita {
#define GEN_PASS_DEF_CUDAEMITBINARIESPASS
#include "Codegen/Cuda/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

namespace {
struct Binary {
  gpu::GPUModuleOp source;
  StringAttr ptx;
  StringAttr cubin;
};

struct EmitBinaries final
    : partita::impl::CudaEmitBinariesPassBase<EmitBinaries> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<kernel::KernelDialect>();
    registerGPUDialectTranslation(registry);
    registerLLVMDialectTranslation(registry);
    registerNVVMDialectTranslation(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(cuda::verifyChip(chip, module.getLoc())))
      return signalPassFailure();
    SmallVector<Binary> binaries;
    for (auto source : module.getOps<gpu::GPUModuleOp>())
      binaries.push_back({source, {}, {}});

    std::optional<std::string> ptxas = partita_base::findPtxas();
    auto compile = [&](Binary &binary) { return emit(binary, ptxas); };
    if (failed(failableParallelForEach(&getContext(), binaries, compile)))
      return signalPassFailure();

    if (failed(setSharedBytes(module)))
      return signalPassFailure();
    for (Binary &binary : binaries) {
      OpBuilder builder(binary.source);
      kernel::BinaryOp::create(
          builder, binary.source.getLoc(), binary.source.getNameAttr(),
          builder.getStringAttr(chip), binary.ptx, binary.cubin, ArrayAttr());
      binary.source.erase();
    }
  }

  LogicalResult emit(Binary &binary, const std::optional<std::string> &ptxas,
                     bool isRetry = false) {
    FailureOr<std::string> ptx = cuda::compileToPtx(binary.source, chip);
    if (failed(ptx))
      return failure();
    cuda::Cubin cubin;
    if (ptxas)
      cubin = cuda::assemblePtx(*ptxas, *ptx, chip, binary.source.getLoc());
    // ptxas spills to fit one more block on a multiprocessor, unless it is told
    // that one will do.
    if (cubin.spills && !isRetry) {
      for (auto kernel : binary.source.getOps<LLVM::LLVMFuncOp>())
        if (!kernel.isExternal())
          kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                          Builder(&getContext()).getI32IntegerAttr(1));
      return emit(binary, ptxas, /*isRetry=*/true);
    }
    binary.ptx = StringAttr::get(&getContext(), *ptx);
    if (!cubin.contents.empty())
      binary.cubin = StringAttr::get(&getContext(), cubin.contents);
    return success();
  }

  /// A launch with too little shared memory would fault, so none is assumed.
  static LogicalResult setSharedBytes(ModuleOp module) {
    SymbolTable symbols(module);
    for (auto entry : module.getOps<kernel::EntryOp>()) {
      for (auto variant : entry.getOps<kernel::VariantOp>()) {
        auto source =
            symbols.lookup<gpu::GPUModuleOp>(variant.getBinary().value_or(""));
        if (!source)
          continue;
        auto bytes =
            source->getAttrOfType<IntegerAttr>(tile::kSharedBytesAttrName);
        if (!bytes)
          return source.emitOpError(
              "has no size of shared memory; run --tile-allocate-shared first");
        variant.setScratch(bytes.getInt());
      }
    }
    return success();
  }
};
} // namespace
