//===- WorkerMain.cpp - One compilation, in its own process ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CAPI/Messages.h"
#include "Core/Guard.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Place/Transforms/DeviceMap.h"
#include "Options/MapSyntax.h"
#include "Options/Schema.h"
#include "Pipelines/ChooseMap.h"
#include "Pipelines/Phases.h"
#include "Support/DiagnosticCodes.h"
#include "Support/Locations.h"
#include "Support/Nesting.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "partita/Dialect/Partita/IR/Partita.h"
#include "partita/Pipelines/Registration.h"
#include "partita/Support/Remarks.h"
#include "partita/Target/Program.h"
#include "llvm/Support/SourceMgr.h"

#include <csignal>
#include <fcntl.h>
#include <sys/prctl.h>

using namespace mlir;
using namespace mlir::partita;

namespace {
/// What the caller asks for, once it is parsed.
struct Request {
  OwningOpRef<ModuleOp> module;
  PipelineOptions options;
  const llvm::MemoryBuffer *input = nullptr;
  SmallVector<StringRef> entries;
};
} // namespace

static LogicalResult readOptions(MLIRContext &context, Request &request) {
  for (StringRef entry : request.entries) {
    auto [key, value] = entry.split('=');
    const OptionSpec *spec = findOptionSpec(key);
    auto normal = spec ? spec->set(request.options, value)
                       : partita_base::Failure{"does not exist"};
    if (!normal)
      return emitCodedError(UnknownLoc::get(&context),
                            DiagnosticCode::BadOption)
             << "option '" << key << "' " << normal.getFailure().message;
  }
  StringRef remarks = request.options.remarks;
  return remarks.empty() ? success() : enableRemarks(context, remarks);
}

static LogicalResult parse(const std::shared_ptr<llvm::SourceMgr> &sources,
                           llvm::MemoryBufferRef file, MLIRContext &context,
                           Request &request) {
  auto refuse = [&](llvm::Error error) -> LogicalResult {
    return emitError(UnknownLoc::get(&context))
           << file.getBufferIdentifier() << ": " << toString(std::move(error));
  };
  llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> source =
      decodeSource(file);
  if (!source)
    return refuse(source.takeError());
  request.input = sources->getMemoryBuffer(
      sources->AddNewSourceBuffer(std::move(*source), SMLoc()));
  ReadingGuard guard(request.input->getMemBufferRef());
  request.module = parseSourceFile<ModuleOp>(
      sources, ParserConfig(&context, /*verifyAfterParse=*/false));
  if (!request.module)
    return failure();
  if (llvm::Error error = checkNesting(*request.module))
    return refuse(std::move(error));
  return verify(*request.module);
}

/// Refuses a target that the module's code is not for, and warns of options
/// for the phases that it has been through.
static LogicalResult checkOptions(ModuleOp module, Phase first,
                                  PipelineOptions &options) {
  auto warnIf = [&](bool isSet, StringRef name) {
    if (isSet)
      emitWarning(module.getLoc())
          << "option '" << name << "' has no effect on a module that is past "
          << "the phase that reads it";
  };
  if (first > Phase::Place) {
    warnIf(!std::exchange(options.deviceMap, "").empty(), "device-map");
    warnIf(options.microbatches > 1, "microbatches");
    warnIf(options.tensorParallel > 1, "tensor-parallel");
  }
  warnIf(first > Phase::Fuse && options.freeze, "freeze");
  for (auto binary : module.getOps<kernel::BinaryOp>()) {
    bool isForGpu = binary.getChip().starts_with("sm_");
    if (isForGpu != (options.target == Target::Cuda))
      return emitError(module.getLoc())
             << "the module's kernels are compiled for " << binary.getChip()
             << ", so the target must be "
             << (isForGpu ? "cuda or sim" : "host");
  }
  return success();
}

