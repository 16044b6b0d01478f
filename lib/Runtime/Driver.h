//===- Driver.h - A function on its target --------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_DRIVER_H
#define PARTITA_LIB_RUNTIME_DRIVER_H

#include "Runtime/Cancellation.h"
#include "Runtime/Plan.h"
#include "Runtime/Platform.h"

namespace partita::runtime {

/// When a step ran, in microseconds since its call began.
struct Interval {
  double start = 0, end = 0;
};

/// What there is to tell of one call.
struct CallReport {
  std::vector<DeviceStatistics> statistics;
  /// For each step, or empty if the call is not timed.
  std::vector<Interval> times;
  /// The externals that went through a copy for their alignment.
  std::vector<uint32_t> unaligned;
  /// The devices whose memory limit left no room for a routine.
  std::vector<std::pair<uint32_t, const Routine *>> cramped;
  /// See Plan::refusals.
  std::vector<const std::string *> refusals;
};

/// Lasts for a call that the caller is recording in a graph of its own.
class Capture {
public:
  virtual ~Capture() = default;

  /// Whether the caller's stream of this device is one that records.
  virtual bool includes(uint32_t device) const = 0;
};

/// One phase of one call, with its memory in place.
struct Invocation {
  const PartitaCall &call;
  const Function &function;
  const Function::Phase &phase;
  const Plan &plan;
  /// The address of each block. A runner redirects the externals that it
  /// stages.
  std::span<char *> blocks;
  /// Receives the value of each of the function's status buffers.
  std::span<int32_t> statuses;
  /// Receives the times of each step, unless it is empty.
  std::span<Interval> times;
  Cancellation &cancellation;
  /// That of the arenas. A captured call has arenas of its own, and no fence.
  Fence *fence;
  const Capture *capture;

  bool isMain() const { return &phase == &function.main; }
  bool includes(uint32_t step) const {
    return function.steps[step].recipe == phase.recipe;
  }
  /// Whether a step is a launch or a copy that has to be made.
  bool hasWork(uint32_t step) const {
    return plan.steps[step].hasWork && includes(step);
  }
  char *getAddress(uint32_t buffer) const {
    return blocks[function.buffers[buffer].block] + plan.buffers[buffer].offset;
  }
  /// Returns the address of a launch's buffer.
  char *getArgument(const Function::Step &launch, size_t position) const {
    return getAddress(findLaunch(launch.format->action)->buffers[position]) +
           plan.launchOffsets[launch.firstBuffer + position];
  }
  bool isCancelled() const { return cancellation.isCancelled(); }
  /// Returns false if the call is cancelled before this step. Commits it, if
  /// the step comes late enough.
  bool proceedsTo(uint32_t step) const {
    return step < function.commit ? !isCancelled() : cancellation.commit();
  }
  /// Whether a step is left out, given the outcome of the checks.
  bool omits(uint32_t step, bool hasFailedCheck) const {
    return function.steps[step].format->undoes !=
           (hasFailedCheck && step >= function.gate);
  }
};

/// The queues that serve one call at a time.
class Runner {
public:
  virtual ~Runner() = default;

  /// Comes before the phases of a call. Adds room for copies of its tensors to
  /// the size of each device's arena, and reports those copies.
  virtual void layOut(const PartitaCall &, const Plan &,
                      std::span<int64_t> /*arenaBytes*/, CallReport &) {}

  /// Runs the steps, or queues them behind the call's streams. If it throws,
  /// nothing is left running. Once cancelled, it skips the remaining work.
  virtual void run(const Invocation &invocation) = 0;
};

/// A function's kernels, loaded onto devices. Safe to use from any thread.
class Driver {
public:
  virtual ~Driver() = default;

  /// Returns the routine of each step, which may be null; or nothing.
  virtual std::span<const Routine *const> getRoutines() const { return {}; }

  /// Returns null unless the caller is capturing one of the call's streams.
  virtual std::unique_ptr<Capture> findCapture(const PartitaCall &) const {
    return nullptr;
  }

  /// A runner serves either captured calls or ordinary ones.
  virtual std::unique_ptr<Runner> createRunner(bool isForCaptures) = 0;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_DRIVER_H
