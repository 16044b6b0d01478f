//===- Compiler.cpp - C interface to the compiler -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita-c/compiler.h"

#include "Dialect/Place/Transforms/DeviceMap.h"
#include "Pipelines/ChooseMap.h"
#include "Pipelines/Options.h"
#include "Pipelines/Plan/Plan.h"
#include "Support/Locations.h"
#include "Support/Nesting.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Parser/Parser.h"
#include "partita/Dialect/Partita/IR/Partita.h"
#include "partita/Pipelines/Registration.h"
#include "partita/Target/Program.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace mlir::partita;

struct PartitaCompilation {
  std::optional<std::string> program, map;
  std::string error;
  PartitaCompilationErrorCode code = PartitaCompilationErrorNone;
};

namespace {
/// What the caller asks for, once it is parsed.
struct Request {
  OwningOpRef<ModuleOp> module;
  PipelineOptions options;
  const llvm::MemoryBuffer *input;
  ArrayRef<const char *> entries;
};
using Action = LogicalResult (*)(Request &, PartitaCompilation &);
} // namespace

static FailureOr<Request> parse(const std::shared_ptr<llvm::SourceMgr> &sources,
                                ArrayRef<const char *> entries,
                                MLIRContext &context) {
  PipelineOptions options;
  for (StringRef entry : entries) {
    auto [key, value] = entry.split('=');
    if (llvm::Error error = setOption(options, key, value))
      return emitError(UnknownLoc::get(&context), toString(std::move(error)));
  }
  const llvm::MemoryBuffer &input =
      *sources->getMemoryBuffer(sources->getMainFileID());
  if (!isBytecode(input.getMemBufferRef()))
    if (llvm::Error error = checkNesting(input.getBuffer()))
      return emitError(UnknownLoc::get(&context))
             << input.getBufferIdentifier() << ": "
             << toString(std::move(error));
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, &context);
  if (!module)
    return failure();
  return Request{std::move(module), std::move(options), &input, entries};
}

static LogicalResult compile(Request &request, PartitaCompilation &result) {
  ModuleOp module = *request.module;
  PipelineOptions &options = request.options;
  bool hasNewMap =
      !options.deviceMap.empty() && !parseStrategy(options.deviceMap);
  if (hasNewMap && failed(place::replaceDeviceMap(
                       module, std::exchange(options.deviceMap, ""))))
    return failure();

  // The program carries what gives the same program when compiled again.
  std::string source;
  llvm::raw_string_ostream os(source);
  if (hasNewMap || isBytecode(request.input->getMemBufferRef()))
    module->print(os, OpPrintingFlags().enableDebugInfo());
  else
    os << request.input->getBuffer();
  SmallVector<StringRef> settings;
  for (StringRef entry : request.entries)
    if (StringRef key = entry.split('=').first;
        key != "target" && key != "chip" && !(hasNewMap && key == "device-map"))
      settings.push_back(entry);

  PassManager pm(module.getContext());
  buildPipeline(pm, options);
  if (failed(pm.run(module)))
    return failure();
  result.program = writeProgram(module, options, source, settings);
  return success(result.program.has_value());
}

static LogicalResult plan(Request &request, PartitaCompilation &result) {
  ModuleOp module = *request.module;
  PipelineOptions &options = request.options;
  if (options.deviceMap.empty())
    options.deviceMap = "auto";
  if (!parseStrategy(options.deviceMap))
    return emitError(UnknownLoc::get(module.getContext()))
           << "to plan, option 'device-map' must be auto, balanced, "
           << "balanced_low_0 or sequential";
  // The graph phase drops the weights that nothing needs.
  SmallVector<StringAttr> weights;
  module.walk([&](WeightOp weight) {
    if (!place::getPlacement(weight.getType()))
      weights.push_back(weight.getNameAttr());
  });

  PassManager pm(module.getContext());
  buildGraphPipeline(pm, options);
  pm.addPass(createChooseMapPass(options));
  if (failed(pm.run(module)))
    return failure();
  result.map = place::writeDeviceMap(module, weights);
  return success();
}

static PartitaCompilation *run(Action action, StringRef text, const char *name,
                               ArrayRef<const char *> options,
                               PartitaDiagnosticHandler handler,
                               void *userData) {
  auto compilation = std::make_unique<PartitaCompilation>();
  text.consume_front("\xEF\xBB\xBF");
  auto sources = std::make_shared<llvm::SourceMgr>();
  sources->AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBufferCopy(text, name ? name : "<source>"),
      SMLoc());

  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  context.printOpOnDiagnostic(false);
  llvm::raw_string_ostream errors(compilation->error);
  SourceMgrDiagnosticHandler errorHandler(*sources, &context, errors);
  ScopedDiagnosticHandler forward(&context, [&](Diagnostic &diagnostic) {
    bool isError = diagnostic.getSeverity() == DiagnosticSeverity::Error;
    if (handler)
      handler(isError ? PartitaSeverityError : PartitaSeverityWarning,
              formatPlace(diagnostic.getLocation()).c_str(),
              diagnostic.str().c_str(), userData);
    if (saysDoesNotFit(diagnostic))
      compilation->code = PartitaCompilationErrorDoesNotFit;
    // Errors go on to the handler that quotes the source.
    return failure(isError);
  });

  FailureOr<Request> request = parse(sources, options, context);
  if ((failed(request) || failed(action(*request, *compilation))) &&
      compilation->code == PartitaCompilationErrorNone)
    compilation->code = PartitaCompilationErrorInvalid;
  StringRef error = StringRef(compilation->error).rtrim();
  error.consume_front("<unknown>:0: ");
  compilation->error = error.str();
  return compilation.release();
}

PartitaCompilation *partitaCompile(const char *source, size_t sourceSize,
                                   const char *name, const char *const *options,
                                   size_t optionCount,
                                   PartitaDiagnosticHandler handler,
                                   void *userData) {
  return run(compile, {source, sourceSize}, name, {options, optionCount},
             handler, userData);
}

PartitaCompilation *partitaPlan(const char *source, size_t sourceSize,
                                const char *name, const char *const *options,
                                size_t optionCount,
                                PartitaDiagnosticHandler handler,
                                void *userData) {
  return run(plan, {source, sourceSize}, name, {options, optionCount}, handler,
             userData);
}

const char *partitaCompilationGetMap(const PartitaCompilation *compilation) {
  return compilation->map ? compilation->map->c_str() : nullptr;
}

PartitaCompilationErrorCode
partitaCompilationGetErrorCode(const PartitaCompilation *compilation) {
  return compilation->code;
}

const char *partitaCompilationGetError(const PartitaCompilation *compilation) {
  return compilation->code == PartitaCompilationErrorNone
             ? nullptr
             : compilation->error.c_str();
}

const void *partitaCompilationGetProgram(const PartitaCompilation *compilation,
                                         size_t *size) {
  *size = compilation->program ? compilation->program->size() : 0;
  return compilation->program ? compilation->program->data() : nullptr;
}

void partitaCompilationDestroy(PartitaCompilation *compilation) {
  delete compilation;
}
