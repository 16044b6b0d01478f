//===- Scheduler.h - Decides what each step computes ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_ENGINE_SCHEDULER_H
#define PARTITA_LIB_RUNTIME_ENGINE_SCHEDULER_H

#include "Runtime/Engine/Drafter.h"

namespace partita::runtime::engine {

struct Policy {
  /// The steps that may be in progress at once.
  int64_t stageCount = 1;
  int64_t maxRunning = 64;
  /// See `Cache`.
  std::optional<int64_t> keptTokens;
};

/// One step, from its plan to its outcome.
struct Work {
  std::vector<Part> parts;
  Batch batch;
};

/// Requests run in their order of arrival. A step takes the next token of each
/// that is decoding, and fills up with prompts. When pages run out, the latest
/// gives its own to an earlier one, and later computes its tokens again.
///
/// All but `execute` must be called by one thread at a time.
class Scheduler {
public:
  /// `drafter` may be null.
  Scheduler(Model &model, std::unique_ptr<Drafter> drafter,
            const Policy &policy);

  void add(const std::shared_ptr<Request> &request);
  /// Ends a request early, with a failure or else as cancelled.
  void abort(const std::shared_ptr<Request> &request,
             std::optional<Error> failure = std::nullopt);
  void abortAll(const std::optional<Error> &failure = std::nullopt);

  /// Returns false if nothing can run now. Otherwise, `execute` the work and
  /// then `complete` it, or `abandon` it if that has thrown.
  bool plan(Work &work);
  void execute(Work &work) const;
  void complete(Work &work);
  void abandon(Work &work, const Error &error);

  /// Whether another step might find something to do.
  bool hasIdleRequests() const { return std::ssize(running) > busyCount; }
  int64_t countWaiting() const { return std::ssize(waiting); }
  PartitaEngineMetrics getMetrics() const;
  const Cache &getCache() const { return cache; }

  /// The requests that have new tokens or have ended. The caller clears it.
  std::vector<std::shared_ptr<Request>> changed;

private:
  using Requests = std::map<uint64_t, std::shared_ptr<Request>>;

  /// Starts the waiting requests that there is room for.
  void admit();
  void countReuse(Request &request, int64_t computedBefore);
  /// Frees a request's part of the caches.
  void release(Request &request);
  /// Gets pages for all of a request's tokens, from later ones if need be.
  bool makeRoom(Request &request);
  void end(const std::shared_ptr<Request> &request, PartitaFinish finish);

  /// Returns whether a request should wait for what another is computing.
  bool follows(const Request &request, Work &work) const;
  /// Ends a part at `position` if that is within it, for a snapshot there.
  void pauseAt(Part &part, int64_t position) const;
  void planGuesses(Work &work, int64_t budget);

  void acceptTokens(const Batch &batch, const Part &part);
  /// Lets the parts' requests run again, or removes those that have ended.
  void retire(Work &work);

  Model &model;
  const Limits limits;
  const std::unique_ptr<Drafter> drafter;
  const Policy policy;
  Cache cache;
  /// By arrival.
  Requests running, waiting;
  uint64_t arrivals = 0;
  int64_t busyCount = 0;
  /// Shrinks if a step finds no memory.
  int64_t stepTokens;
  PartitaEngineMetrics metrics = {};
};

} // namespace partita::runtime::engine

#endif // PARTITA_LIB_RUNTIME_ENGINE_SCHEDULER_H
