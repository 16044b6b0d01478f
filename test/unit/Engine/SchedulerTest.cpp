//===- SchedulerTest.cpp - Batching, reuse and speculation ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Engine/Scheduler.h"

#include "FakeModel.h"

#include <gtest/gtest.h>
#include <random>

using namespace partita::runtime;
using namespace partita::runtime::engine;

namespace {
using Handle = std::shared_ptr<Request>;

constexpr Limits paged = {.vocabulary = 30,
                          .context = 128,
                          .pageTokens = 4,
                          .pages = 32,
                          .stepTokens = 16};

/// Takes the steps of a scheduler on this thread.
struct Bench {
  explicit Bench(const Limits &limits, const Policy &policy = {},
                 std::unique_ptr<Drafter> drafter = nullptr)
      : model(limits), scheduler(model, std::move(drafter), policy) {}

  Handle add(const Ask &ask) {
    auto request =
        std::make_shared<Request>(ask.getOptions(), model.getLimits());
    scheduler.add(request);
    return request;
  }
  void finish(Work &work) {
    try {
      scheduler.execute(work);
    } catch (const Error &error) {
      return scheduler.abandon(work, error);
    }
    scheduler.complete(work);
  }
  bool step() {
    Work work;
    bool hasWork = scheduler.plan(work);
    if (hasWork)
      finish(work);
    return hasWork;
  }
  void drain() {
    while (step()) {
    }
  }
  Handle runAlone(const Ask &ask) {
    Handle request = add(ask);
    drain();
    EXPECT_EQ(getOutput(*request), model.expect(ask));
    return request;
  }

  FakeModel model;
  Scheduler scheduler;
};

std::vector<int64_t> makePrompt(int64_t size, int64_t first = 0) {
  std::vector<int64_t> prompt(size);
  for (int64_t &token : prompt)
    token = first++ % paged.vocabulary;
  return prompt;
}

/// Random models and requests, which come, go and are stepped in any order.
class Trial {
public:
  explicit Trial(unsigned seed) : random(seed) {}

  PartitaEngineMetrics run() {
    Limits limits = drawLimits(pick(2, 6));
    FakeModel draft(drawLimits(limits.vocabulary), pick(2, 9));
    Policy policy = {.stageCount = pick(1, 3), .maxRunning = pick(1, 12)};
    if (pick(0, 1))
      policy.keptTokens = pick(0, 64);
    int64_t kind = pick(0, 2);
    Bench bench(limits, policy,
                kind == 0   ? nullptr
                : kind == 1 ? createNgramDrafter()
                            : createModelDrafter(draft, limits, std::nullopt));
    bench.model.beforeStep = [&](int64_t tokens) {
      if (tokens > 4 && pick(0, 99) == 0)
        fail(PartitaErrorOutOfMemory, "no room");
    };

    std::vector<Work> works(policy.stageCount);
    for (int round = 0; round < 300; ++round) {
      if (int64_t action = pick(0, 19); action < 3) {
        asks.push_back(drawAsk(limits));
        requests.push_back(bench.add(asks.back()));
      } else if (action == 3 && !requests.empty()) {
        bench.scheduler.abort(requests[pick(0, std::ssize(requests) - 1)]);
      } else if (action < 8) {
        giveMasks();
      } else if (Work &work = works[pick(0, policy.stageCount - 1)];
                 work.parts.empty()) {
        bench.scheduler.plan(work);
      } else {
        bench.finish(work);
      }
    }
    for (Work &work : works)
      if (!work.parts.empty())
        bench.finish(work);
    do
      giveMasks();
    while (bench.step());

    for (size_t index = 0; index < asks.size(); ++index)
      check(*requests[index], bench.model.expect(asks[index]));
    EXPECT_EQ(bench.scheduler.getCache().getUsedPages(), 0);
    EXPECT_EQ(bench.scheduler.getCache().getUsedSlots(), 0);
    return bench.scheduler.getMetrics();
  }

private:
  int64_t pick(int64_t least, int64_t most) {
    return std::uniform_int_distribution(least, most)(random);
  }

  Limits drawLimits(int64_t vocabulary) {
    int64_t kind = pick(0, 2), pageTokens = pick(1, 8), pages = pick(4, 24);
    return {.vocabulary = vocabulary,
            .context = pages * pageTokens,
            .pageTokens = pageTokens,
            .pages = kind == 0 ? 0 : pages,
            .slots = kind == 1 ? 0 : pick(1, 12),
            .stepTokens = pick(1, 40)};
  }

  Ask drawAsk(const Limits &limits) {
    Ask ask;
    // Most start as an earlier one has gone.
    if (!requests.empty() && pick(0, 3)) {
      const auto &earlier = requests[pick(0, std::ssize(requests) - 1)]->tokens;
      ask.prompt.assign(earlier.begin(), earlier.end());
    }
    int64_t size = pick(1, limits.context - 1);
    while (std::ssize(ask.prompt) < size)
      ask.prompt.push_back(pick(0, limits.vocabulary - 1));
    ask.prompt.resize(size);
    ask.newTokens = pick(0, limits.context - size);
    if (pick(0, 5) == 0)
      ask.stopTokens = {0};
    ask.seed = pick(0, 1) * pick(1, 1000);
    ask.frequencyPenalty = pick(0, 3) == 0;
    ask.mask = pick(0, 5) ? 0 : pick(1, (1 << limits.vocabulary) - 1);
    ask.reports = pick(0, 3) == 0;
    return ask;
  }

