//===- WorkerMain.cpp - One compilation, in its own process ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CAPI/Messages.h"
#include "Core/Guard.h"
#include "Dialect/Place/Transforms/DeviceMap.h"
#include "Pipelines/ChooseMap.h"
#include "Pipelines/Options.h"
#include "Pipelines/Plan/Plan.h"
#include "Support/Locations.h"
#include "Support/Nesting.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "partita/Dialect/Partita/IR/Partita.h"
#include "partita/Pipelines/Registration.h"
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

static LogicalResult parse(const std::shared_ptr<llvm::SourceMgr> &sources,
                           MLIRContext &context, Request &request) {
  for (StringRef entry : request.entries) {
    auto [key, value] = entry.split('=');
    if (llvm::Error error = setOption(request.options, key, value))
      return emitError(UnknownLoc::get(&context), toString(std::move(error)));
  }
  const llvm::MemoryBuffer &input = *request.input;
  auto refuse = [&](llvm::Error error) -> LogicalResult {
    return emitError(UnknownLoc::get(&context))
           << input.getBufferIdentifier() << ": " << toString(std::move(error));
  };
  if (!isBytecode(input.getMemBufferRef()))
    if (llvm::Error error = checkNesting(input.getBuffer()))
      return refuse(std::move(error));
  ReadingGuard guard(input.getMemBufferRef());
  request.module = parseSourceFile<ModuleOp>(
      sources, ParserConfig(&context, /*verifyAfterParse=*/false));
  if (!request.module)
    return failure();
  if (llvm::Error error = checkNesting(*request.module))
    return refuse(std::move(error));
  return verify(*request.module);
}

static std::optional<std::string> compile(Request &request) {
  ModuleOp module = *request.module;
  PipelineOptions &options = request.options;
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
        key != "target" && key != "chip" && !(hasNewMap && key == "device-map"))
      settings.push_back(entry);

  PassManager pm(module.getContext());
  buildPipeline(pm, options);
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
    emitError(UnknownLoc::get(module.getContext()))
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
  while (std::optional<Field> field = message.next()) {
    if (field->tag == Tag::Name) {
      name = field->bytes;
    } else if (field->tag == Tag::Option) {
      request.entries.push_back(field->bytes);
    } else {
      text = field->bytes;
      onlyPlans = field->tag == Tag::Plan;
    }
  }
  text.consume_front("\xEF\xBB\xBF");
  auto sources = std::make_shared<llvm::SourceMgr>();
  request.input = sources->getMemoryBuffer(sources->AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBufferCopy(text, name), SMLoc()));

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
    reply(isError ? Tag::Error : Tag::Warning, diagnostic.str());
    if (saysDoesNotFit(diagnostic))
      refusal = Tag::DoesNotFit;
    // Errors go on to the handler that quotes the source.
    return failure(isError);
  });

  std::optional<std::string> result;
  if (succeeded(parse(sources, context, request))) {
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
