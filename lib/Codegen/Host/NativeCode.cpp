//===- NativeCode.cpp - Object files and shared objects -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Codegen/Host/NativeCode.h"

#include "lld/Common/Driver.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Object/ELFObjectFile.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/KnownBits.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

/// The link sends lld's call of llvm::cl::ResetAllOptionOccurrences here.
void keepCommandLineOptions() __asm__(
    "__wrap__ZN4llvm2cl25ResetAllOptionOccurrencesEv");
void keepCommandLineOptions() {}

using namespace llvm;
using namespace mlir::partita;

/// Kernels arrive blocked, unrolled and vectorised, so most of -O2 would only
/// cost time. What is left is to clean up and to hoist.
static constexpr StringLiteral optimizations =
    "always-inline,function(early-cse,simplifycfg,"
    "instcombine<no-verify-fixpoint>,reassociate,"
    "loop-mssa(loop-rotate,licm,indvars,loop-deletion),early-cse<memssa>,"
    "instcombine<no-verify-fixpoint>,simplifycfg)";

static Error optimize(Module &module, TargetMachine &machine) {
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager components;
  ModuleAnalysisManager modules;
  PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);

  ModulePassManager passes;
  if (Error error = builder.parsePassPipeline(passes, optimizations))
    return error;
  passes.run(module, modules);
  return Error::success();
}

/// Whether a mask that varies turns off a whole 256-bit part of its load.
static bool hasIdlePart(IntrinsicInst &load, Value *mask) {
  auto *type = cast<FixedVectorType>(load.getType());
  unsigned lanes = type->getNumElements();
  unsigned step = 256 / type->getScalarSizeInBits();
  if (isa<Constant>(mask) || lanes <= step)
    return false;
  for (unsigned first = 0; first < lanes; first += step) {
    APInt part = APInt::getBitsSet(lanes, first, std::min(first + step, lanes));
    if (computeKnownBits(mask, part, SimplifyQuery(load.getDataLayout()))
            .isZero())
      return true;
  }
  return false;
}

/// For AVX2, LLVM 22 turns such a part into a load with no mask. It drops the
/// part instead if a select supplies the inactive lanes.
static void selectIdleLanes(Function &function) {
  for (Instruction &instruction : instructions(function)) {
    auto *load = dyn_cast<IntrinsicInst>(&instruction);
    if (!load || load->getIntrinsicID() != Intrinsic::masked_load)
      continue;
    Value *mask = load->getArgOperand(1), *inactive = load->getArgOperand(2);
    if (!hasIdlePart(*load, mask))
      continue;
    auto *select = SelectInst::Create(mask, load, inactive, "",
                                      std::next(load->getIterator()));
    load->replaceUsesWithIf(select,
                            [&](Use &use) { return use.getUser() != select; });
    load->setArgOperand(2, PoisonValue::get(load->getType()));
  }
}

Expected<std::string> host::compileObject(Module &module, const Chip &chip) {
  std::unique_ptr<TargetMachine> machine = chip.createTargetMachine();
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  for (Function &function : module)
    function.setDoesNotThrow();
  if (Error error = optimize(module, *machine))
    return error;
  for_each(module, selectIdleLanes);

  SmallString<0> object;
  raw_svector_ostream stream(object);
  legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, stream, nullptr,
                                   CodeGenFileType::ObjectFile))
    return createStringError("LLVM cannot emit objects for " + chip.cpu);
  passes.run(module);
  return object.str().str();
}

static Error writeFile(StringRef path, StringRef bytes) {
  return writeToOutput(path, [&](raw_ostream &stream) {
    stream << bytes;
    return Error::success();
  });
}

/// Links `objects` into the shared object `path`, and leaves files beside it.
static Error runLinker(ArrayRef<std::string> objects, const std::string &path,
                       ArrayRef<std::string> extraArguments) {
  SmallVector<std::string> arguments = {"ld.lld",      "--shared", "-Bsymbolic",
                                        "--threads=1", "-o",       path};
  for (auto [index, object] : enumerate(objects)) {
    arguments.push_back(path + std::to_string(index) + ".o");
    if (Error error = writeFile(arguments.back(), object))
      return error;
  }
  append_range(arguments, extraArguments);

  // lld keeps part of its state in globals.
  static std::mutex mutex;
  std::lock_guard<std::mutex> lock(mutex);
  std::string log;
  raw_string_ostream stream(log);
  auto argv = map_to_vector(
      arguments, [](const std::string &argument) { return argument.c_str(); });
  if (lld::lldMain(argv, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode)
    return createStringError(log);
  return Error::success();
}

/// LLVM calls helpers of compiler-rt or libgcc for what a CPU lacks, and the
/// process that loads the kernels may have neither.
static Error checkNeedsNoHelpers(MemoryBufferRef library) {
  auto file = object::ObjectFile::createELFObjectFile(library);
  if (!file)
    return file.takeError();
  for (const object::SymbolRef &symbol :
       cast<object::ELFObjectFileBase>(**file).getDynamicSymbolIterators()) {
    StringRef name = cantFail(symbol.getName());
    if (name.starts_with("__") &&
        (cantFail(symbol.getFlags()) & object::SymbolRef::SF_Undefined))
      return createStringError("the code needs the compiler helper '" + name +
                               "'");
  }
  return Error::success();
}

Expected<std::string> host::linkSharedObject(ArrayRef<std::string> objects,
                                             const Chip &chip) {
  SmallString<128> folder;
  if (std::error_code error = sys::fs::createUniqueDirectory("partita", folder))
    return createStringError("cannot create a temporary folder: " +
                             error.message());
  scope_exit removeFolder([&] { (void)sys::fs::remove_directories(folder); });

  // An empty library under libm's name records the dependence on libm, with no
  // need to find the real one.
  LLVMContext context;
  Module emptyModule("libm", context);
  Expected<std::string> emptyObject = compileObject(emptyModule, chip);
  if (!emptyObject)
    return emptyObject.takeError();
  std::string libm = (folder + "/libm.so").str();
  if (Error error = runLinker(*emptyObject, libm, {"--soname=libm.so.6"}))
    return error;

  std::string path = (folder + "/kernels.so").str();
  if (Error error = runLinker(objects, path, {libm}))
    return error;
  auto library = MemoryBuffer::getFile(path);
  if (!library)
    return createFileError(path, library.getError());
  if (Error error = checkNeedsNoHelpers(**library))
    return error;
  return (*library)->getBuffer().str();
}
