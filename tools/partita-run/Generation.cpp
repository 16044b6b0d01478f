//===- Generation.cpp - Generates tokens with an engine -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita-run/Generation.h"

#include "Runtime/Session/Safetensors.h"
#include "partita-run/Arguments.h"
#include "partita-run/InlineTensor.h"
#include "partita-run/Loading.h"
#include "partita-run/Npy.h"
#include "partita-run/ProgramFile.h"
#include "partita-run/Reports.h"
#include "partita-run/SavedEngine.h"

#include <algorithm>

namespace partita::tools {

using Tokens = std::vector<int64_t>;

template <typename Element>
static Tokens widen(const Tensor &tensor) {
  const auto *first = reinterpret_cast<const Element *>(tensor.getData());
  return {first, first + tensor.getElementCount()};
}

static Tokens readPrompt(const std::string &spec) {
  Tensor tensor = readInput({}, spec).clone();
  const std::vector<int64_t> &shape = tensor.shape;
  if (tensor.getElementCount() == 0)
    failArgument(spec, ": the prompt is empty");
  if (shape.size() == 1 || (shape.size() == 2 && shape.front() == 1)) {
    if (tensor.dtype == PartitaI64)
      return widen<int64_t>(tensor);
    if (tensor.dtype == PartitaI32)
      return widen<int32_t>(tensor);
  }
  failArgument(spec, ": a prompt is one row of i64 or i32, but this is ",
               printType(shape, tensor.dtype),
               "; give each prompt an --input of its own");
}

static LoadedModel loadFiles(const SavedEngine::Files &files,
                             RunOptions options) {
  options.model = files.program;
  options.weights = {files.weights};
  return loadModel(readProgramFile(options), options);
}

static std::shared_ptr<PartitaEngine> createEngine(const SavedEngine &saved,
                                                   RunOptions options) {
  if (!options.weights.empty())
    failArgument(options.model, " has its own weights; leave out --weights");
  if (options.compile.target.empty())
    options.compile.target = saved.target;
  if ((options.compile.target == "host") != (saved.target == "host"))
    failArgument(options.model, " was saved for ", saved.target,
                 "; `partita save --target=", options.compile.target,
                 "` converts it");
  LoadedModel model = loadFiles(saved.model, options), draft;
  if (saved.draft == SavedEngine::Draft::Model)
    draft = loadFiles(saved.draftModel, options);
  PartitaEngineOptions settings = {.structSize = sizeof(settings),
                                   .draftProgram = draft.program.get(),
                                   .draftParameters = draft.parameters.get(),
                                   .draftsNgrams = saved.draft ==
                                                   SavedEngine::Draft::Ngrams};
  return make(partitaEngineCreate, partitaEngineDestroy, model.program.get(),
              model.parameters.get(), &settings);
}

static std::shared_ptr<PartitaEngine> createEngine(const RunOptions &options) {
  LoadedModel model = loadModel(readProgramFile(options), options);
  return withPlace(options.model, [&] {
    return make(partitaEngineCreate, partitaEngineDestroy, model.program.get(),
                model.parameters.get(), nullptr);
  });
}

static Tensor readOutput(PartitaRequest *request, int64_t capacity) {
  partitaRequestWait(request, PARTITA_UNLIMITED, /*milliseconds=*/-1);
  Tensor tensor = Tensor::allocate(PartitaI64, {capacity});
  auto *tokens = reinterpret_cast<int64_t *>(tensor.getData());
  int64_t count = 0;
  // The read after a failed request's last token gives its error.
  for (PartitaProgress progress = {}; progress.finish == PartitaFinishNone ||
                                      progress.finish == PartitaFinishFailed;
       count += progress.count)
    check(partitaRequestRead(request, capacity - count, tokens + count, nullptr,
                             &progress));
  return {PartitaI64, {count}, tensor.bytes.slice(0, count * sizeof(int64_t))};
}

static std::vector<Tensor> runRequests(PartitaEngine *engine,
                                       std::span<const Tokens> prompts,
                                       const Tokens &stopTokens,
                                       const GenerationOptions &flags) {
  std::vector<PartitaRequestOptions> settings(prompts.size(), flags.request);
  for (size_t index = 0; PartitaRequestOptions &request : settings) {
    request.prompt = prompts[index].data();
    request.promptSize = std::ssize(prompts[index++]);
    request.maxNewTokens = *flags.newTokens;
    request.stopTokens = stopTokens.data();
    request.stopTokenCount = std::ssize(stopTokens);
  }
  std::vector<PartitaRequest *> started(prompts.size());
  check(partitaEngineSubmit(engine, settings.data(), std::ssize(settings),
                            started.data()));
  std::vector<std::shared_ptr<PartitaRequest>> requests;
  for (PartitaRequest *request : started)
    requests.emplace_back(request, partitaRequestDestroy);
  int64_t capacity =
      std::min(*flags.newTokens, partitaEngineGetInfo(engine)->context);
  std::vector<Tensor> outputs;
  for (const auto &request : requests)
    outputs.push_back(readOutput(request.get(), capacity));
  return outputs;
}

static void checkOutputsSpare(const SavedEngine &saved,
                              std::span<const std::string> outputs) {
  for (const std::string &path : outputs)
    for (const SavedEngine::Files &files : {saved.model, saved.draftModel})
      for (const std::string &file : {files.program, files.weights})
        if (isSameFile(path, file))
          failArgument(path, ": it is named for an output, but is part of the "
                             "engine");
}

void generate(const RunOptions &options) {
  const CallOptions &call = options.calls.front();
  std::vector<Tokens> prompts;
  for (const std::string &spec : call.inputs)
    prompts.push_back(readPrompt(spec));

  std::optional<SavedEngine> saved;
  if (std::error_code ignored;
      std::filesystem::is_directory(options.model, ignored))
    checkOutputsSpare(saved.emplace(options.model), call.outputs);
  std::shared_ptr<PartitaEngine> engine =
      saved ? createEngine(*saved, options) : createEngine(options);
  std::vector<Tensor> outputs =
      runRequests(engine.get(), prompts,
                  options.generation.stopTokens.value_or(
                      saved ? saved->stopTokens : Tokens()),
                  options.generation);

  std::vector<OutputFile> files;
  for (const Tensor &output : outputs) {
    if (call.outputs.empty()) {
      print(printInlineTensor(output) + "\n");
      continue;
    }
    const std::string &path = call.outputs[files.size()];
    files.push_back({path, hasExtension(path, ".safetensors")
                               ? printSafetensors({{"output0", output}})
                               : printNpy(output)});
  }
  if (options.report)
    printReport(engine.get());
  writeFiles(files);
}

} // namespace partita::tools
