//===- EngineAPI.cpp - The C API of the engine ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Engine/Engine.h"
#include "Runtime/Engine/SessionModel.h"

using namespace partita::runtime;
using namespace partita::runtime::engine;

struct PartitaEngine {
  std::unique_ptr<SessionModel> model, draft;
  /// Requests share it. It stops before the models go.
  std::shared_ptr<Engine> engine;
  PartitaEngineInfo info;
};

struct PartitaRequest {
  std::shared_ptr<Engine> engine;
  Engine::Handle request;
};

/// For the functions that return no error, and that fail only in a forked
/// child.
template <typename Body>
static void attempt(Body &&body) noexcept {
  if (PartitaError *error = guard(body))
    partitaErrorDestroy(error);
}

static Policy makePolicy(const SessionModel &model,
                         const PartitaEngineOptions &options) {
  if (options.maxRunning < 0 || options.maxQueue < 0 || options.keptTokens < 0)
    failArgument("a limit of the engine is negative");
  Policy policy = {.stageCount = model.getStageCount(),
                   .maxRunning = options.maxRunning};
  if (!policy.maxRunning)
    policy.maxRunning = (model.isOnGpus() ? 256 : 64) * policy.stageCount;
  if (options.keptTokens)
    policy.keptTokens = options.keptTokens;
  else if (model.isOnGpus())
    policy.keptTokens = PARTITA_UNLIMITED;
  return policy;
}

static std::unique_ptr<PartitaEngine>
createEngine(const PartitaProgram &program, PartitaParameters &parameters,
             const PartitaEngineOptions &options) {
  if (options.draftProgram && options.draftsNgrams)
    failArgument("an engine drafts from a model or from n-grams, not both");
  auto result = std::make_unique<PartitaEngine>();
  result->model =
      std::make_unique<SessionModel>(program.program, parameters.parameters);
  SessionModel &model = *result->model;
  const Limits &limits = model.getLimits();
  Policy policy = makePolicy(model, options);

  std::unique_ptr<Drafter> drafter;
  if (options.draftsNgrams)
    drafter = createNgramDrafter();
  if (options.draftProgram) {
    result->draft = withPlace("the draft", [&] {
      return std::make_unique<SessionModel>(
          options.draftProgram->program,
          require(options.draftParameters, "draftParameters").parameters);
    });
    drafter = createModelDrafter(*result->draft, limits, policy.keptTokens);
  }
  result->info = {limits.vocabulary, limits.context, model.getStageCount(),
                  model.getDeviceCount(), model.getMeshSize()};
  result->engine = std::make_shared<Engine>(model, std::move(drafter), policy,
                                            options.maxQueue);
  return result;
}

PartitaError *partitaEngineCreate(const PartitaProgram *program,
                                  PartitaParameters *parameters,
                                  const PartitaEngineOptions *options,
                                  PartitaEngine **engine) {
  return guard([&] {
    require(engine, "engine") = nullptr;
    *engine = createEngine(require(program, "program"),
                           require(parameters, "parameters"),
                           options ? requireSized(options, "options")
                                   : PartitaEngineOptions{})
                  .release();
  });
}

void partitaEngineStop(PartitaEngine *engine) {
  attempt([&] { engine->engine->stop(); });
}

void partitaEngineDestroy(PartitaEngine *engine) {
  if (!engine || engine->engine->isInherited())
    return;
  partitaEngineStop(engine);
  delete engine;
}

const PartitaEngineInfo *partitaEngineGetInfo(const PartitaEngine *engine) {
  return &engine->info;
}

PartitaError *partitaEngineGetMetrics(PartitaEngine *engine,
                                      PartitaEngineMetrics *metrics) {
  return guard([&] {
    require(metrics, "metrics") =
        require(engine, "engine").engine->getMetrics();
  });
}

int64_t partitaEngineGetStatistic(const PartitaEngine *engine, int32_t device,
                                  PartitaStatistic statistic) {
  return engine->model->getStatistic(device, statistic);
}

const PartitaExecutable *partitaEngineGetExecutable(const PartitaEngine *engine,
                                                    int32_t index) {
  return engine->model->getExecutable(index);
}

void partitaRequestOptionsInit(PartitaRequestOptions *options) {
  *options = {.structSize = sizeof(PartitaRequestOptions),
              .maxNewTokens = PARTITA_UNLIMITED,
              .topP = 1,
              .repetitionPenalty = 1};
}

PartitaError *partitaEngineSubmit(PartitaEngine *engine,
                                  const PartitaRequestOptions *options,
                                  int64_t count, PartitaRequest **requests) {
  return guard([&] {
    const std::shared_ptr<Engine> &owner = require(engine, "engine").engine;
    if (count < 0)
      failArgument("the number of requests is negative");
    // Nothing may fail once they have started.
    std::vector<std::unique_ptr<PartitaRequest>> handles;
    for (int64_t index = 0; index < count; ++index) {
      (&require(requests, "requests"))[index] = nullptr;
      requireSized(&require(options, "options") + index, "options");
      handles.push_back(std::make_unique<PartitaRequest>(owner));
    }
    std::vector<Engine::Handle> started =
        owner->submit({options, static_cast<size_t>(count)});
    for (int64_t index = 0; index < count; ++index) {
      handles[index]->request = std::move(started[index]);
      requests[index] = handles[index].release();
    }
  });
}

int64_t partitaEngineWaitForNews(PartitaEngine *engine, uint64_t *tags,
                                 int64_t capacity) {
  int64_t count = 0;
  if (capacity > 0)
    attempt([&] {
      count =
          engine->engine->waitForNews({tags, static_cast<size_t>(capacity)});
    });
  return count;
}

int32_t partitaRequestWait(PartitaRequest *request, int64_t count,
                           int32_t milliseconds) {
  // If this fails, so will the read that follows.
  bool isReady = true;
  attempt([&] {
    isReady = request->engine->wait(*request->request, count, milliseconds);
  });
  return isReady;
}

PartitaError *partitaRequestRead(PartitaRequest *request, int64_t capacity,
                                 int64_t *tokens,
                                 PartitaLogProbabilities *logProbabilities,
                                 PartitaProgress *progress) {
  return guard([&] {
    auto &[engine, own] = require(request, "request");
    if (capacity < 0 || (capacity > 0 && !tokens))
      failArgument("the pointer or the capacity for the tokens is invalid");
    require(progress, "progress") = {};
    *progress = engine->read(*own, capacity, tokens, logProbabilities);
  });
}

PartitaError *partitaRequestAllow(PartitaRequest *request, const uint32_t *mask,
                                  int64_t maskWords) {
  return guard([&] {
    auto &[engine, own] = require(request, "request");
    engine->allow(*own, mask, maskWords);
  });
}

void partitaRequestCancel(PartitaRequest *request) {
  if (request)
    attempt([&] { request->engine->cancel(request->request); });
}

void partitaRequestDestroy(PartitaRequest *request) {
  if (!request || request->engine->isInherited())
    return;
  partitaRequestCancel(request);
  delete request;
}