  void giveMasks() {
    for (const Handle &request : requests)
      request->awaitsMask = false;
  }

  static void check(const Request &request, std::vector<Token> expected) {
    ASSERT_TRUE(request.hasEnded());
    std::vector<Token> output = getOutput(request), reported;
    if (request.finish == PartitaFinishCancelled)
      expected.resize(output.size());
    EXPECT_EQ(output, expected);
    for (const PartitaLogProbabilities &row : request.logProbabilities)
      reported.push_back(row.likeliest[0]);
    EXPECT_EQ(reported,
              request.reportsLogProbabilities ? output : std::vector<Token>());
    EXPECT_LT(request.reusedTokens, request.promptSize);
  }

  std::mt19937 random;
  std::vector<Ask> asks;
  std::vector<Handle> requests;
};
} // namespace

TEST(Scheduler, GivesEachRequestWhatItWouldGetAloneAndLeaksNothing) {
  PartitaEngineMetrics total = {};
  for (unsigned seed = 0; seed < 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    PartitaEngineMetrics metrics = Trial(seed).run();
    for (auto field : {&PartitaEngineMetrics::preemptions,
                       &PartitaEngineMetrics::reusedTokens,
                       &PartitaEngineMetrics::acceptedTokens,
                       &PartitaEngineMetrics::cancelledRequests})
      total.*field += metrics.*field;
  }
  EXPECT_GT(std::min({total.preemptions, total.reusedTokens,
                      total.acceptedTokens, total.cancelledRequests}),
            100);
}

TEST(Scheduler, DecodesWhileALongPromptGoesInChunks) {
  Bench bench(paged);
  Handle early = bench.add({makePrompt(2), 20});
  bench.step();
  Handle late = bench.add({makePrompt(60, 5), 1});
  for (int step = 0; step < 4; ++step)
    bench.step();
  EXPECT_EQ(getOutput(*early).size(), 5);
  EXPECT_TRUE(late->hasEnded());
}

TEST(Scheduler, ReusesAnEarlierTurn) {
  for (auto [pages, slots] : {std::pair(32, 0), {32, 8}, {0, 8}}) {
    Limits limits = paged;
    limits.pages = pages;
    limits.slots = slots;
    Bench bench(limits);
    Handle first = bench.runAlone({makePrompt(30), 12});
    std::vector<int64_t> prompt(first->tokens.begin(), first->tokens.end());
    EXPECT_EQ(bench.runAlone({prompt, 3})->reusedTokens, 40);
    EXPECT_EQ(bench.runAlone({makePrompt(30), 3})->reusedTokens, 28);
  }
}

TEST(Scheduler, ComputesAPromptOnceForRequestsThatComeTogether) {
  for (int64_t slots : {0, 16}) {
    Limits limits = paged;
    limits.slots = slots;
    Bench bench(limits);
    for (uint64_t seed = 1; seed <= 4; ++seed)
      bench.add({.prompt = makePrompt(41), .newTokens = 2, .seed = seed});
    bench.drain();
    EXPECT_EQ(bench.scheduler.getMetrics().reusedTokens, 3 * 40);
  }
}

TEST(Scheduler, KeepsFewPrefixesRatherThanTouchMorePages) {
  Bench bench(paged, {.keptTokens = 16});
  for (int64_t first = 0; first < 20; ++first)
    bench.runAlone({makePrompt(12, first), 1});
  EXPECT_LE(bench.scheduler.getMetrics().keptTokens, 16 + 12);
}

TEST(Scheduler, GivesEachStageRequestsOfItsOwn) {
  Bench bench(paged, {.stageCount = 2});
  for (int64_t first = 0; first < 6; ++first)
    bench.add({makePrompt(2, first), 4});
  Work first, second;
  ASSERT_TRUE(bench.scheduler.plan(first) && bench.scheduler.plan(second));
  EXPECT_EQ(first.parts.size(), 3);
  EXPECT_EQ(second.parts.size(), 3);
}

TEST(Scheduler, TakesFewerStepsWithAGoodDraft) {
  FakeModel draft(paged);
  Bench bench(paged, {}, createModelDrafter(draft, paged, std::nullopt));
  bench.runAlone({.prompt = makePrompt(3), .newTokens = 60, .seed = 7});
  PartitaEngineMetrics metrics = bench.scheduler.getMetrics();
  EXPECT_EQ(metrics.acceptedTokens, metrics.draftedTokens);
  EXPECT_LE(metrics.steps, 10);
}

TEST(Scheduler, FailsOnlyTheRequestsOfAFailedStep) {
  Bench bench(paged, {.maxRunning = 1});
  Ask ask = {makePrompt(5), 3};
  Handle failed = bench.add(ask), next = bench.add(ask);
  bench.model.beforeStep = [](int64_t) { fail(PartitaErrorDevice, "lost"); };
  bench.step();
  bench.model.beforeStep = [](int64_t) {};
  bench.drain();
  EXPECT_THROW(failed->read(0, nullptr, nullptr), Error);
  EXPECT_EQ(getOutput(*next), bench.model.expect(ask));
}
