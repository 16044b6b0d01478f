//===- OptMain.cpp - The body of partita-opt ------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Core/Guard.h"
#include "Options/MapSyntax.h"
#include "Pipelines/Admit.h"
#include "Pipelines/ChooseMap.h"
#include "Support/Locations.h"
#include "Support/Nesting.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Support/ToolUtilities.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "partita/Pipelines/Registration.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace mlir::partita;

static LogicalResult report(const Twine &message) {
  llvm::WithColor::error(llvm::errs(), "partita-opt") << message << '\n';
  return failure();
}

static std::unique_ptr<llvm::MemoryBuffer> readFile(StringRef path) {
  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> file = openInputFile(path, &error);
  if (!file)
    (void)report(error);
  return file;
}

/// Refuses a file that is beyond the limits. Upstream's driver has no step
/// between parsing and using the IR, so this parses it once beforehand, and
/// leaves all other errors for the driver to find again.
static LogicalResult checkLimits(llvm::MemoryBufferRef file,
                                 const DialectRegistry &registry,
                                 const MlirOptMainConfig &config) {
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.allowUnregisteredDialects(config.shouldAllowUnregisteredDialects());
  context.printOpOnDiagnostic(false);
  ScopedDiagnosticHandler quiet(&context, [](Diagnostic &diagnostic) {
    // Printing is among what may never end.
    (void)diagnostic.str();
    (void)formatPlace(diagnostic.getLocation());
  });
  auto check = [&](std::unique_ptr<llvm::MemoryBuffer> part, raw_ostream &) {
    llvm::SourceMgr sources;
    sources.AddNewSourceBuffer(
        llvm::MemoryBuffer::getMemBufferCopy(part->getBuffer()), SMLoc());
    FallbackAsmResourceMap resources;
    OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(
        sources,
        ParserConfig(&context, /*verifyAfterParse=*/false, &resources));
    if (!module)
      return success();
    if (llvm::Error error = checkNesting(*module))
      return report(file.getBufferIdentifier() + ": " +
                    toString(std::move(error)));
    if (config.shouldVerifyOnParsing())
      (void)verify(*module);
    return success();
  };
  ReadingGuard guard(file);
  return splitAndProcessBuffer(
      llvm::MemoryBuffer::getMemBuffer(file, /*RequiresNullTerminator=*/false),
      check, llvm::nulls(), config.inputSplitMarker());
}

/// Makes the map in a file replace the module's own, before any other pass.
static LogicalResult addDeviceMap(MlirOptMainConfig &config, StringRef path) {
  if (parseStrategy(path))
    return report("--device-map takes a file; to plan a map, write "
                  "--partita-place-pipeline='device-map=" +
                  path + " devices=2'");
  std::unique_ptr<llvm::MemoryBuffer> file = readFile(path);
  if (!file)
    return failure();
  auto map = normalizeDeviceMap(file->getBuffer());
  if (!map)
    return report("the device map " + path + " " + map.getFailure().message);
  PipelineOptions options;
  options.deviceMap = *map;
  config.setPassPipelineSetupFn([flags = config, options](PassManager &pm) {
    pm.addPass(createChooseMapPass(options));
    if (failed(flags.setupPassPipeline(pm)))
      return failure();
    // A textual pipeline replaces the passes before it.
    if (pm.empty() || pm.begin()->getArgument() != kChooseMapPassName)
      return report("--device-map goes with passes that are named by flags, "
                    "not with --pass-pipeline");
    return success();
  });
  return success();
}

/// Upstream's flags hide why a plugin does not load, and carry on without it.
template <typename Plugin, typename Register>
static void loadOrExit(StringRef flag, Register registerPlugin) {
  auto *paths = static_cast<llvm::cl::list<std::string> *>(
      llvm::cl::getRegisteredOptions().lookup(flag));
  paths->setCallback([registerPlugin](const std::string &path) {
    llvm::Expected<Plugin> plugin = Plugin::load(path);
    if (!plugin)
      std::exit(asMainReturnCode(report(toString(plugin.takeError()))));
    registerPlugin(*plugin);
  });
}

static LogicalResult run(int argc, char **argv) {
  static llvm::cl::opt<std::string> deviceMap(
      "device-map", llvm::cl::value_desc("map.json"),
      llvm::cl::desc("A device map that replaces the module's own"));
  DialectRegistry registry;
  registerDialects(registry);
  registerPassesAndPipelines();
  registerTransformsPasses();
  std::string header = registerCLIOptions("Partita's pass driver\n", registry);
  loadOrExit<DialectPlugin>("load-dialect-plugin", [&](DialectPlugin &plugin) {
    plugin.registerDialectRegistryCallbacks(registry);
  });
  loadOrExit<PassPlugin>("load-pass-plugin", [](PassPlugin &plugin) {
    plugin.registerPassRegistryCallbacks();
  });
  auto [inputPath, outputPath] = parseCLIOptions(argc, argv, header);
  auto config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return MlirOptMain(argc, argv, inputPath, outputPath, registry);

  llvm::InitLLVM session(argc, argv);
  exitWithoutMemory();
  config.setPassPipelineSetupFn([flags = config](PassManager &pm) {
    pm.addPass(createExpandShortFormsPass());
    return flags.setupPassPipeline(pm);
  });
  std::unique_ptr<llvm::MemoryBuffer> file = readFile(inputPath);
  if (!file)
    return failure();
  auto input = decodeSource(*file);
  if (!input)
    return report(inputPath + ": " + toString(input.takeError()));
  if (failed(checkLimits(**input, registry, config)) ||
      (!deviceMap.empty() && failed(addDeviceMap(config, deviceMap))))
    return failure();
  std::string result;
  llvm::raw_string_ostream resultStream(result);
  bool isFile = outputPath != "-";
  if (failed(MlirOptMain(isFile ? static_cast<raw_ostream &>(resultStream)
                                : llvm::outs(),
                         std::move(*input), registry, config)))
    return failure();
  if (!isFile)
    return success();
  // The file is replaced only now, so that an error leaves the old one.
  llvm::Error error = llvm::writeToOutput(outputPath, [&](raw_ostream &os) {
    os << result;
    return llvm::Error::success();
  });
  return error ? report(toString(std::move(error))) : success();
}

extern "C" int partitaOptMain(int argc, char **argv) {
  return asMainReturnCode(run(argc, argv));
}
