//===- Scheduler.cpp - Decides what each step computes --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Engine/Scheduler.h"

#include <utility>

namespace partita::runtime::engine {

/// Guesses are nearly free only while a step is bound by reading the weights.
static constexpr int64_t maxGuesses = 8, maxTokensWithGuesses = 64;

Scheduler::Scheduler(Model &model, std::unique_ptr<Drafter> drafter,
                     const Policy &policy)
    : model(model), limits(model.getLimits()), drafter(std::move(drafter)),
      policy(policy), cache(limits, policy.keptTokens),
      stepTokens(limits.stepTokens) {}

PartitaEngineMetrics Scheduler::getMetrics() const {
  PartitaEngineMetrics result = metrics;
  result.running = std::ssize(running);
  result.waiting = std::ssize(waiting);
  if (limits.pages) {
    result.cacheTokens = limits.pages * limits.pageTokens;
    result.usedTokens = cache.getUsedPages() * limits.pageTokens;
    result.keptTokens = cache.getKeptPages() * limits.pageTokens;
  }
  return result;
}

//===----------------------------------------------------------------------===//
// Coming and going
//===----------------------------------------------------------------------===//

void Scheduler::add(const std::shared_ptr<Request> &request) {
  request->arrival = ++arrivals;
  metrics.promptTokens += request->promptSize;
  if (request->getLength() == request->maxLength)
    return end(request, PartitaFinishLength);
  waiting.emplace(request->arrival, request);
  if (waiting.size() == 1)
    admit();
}

void Scheduler::admit() {
  while (!waiting.empty() && std::ssize(running) < policy.maxRunning) {
    Request &request = *waiting.begin()->second;
    if (!cache.open(request.sequence, request.tokens, std::ssize(running)))
      return;
    countReuse(request, 0);
    running.insert(waiting.extract(waiting.begin()));
  }
}

void Scheduler::countReuse(Request &request, int64_t computedBefore) {
  if (request.wasPreempted || request.getLength() > request.promptSize)
    return;
  request.reusedTokens += request.sequence.computed - computedBefore;
  metrics.reusedTokens += request.sequence.computed - computedBefore;
}

void Scheduler::release(Request &request) {
  cache.close(request.sequence);
  if (drafter)
    drafter->forget(request);
}

bool Scheduler::makeRoom(Request &request) {
  while (!cache.reserve(request.sequence, request.getLength())) {
    auto latest =
        std::find_if(running.rbegin(), running.rend(),
                     [](const auto &entry) { return !entry.second->isBusy; });
    Request &victim = *latest->second;
    if (&victim == &request)
      return false;
    release(victim);
    victim.wasPreempted = true;
    ++metrics.preemptions;
    waiting.insert(running.extract(victim.arrival));
  }
  return true;
}

void Scheduler::end(const std::shared_ptr<Request> &request,
                    PartitaFinish finish) {
  request->finish = finish;
  ++(finish == PartitaFinishCancelled ? metrics.cancelledRequests
     : finish == PartitaFinishFailed  ? metrics.failedRequests
                                      : metrics.finishedRequests);
  changed.push_back(request);
}

void Scheduler::abort(const std::shared_ptr<Request> &request,
                      std::optional<Error> failure) {
  if (request->hasEnded())
    return;
  end(request, failure ? PartitaFinishFailed : PartitaFinishCancelled);
  request->failure = std::move(failure);
  // Its step is still writing its pages.
  if (request->isBusy)
    return;
  release(*request);
  running.erase(request->arrival);
  waiting.erase(request->arrival);
  admit();
}

void Scheduler::abortAll(const std::optional<Error> &failure) {
  for (const Requests &requests : {std::exchange(waiting, {}), running})
    for (const auto &[arrival, request] : requests)
      abort(request, failure);
}

//===----------------------------------------------------------------------===//
// Planning a step
//===----------------------------------------------------------------------===//

void Scheduler::pauseAt(Part &part, int64_t position) const {
  if (limits.slots > 1 && position > part.request->sequence.computed &&
      position <= part.end) {
    part.end = position;
    part.endsAtBranch = true;
  }
}

bool Scheduler::follows(const Request &request, Work &work) const {
  std::span<const Token> reusable =
      std::span(request.tokens)
          .first(limits.alignDown(request.getLength() - 1));
  if (std::ssize(reusable) <= request.sequence.computed || limits.slots == 1)
    return false;
  for (const auto &[arrival, other] : running) {
    if (!other->isBusy || other->hasEnded() || other->countUncomputed() <= 1)
      continue;
    int64_t common = limits.alignDown(
        std::ranges::mismatch(reusable, other->tokens).in1 - reusable.begin());
    if (common <= std::max(request.sequence.computed, other->sequence.computed))
      continue;
    if (auto part = std::ranges::find(work.parts, other, &Part::request);
        part != work.parts.end())
      pauseAt(*part, common);
    return true;
  }
  return false;
}

void Scheduler::planGuesses(Work &work, int64_t budget) {
  int64_t planned = stepTokens - budget;
  int64_t share =
      std::min(budget, maxTokensWithGuesses - planned) / std::ssize(work.parts);
  for (Part &part : work.parts) {
    Request &request = *part.request;
    if (request.countUncomputed() > 1 || !request.sampler.mask.empty())
      continue;
    int64_t room =
        std::min({share, request.guessLimit, request.maxLength - part.end - 1});
    // A run must end with a page for its state to be kept.
    if (limits.slots)
      room = std::min(room, limits.countPages(part.end) * limits.pageTokens -
                                part.end);
    if (room > 0 && cache.reserve(request.sequence, part.end + room) &&
        cache.beginTrial(request.sequence))
      part.guessRoom = room;
  }
}

bool Scheduler::plan(Work &work) {
  // Each stage gets a step of its own to work on.
  int64_t maxParts =
      (std::ssize(running) + policy.stageCount - 1) / policy.stageCount;
  int64_t budget = stepTokens;
  for (bool takesPrompts : {false, true}) {
    for (const auto &[arrival, request] : running) {
      if (request->isBusy || request->awaitsMask ||
          (!takesPrompts && request->countUncomputed() > 1))
        continue;
      Sequence &sequence = request->sequence;
      if (takesPrompts) {
        int64_t computed = sequence.computed;
        cache.catchUp(sequence, request->tokens);
        countReuse(*request, computed);
        if (follows(*request, work))
          continue;
      }
      if (budget == 0 || std::ssize(work.parts) == maxParts ||
          !makeRoom(*request))
        continue;
      Part &part = work.parts.emplace_back(
          request,
          sequence.computed + std::min(budget, request->countUncomputed()));
      // Later requests may share the prompt, or as much of it as earlier did.
      pauseAt(part, limits.alignDown(request->promptSize - 1));
      pauseAt(part, sequence.branch);
      budget -= part.end - sequence.computed;
      request->isBusy = true;
      ++busyCount;
    }
  }
  if (drafter && !work.parts.empty())
    planGuesses(work, budget);
  return !work.parts.empty();
}

//===----------------------------------------------------------------------===//
// Taking a step
//===----------------------------------------------------------------------===//

void Scheduler::execute(Work &work) const {
  Batch &batch = work.batch;
  if (drafter)
    drafter->guess(work.parts, batch);
  batch.reset(limits);
  for (Part &part : work.parts) {
    Request &request = *part.request;
    const Sequence &sequence = request.sequence;
    int32_t last = batch.addRun(
        {std::span(request.tokens).first(part.end).subspan(sequence.computed),
         part.guesses, sequence.computed, sequence.pages, sequence.sourceSlot,
         sequence.getTargetSlot()});
    part.row = none;
    part.report = batch.getReportCount();
    for (int32_t guessed = 0;
         part.isLast() && guessed <= std::ssize(part.guesses); ++guessed) {
      part.row =
          request.sampler.addRow(batch, last + guessed,
                                 std::span(part.guesses).first(guessed)) -
          guessed;
      if (request.reportsLogProbabilities)
        batch.addReport();
    }
  }
  model.run(batch);
}

void Scheduler::acceptTokens(const Batch &batch, const Part &part) {
  Request &request = *part.request;
  int64_t guessed = std::ssize(part.guesses), accepted = 0;
  for (;; ++accepted) {
    Token token = batch.getChosen(static_cast<int32_t>(part.row + accepted));
    if (token < 0 || token >= limits.vocabulary)
      return abort(part.request,
                   Error(PartitaErrorInvalidArgument,
                         concat("the model's logits for position ",
                                request.getLength(), " leave no choice")));
    if (request.reportsLogProbabilities)
      request.logProbabilities.push_back(
          batch.getLogProbabilities(part.report + accepted));
    ++metrics.generatedTokens;
    if (PartitaFinish finish = request.append(token))
      end(part.request, finish);
    if (request.hasEnded() || accepted == guessed ||
        token != part.guesses[accepted])
      break;
  }
  changed.push_back(part.request);
  metrics.draftedTokens += guessed;
  metrics.acceptedTokens += accepted;
  if (guessed > 0)
    request.guessLimit = std::clamp<int64_t>(
        request.guessLimit + (accepted == guessed ? 2 : -1), 1, maxGuesses);
  // A state that has seen a wrong guess is of no use, so the next step computes
  // the right ones again.
  if (!limits.slots || accepted == guessed)
    cache.advance(request.sequence,
                  std::span(request.tokens).first(part.end + accepted),
                  part.endsAtBranch);
}

void Scheduler::complete(Work &work) {
  ++metrics.steps;
  for (const Part &part : work.parts) {
    Request &request = *part.request;
    if (request.hasEnded())
      continue;
    if (part.row != none)
      acceptTokens(work.batch, part);
    else
      cache.advance(request.sequence, std::span(request.tokens).first(part.end),
                    part.endsAtBranch);
  }
  retire(work);
}

void Scheduler::abandon(Work &work, const Error &error) {
  int64_t tokens = 0;
  for (const Part &part : work.parts)
    tokens += part.end - part.request->sequence.computed + part.guessRoom;
  if (error.code == PartitaErrorOutOfMemory && tokens > 1)
    stepTokens = std::min(stepTokens, tokens / 2);
  else
    for (const Part &part : work.parts)
      abort(part.request, error);
  retire(work);
}

void Scheduler::retire(Work &work) {
  for (const Part &part : work.parts) {
    Request &request = *part.request;
    request.isBusy = false;
    --busyCount;
    cache.dropTrial(request.sequence);
    if (request.hasEnded()) {
      release(request);
      running.erase(request.arrival);
    }
  }
  work.parts.clear();
  admit();
}

} // namespace partita::runtime::engine
