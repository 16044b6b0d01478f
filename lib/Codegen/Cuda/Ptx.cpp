//===- Ptx.cpp - Compiles a module to PTX ---------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Codegen/Cuda/Ptx.h"

#include "Codegen/Cuda/Toolkit.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/IPO/Internalize.h"

#include <mutex>

using namespace mlir;
using namespace mlir::partita;

namespace {
struct Chip {
  llvm::StringLiteral name;
  /// A driver refuses PTX that is newer than itself, so this is the version
  /// that introduced the chip.
  llvm::StringLiteral ptxFeature;
};
} // namespace

static constexpr Chip kChips[] = {{"sm_80", "+ptx70"}, {"sm_86", "+ptx71"},
                                  {"sm_87", "+ptx74"}, {"sm_89", "+ptx78"},
                                  {"sm_90", "+ptx78"}, {"sm_90a", "+ptx80"}};

bool cuda::isLaterChip(StringRef chip) {
  unsigned number = 0;
  return chip.consume_front("sm_") && !chip.getAsInteger(10, number) &&
         number >= 100;
}

static const Chip *findChip(StringRef name) {
  if (cuda::isLaterChip(name))
    return kChips;
  const Chip *chip = llvm::find_if(
      kChips, [&](const Chip &known) { return known.name == name; });
  return chip == std::end(kChips) ? nullptr : chip;
}

LogicalResult cuda::verifyChip(StringRef chip, Location loc) {
  if (findChip(chip))
    return success();
  InFlightDiagnostic error = emitError(loc) << "unknown chip '" << chip
                                            << "'; expected one of ";
  llvm::interleaveComma(kChips, error,
                        [&](const Chip &known) { error << known.name; });
  return error << ", or a later one such as sm_100";
}

static void initializeBackEnd() {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  // Only this flag gives shared memory 32-bit addresses, which save registers.
  if (llvm::cl::Option *option =
          llvm::cl::getRegisteredOptions().lookup("nvptx-short-ptr"))
    static_cast<llvm::cl::opt<bool> *>(option)->setValue(true);
}

static std::unique_ptr<llvm::TargetMachine> createMachine(const Chip &chip) {
  static std::once_flag initialized;
  std::call_once(initialized, initializeBackEnd);
  llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string error;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, error)
          ->createTargetMachine(triple, chip.name, chip.ptxFeature, {}, {}));
}

static const llvm::Function *findExternal(const llvm::Module &module) {
  for (const llvm::Function &function : module)
    if (function.isDeclaration() && !function.isIntrinsic() &&
        !function.use_empty())
      return &function;
  return nullptr;
}

/// Returns the place of a call to `callee`, which is that of the user's op.
static Location locateCall(gpu::GPUModuleOp source, StringRef callee) {
  Location loc = source.getLoc();
  source.walk([&](LLVM::CallOp call) {
    if (call.getCallee() == callee)
      loc = call.getLoc();
  });
  return loc;
}

static LogicalResult linkLibdevice(llvm::Module &module,
                                   gpu::GPUModuleOp source) {
  const llvm::Function *needed = findExternal(module);
  if (!needed || !needed->getName().starts_with("__nv_"))
    return success();
  Location loc = locateCall(source, needed->getName());
  std::optional<std::string> path = cuda::findLibdevice();
  if (!path)
    return emitError(loc) << "'" << needed->getName()
                          << "' needs libdevice, which was not found; install "
                             "the CUDA toolkit, or set CUDA_HOME to its folder";

  llvm::SMDiagnostic error;
  std::unique_ptr<llvm::Module> library =
      llvm::getLazyIRFileModule(*path, error, module.getContext());
  if (!library)
    return emitError(loc) << "cannot read '" << *path
                          << "': " << error.getMessage();
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  auto hideImports = [](llvm::Module &linked, const llvm::StringSet<> &names) {
    llvm::internalizeModule(linked, [&](const llvm::GlobalValue &value) {
      return !names.contains(value.getName());
    });
  };
  if (llvm::Linker::linkModules(module, std::move(library),
                                llvm::Linker::LinkOnlyNeeded, hideImports))
    return emitError(loc) << "cannot link '" << *path << "'";
  return success();
}

static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  // The tile level has done these, and knows better.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopUnrolling = false;
  tuning.LoopInterleaving = false;
  tuning.LoopVectorization = false;
  tuning.SLPVectorization = false;

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraphs;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraphs);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraphs, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2)
      .run(module, modules);
}

FailureOr<std::string> cuda::compileToPtx(gpu::GPUModuleOp source,
                                          StringRef chip) {
  if (failed(verifyChip(chip, source.getLoc())))
    return failure();
  std::unique_ptr<llvm::TargetMachine> machine = createMachine(*findChip(chip));
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> module =
      translateModuleToLLVMIR(source, context, source.getName());
  if (!module)
    return failure();
  module->setTargetTriple(machine->getTargetTriple());
  module->setDataLayout(machine->createDataLayout());
  if (failed(linkLibdevice(*module, source)))
    return failure();
  optimize(*module, *machine);
  if (const llvm::Function *external = findExternal(*module))
    return emitError(locateCall(source, external->getName()))
           << "the kernel calls '" << external->getName()
           << "', which nothing defines";

  SmallString<0> ptx;
  llvm::raw_svector_ostream os(ptx);
  llvm::legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, os, nullptr,
                                   llvm::CodeGenFileType::AssemblyFile))
    return source.emitError("LLVM cannot emit PTX");
  passes.run(*module);
  return std::string(ptx);
}
