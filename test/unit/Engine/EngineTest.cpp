//===- EngineTest.cpp - The engine's threads ------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Engine/Engine.h"

#include "FakeModel.h"

#include <gtest/gtest.h>
#include <latch>

using namespace partita::runtime;
using namespace partita::runtime::engine;

static constexpr Limits limits = {.vocabulary = 4,
                                  .context = 64,
                                  .pageTokens = 4,
                                  .pages = 24,
                                  .slots = 8,
                                  .stepTokens = 16};

static Engine::Handle submit(Engine &engine, const Ask &ask) {
  PartitaRequestOptions options = ask.getOptions();
  return engine.submit({&options, 1}).front();
}

static std::optional<PartitaErrorCode> findRefusal(Engine &engine,
                                                   const Ask &ask) {
  try {
    submit(engine, ask);
    return std::nullopt;
  } catch (const Error &error) {
    return error.code;
  }
}

/// Reads a token at a time, and gives the same mask for each.
static std::vector<Token> readAll(Engine &engine, Request &request,
                                  uint32_t mask = 0) {
  std::vector<Token> output;
  for (PartitaProgress progress = {}; !progress.finish;) {
    int64_t token = 0;
    engine.wait(request, 1, /*milliseconds=*/-1);
    progress = engine.read(request, 1, &token, nullptr);
    output.insert(output.end(), progress.count, static_cast<Token>(token));
    if (mask)
      engine.allow(request, &mask, 1);
  }
  return output;
}

TEST(Engine, ServesManyThreadsOnSeveralStages) {
  FakeModel model(limits), draft(limits, /*errorPeriod=*/5);
  Engine engine(model, createModelDrafter(draft, limits, std::nullopt),
                {.stageCount = 3}, /*maxQueue=*/0);
  auto serve = [&](int64_t client) {
    for (int64_t turn = 0; turn < 40; ++turn) {
      Ask ask = {.prompt = std::vector<int64_t>(1 + turn, client % 4),
                 .newTokens = 20,
                 .seed = static_cast<uint64_t>(turn % 3),
                 .mask = turn % 5 ? 0U : 6U};
      Engine::Handle request = submit(engine, ask);
      if (turn % 7 == client)
        engine.cancel(request);
      else
        EXPECT_EQ(readAll(engine, *request, ask.mask), model.expect(ask));
    }
  };
  std::vector<std::jthread> clients;
  for (int64_t client = 0; client < 8; ++client)
    clients.emplace_back(serve, client);
  clients.clear();
  engine.stop();
  PartitaEngineMetrics metrics = engine.getMetrics();
  EXPECT_EQ(metrics.finishedRequests + metrics.cancelledRequests, 8 * 40);
  EXPECT_EQ(metrics.usedTokens, 0);
}

TEST(Engine, RunsItsStagesAtOnce) {
  FakeModel model(limits);
  std::latch bothInStep(2);
  model.beforeStep = [&](int64_t) { bothInStep.arrive_and_wait(); };
  Engine engine(model, nullptr, {.stageCount = 2}, /*maxQueue=*/0);
  Ask first = {{1}}, second = {{2}};
  std::array options = {first.getOptions(), second.getOptions()};
  std::vector<Engine::Handle> requests = engine.submit(options);
  EXPECT_EQ(readAll(engine, *requests[0]), model.expect(first));
  EXPECT_EQ(readAll(engine, *requests[1]), model.expect(second));
}

TEST(Engine, RefusesWhatCannotRun) {
  FakeModel model(limits);
  Engine engine(model, nullptr, {.maxRunning = 1}, /*maxQueue=*/1);
  EXPECT_EQ(findRefusal(engine, {{1}, 64}), PartitaErrorTooLong);
  EXPECT_EQ(findRefusal(engine, {{4}}), PartitaErrorInvalidArgument);
  EXPECT_EQ(findRefusal(engine, {}), PartitaErrorInvalidArgument);
  // The first waits for a mask, and the second for the first.
  Engine::Handle held =
      submit(engine, {.prompt = {1}, .newTokens = 9, .mask = 1});
  Engine::Handle queued = submit(engine, {{1}, 63});
  EXPECT_EQ(findRefusal(engine, {{1}}), PartitaErrorQueueFull);
  EXPECT_FALSE(engine.wait(*queued, 1, /*milliseconds=*/1));
  engine.cancel(held);
  EXPECT_EQ(readAll(engine, *queued).size(), 63);
  engine.stop();
  EXPECT_EQ(findRefusal(engine, {{1}}), PartitaErrorCancelled);
}

TEST(Engine, TellsOfARequestOnceForEachRead) {
  FakeModel model(limits);
  Engine engine(model, nullptr, {}, /*maxQueue=*/0);
  Engine::Handle request =
      submit(engine, {.prompt = {1}, .newTokens = 9, .mask = 1, .tag = 7});
  std::array<uint64_t, 4> tags = {};
  EXPECT_EQ(engine.waitForNews(tags), 1);
  int64_t token = 0;
  EXPECT_EQ(engine.read(*request, 1, &token, nullptr).count, 1);
  engine.stop();
  EXPECT_EQ(engine.waitForNews(tags), 1);
  EXPECT_EQ(tags.front(), 7);
  EXPECT_EQ(engine.waitForNews(tags), 0);
  EXPECT_EQ(engine.read(*request, 1, &token, nullptr).finish,
            PartitaFinishCancelled);
}