static std::optional<std::string> compile(Request &request) {
  ModuleOp module = *request.module;
  PipelineOptions &options = request.options;
  Phase first = findNextPhase(module);
  if (failed(checkOptions(module, first, options)))
    return std::nullopt;
  bool hasNewMap =
      !options.deviceMap.empty() && !parseStrategy(options.deviceMap);
  if (hasNewMap && failed(place::replaceDeviceMap(
                       module, std::exchange(options.deviceMap, ""))))
    return std::nullopt;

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
        !llvm::is_contained({"target", "chip", "remarks"}, key) &&
        !(hasNewMap && key == "device-map"))
      settings.push_back(entry);

  PassManager pm(module.getContext());
  buildPipelineFrom(first, pm, options);
  if (failed(pm.run(module)))
    return std::nullopt;
  return writeProgram(module, options, source, settings);
}

static std::optional<std::string> plan(Request &request) {
  ModuleOp module = *request.module;
  PipelineOptions &options = request.options;
  if (options.deviceMap.empty())
    options.deviceMap = "auto";
  if (!parseStrategy(options.deviceMap)) {
    emitCodedError(UnknownLoc::get(module.getContext()),
                   DiagnosticCode::BadOption)
        << "to plan, option 'device-map' must be auto, balanced, "
        << "balanced_low_0 or sequential";
    return std::nullopt;
  }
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
    return std::nullopt;
  return place::writeDeviceMap(module, weights);
}

static Tag getTag(Diagnostic &diagnostic) {
  if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
    return Tag::Error;
  if (diagnostic.getSeverity() == DiagnosticSeverity::Remark)
    return Tag::Remark;
  return getCode(diagnostic) == DiagnosticCode::UnknownKey ? Tag::UnknownKey
                                                           : Tag::Warning;
}

/// Answers the request on standard input, on standard output.
extern "C" int partitaWorkerMain() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A caller that ignores this signal would keep us from waiting for ptxas.
  std::signal(SIGCHLD, SIG_DFL);
  exitWithoutMemory();
  int replies = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  auto reply = [&](Tag tag, StringRef bytes) {
    if (writeField(replies, tag, bytes))
      return;
    perror("error: the compiler cannot hand over its result");
    _exit(1);
  };

  Message message;
  if (!message.map(STDIN_FILENO)) {
    perror("error: the compiler cannot read its request");
    return 1;
  }
  Request request;
  StringRef name, text;
  bool onlyPlans = false;
  FieldReader fields = message.getFields();
  while (std::optional<Field> field = fields.next()) {
    if (field->tag == Tag::Name) {
      name = field->bytes;
    } else if (field->tag == Tag::Option) {
      request.entries.push_back(field->bytes);
    } else {
      text = field->bytes;
      onlyPlans = field->tag == Tag::Plan;
    }
  }
  auto sources = std::make_shared<llvm::SourceMgr>();

  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  std::string errors;
  llvm::raw_string_ostream errorStream(errors);
  SourceMgrDiagnosticHandler errorHandler(*sources, &context, errorStream);
  Tag refusal = Tag::Invalid;
  ScopedDiagnosticHandler forward(&context, [&](Diagnostic &diagnostic) {
    bool isError = diagnostic.getSeverity() == DiagnosticSeverity::Error;
    reply(Tag::Place, formatPlace(diagnostic.getLocation()));
    reply(getTag(diagnostic), diagnostic.str());
    if (getCode(diagnostic) == DiagnosticCode::DoesNotFit)
      refusal = Tag::DoesNotFit;
    else if (getCode(diagnostic) == DiagnosticCode::BadOption)
      refusal = Tag::BadOption;
    // Errors go on to the handler that quotes the source.
    return failure(isError);
  });

  std::optional<std::string> result;
  if (succeeded(readOptions(context, request)) &&
      succeeded(parse(sources, {text, name}, context, request))) {
    context.enableMultithreading();
    result = onlyPlans ? plan(request) : compile(request);
  }
  StringRef error = StringRef(errors).rtrim();
  error.consume_front("<unknown>:0: ");
  if (result)
    reply(onlyPlans ? Tag::Map : Tag::Program, *result);
  else
    reply(refusal, error.empty() ? "error: the source is not valid" : error);
  // The caller is waiting, and freeing would only take time.
  _exit(0);
}
