//===- Engine.cpp - Runs a scheduler on threads ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Engine/Engine.h"

#include <pthread.h>
#include <utility>

namespace partita::runtime::engine {

/// Describes the exception that is being handled.
static Error getCurrentError() {
  try {
    throw;
  } catch (const Error &error) {
    return error;
  } catch (const std::exception &error) {
    // Not PartitaErrorOutOfMemory, which promises that nothing has changed.
    return {PartitaErrorUnavailable, concat("a step failed: ", error.what())};
  }
}

Engine::Engine(Model &model, std::unique_ptr<Drafter> drafter,
               const Policy &policy, int64_t maxQueue)
    : limits(model.getLimits()), maxQueue(maxQueue),
      scheduler(model, std::move(drafter), policy) {
  try {
    while (std::ssize(threads) < policy.stageCount)
      threads.emplace_back([this] { serve(); });
  } catch (...) {
    stop();
    throw;
  }
}

std::unique_lock<std::mutex> Engine::lock() {
  if (isInherited())
    fail(PartitaErrorUnavailable,
         "the engine belongs to the process that this one was forked from");
  return std::unique_lock(mutex);
}

void Engine::stop() {
  {
    std::unique_lock held = lock();
    isStopped = true;
    scheduler.abortAll();
    announce();
  }
  hasWork.notify_all();
  hasNews.notify_all();
  std::call_once(joined, [&] {
    for (std::thread &thread : threads)
      thread.join();
  });
}

void Engine::takeSteps(std::unique_lock<std::mutex> &held) {
  Work work;
  while (!isStopped) {
    if (!scheduler.plan(work)) {
      hasWork.wait(held);
      continue;
    }
    if (scheduler.hasIdleRequests())
      hasWork.notify_one();
    held.unlock();
    std::optional<Error> failure;
    try {
      scheduler.execute(work);
    } catch (const std::exception &) {
      failure = getCurrentError();
    }
    held.lock();
    failure ? scheduler.abandon(work, *failure) : scheduler.complete(work);
    announce();
  }
}

void Engine::serve() {
  pthread_setname_np(pthread_self(), "partita-engine");
  std::unique_lock held(mutex);
  try {
    takeSteps(held);
  } catch (const std::exception &) {
    // Memory ran out part way through the bookkeeping, so it cannot go on.
    if (!held)
      held.lock();
    isStopped = true;
    scheduler.abortAll(getCurrentError());
    announce();
    hasNews.notify_all();
  }
}

void Engine::announce() {
  for (const Handle &request : scheduler.changed) {
    if (request->hasEnded() ||
        request->countUnread() >= request->awaitedCount) {
      request->awaitedCount = PARTITA_UNLIMITED;
      request->progressed.notify_all();
    }
    if (request->hasNews() && !std::exchange(request->isAnnounced, true))
      news.push_back(request->tag);
  }
  scheduler.changed.clear();
  if (!news.empty())
    hasNews.notify_one();
}

std::vector<Engine::Handle>
Engine::submit(std::span<const PartitaRequestOptions> options) {
  std::vector<Handle> requests;
  for (const PartitaRequestOptions &each : options) {
    auto make = [&] { return std::make_shared<Request>(each, limits); };
    requests.push_back(
        options.size() == 1
            ? make()
            : withPlace(concat("request ", requests.size()), make));
  }
  std::unique_lock held = lock();
  if (isStopped)
    fail(PartitaErrorCancelled, "the engine has stopped");
  if (maxQueue > 0 && scheduler.countWaiting() >= maxQueue)
    fail(PartitaErrorQueueFull, "the queue is full, at its limit of ", maxQueue,
         " waiting; try again later");
  for (const Handle &request : requests)
    scheduler.add(request);
  announce();
  hasWork.notify_one();
  return requests;
}

bool Engine::wait(Request &request, int64_t count, int32_t milliseconds) {
  auto deadline = std::chrono::steady_clock::now() +
                  std::chrono::milliseconds(milliseconds);
  std::unique_lock held = lock();
  while (!request.hasEnded() && request.countUnread() < count) {
    request.awaitedCount = std::min(request.awaitedCount, count);
    if (milliseconds < 0)
      request.progressed.wait(held);
    else if (request.progressed.wait_until(held, deadline) ==
             std::cv_status::timeout)
      return false;
  }
  return true;
}

PartitaProgress Engine::read(Request &request, int64_t capacity,
                             int64_t *tokens,
                             PartitaLogProbabilities *logProbabilities) {
  std::unique_lock held = lock();
  request.isAnnounced = false;
  return request.read(capacity, tokens, logProbabilities);
}

void Engine::allow(Request &request, const uint32_t *mask, int64_t words) {
  std::vector<uint32_t> next = readMask(mask, words, limits.vocabulary);
  std::unique_lock held = lock();
  if (request.hasEnded())
    return;
  if (!request.awaitsMask)
    failArgument("the request is not waiting for a mask");
  request.sampler.mask = std::move(next);
  request.awaitsMask = false;
  hasWork.notify_one();
}

void Engine::cancel(const Handle &request) {
  std::unique_lock held = lock();
  if (request->hasEnded())
    return;
  scheduler.abort(request);
  announce();
  hasWork.notify_one();
}

int64_t Engine::waitForNews(std::span<uint64_t> tags) {
  std::unique_lock held = lock();
  hasNews.wait(held, [&] { return !news.empty() || isStopped; });
  int64_t count = std::min(std::ssize(tags), std::ssize(news));
  std::copy_n(news.begin(), count, tags.begin());
  news.erase(news.begin(), news.begin() + count);
  return count;
}

PartitaEngineMetrics Engine::getMetrics() {
  std::unique_lock held = lock();
  return scheduler.getMetrics();
}

} // namespace partita::runtime::engine
