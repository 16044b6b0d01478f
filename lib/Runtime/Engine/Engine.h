//===- Engine.h - Runs a scheduler on threads -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_ENGINE_ENGINE_H
#define PARTITA_LIB_RUNTIME_ENGINE_ENGINE_H

#include "Runtime/Engine/Scheduler.h"

#include <deque>
#include <mutex>
#include <thread>
#include <unistd.h>

namespace partita::runtime::engine {

/// Has a thread for each stage, which takes steps while there are requests, and
/// is one of the kernels' threads meanwhile. Safe to use from any thread; its
/// methods are those of partita-c/engine.h.
class Engine {
public:
  using Handle = std::shared_ptr<Request>;

  /// The models are used until it stops. A `maxQueue` of 0 is no limit.
  Engine(Model &model, std::unique_ptr<Drafter> drafter, const Policy &policy,
         int64_t maxQueue);
  ~Engine() { stop(); }

  /// Whether this is a child that was forked since. It must not destroy the
  /// engine, whose mutex may be locked for ever.
  bool isInherited() const { return getpid() != process; }

  std::vector<Handle> submit(std::span<const PartitaRequestOptions> options);
  bool wait(Request &request, int64_t count, int32_t milliseconds);
  PartitaProgress read(Request &request, int64_t capacity, int64_t *tokens,
                       PartitaLogProbabilities *logProbabilities);
  void allow(Request &request, const uint32_t *mask, int64_t words);
  void cancel(const Handle &request);
  int64_t waitForNews(std::span<uint64_t> tags);
  PartitaEngineMetrics getMetrics();
  void stop();

private:
  std::unique_lock<std::mutex> lock();
  void serve();
  void takeSteps(std::unique_lock<std::mutex> &held);
  /// Tells those who wait for the requests that have changed.
  void announce();

  const Limits limits;
  const int64_t maxQueue;
  const pid_t process = getpid();

  /// Guards the members below, and the requests. No step runs under it.
  std::mutex mutex;
  Scheduler scheduler;
  bool isStopped = false;
  std::deque<uint64_t> news;
  std::condition_variable hasWork, hasNews;

  std::once_flag joined;
  std::vector<std::thread> threads;
};

} // namespace partita::runtime::engine

#endif // PARTITA_LIB_RUNTIME_ENGINE_ENGINE_H
