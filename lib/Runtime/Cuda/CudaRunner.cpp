//===- CudaRunner.cpp - Replays steps on CUDA streams ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Each lane is a stream of our own. The first, on the first device in use, is
// the hub: a call fans out from it and joins it again, which orders the call
// against the caller's streams and against the last call in the same arenas.

#include "Runtime/Cuda/CudaRunner.h"

#include "Runtime/Cuda/ArenaFence.h"
#include "Runtime/Cuda/ReplayCache.h"
#include "Runtime/Cuda/Staging.h"
#include "Runtime/Cuda/Transfers.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

namespace partita::runtime::cuda {
namespace {

class CudaRunner final : public Runner {
public:
  CudaRunner(CudaDriver &driver, bool isForCaptures);
  ~CudaRunner() override { driver.drain(); }

  void layOut(const PartitaCall &call, const Plan &plan,
              std::span<int64_t> arenaBytes, CallReport &report) override {
    staging.layOut(call, plan, arenaBytes, report);
  }
  void run(const Invocation &invocation) override;

private:
  /// Does all that may run out of memory, or rule out a capture.
  void reserve(const Invocation &invocation, CurrentGpu &current);
  void issueAll(const Invocation &invocation, CurrentGpu &current);
  /// Returns null if the steps are to be issued one by one.
  Replay *findReplay(const Invocation &invocation, CurrentGpu &current);
  /// Returns whether it has waited for the checks.
  bool issueSteps(const Invocation &invocation, CurrentGpu &current);
  /// Issues one side of the gate.
  void issueRange(const Invocation &invocation, CurrentGpu &current,
                  Replay *replay, uint32_t begin, uint32_t end);
  /// Returns the step to issue next.
  uint32_t issueStep(const Invocation &invocation, CurrentGpu &current,
                     uint32_t index);
  void communicate(const Invocation &invocation, CurrentGpu &current,
                   uint32_t index);
  /// Waits for an event without hanging behind a collective that has failed.
  void await(const Event &event) const;
  void awaitChecks() const;
  void launch(const Invocation &invocation, CurrentGpu &current,
              uint32_t index);

  /// Makes every lane wait for the hub.
  void fork(CurrentGpu &current);
  /// Makes the hub wait for every lane.
  void join(CurrentGpu &current);
  void followCaller(const Invocation &invocation, CurrentGpu &current);
  void precedeCaller(const Invocation &invocation, CurrentGpu &current,
                     const Event &done);
  void clearStatuses(const Invocation &invocation) const;
  /// Returns whether any is set.
  bool readStatuses(const Invocation &invocation) const;
  void startClocks(CurrentGpu &current);
  void readClocks(const Invocation &invocation, CurrentGpu &current);

  CudaDriver &driver;
  const Api &api;
  const Function &function;
  Staging staging;
  std::vector<Stream> lanes;
  StepWork work;
  Transfers transfers;
  ReplayCache replays;
  /// The program's events, by number and by the GPU that records them.
  std::map<std::pair<uint32_t, const Gpu *>, Event> events;
  /// By number, the event that this call has recorded outside a graph.
  std::vector<const Event *> recorded;
  /// By device, a point in the caller's stream.
  std::map<int32_t, Event> callerEvents;
  /// The collectives that their channels can issue.
  std::vector<uint32_t> carriedSteps;
  std::vector<void *> rankStreams;
  // Of the call in progress.
  bool isForked = false, hasFailedCheck = false;

  /// Only when tracing: for each used device, and before and after each step.
  std::vector<Event> origins, starts, ends;
  std::vector<uint32_t> timedSteps;
};
} // namespace

CudaRunner::CudaRunner(CudaDriver &driver, bool isForCaptures)
    : driver(driver), api(driver.api), function(driver.function),
      staging(driver), work(driver, isForCaptures),
      transfers(work, isForCaptures), replays(work),
      recorded(function.eventCount) {
  for (const Function::Lane &lane : function.lanes)
    lanes.emplace_back(driver.getGpu(lane.device));
  for (int32_t device : function.usedDevices)
    callerEvents.try_emplace(device, driver.getGpu(device));
  for (uint32_t index = 0; index < function.steps.size(); ++index)
    if (work.canCarry(function.steps[index].format->action))
      carriedSteps.push_back(index);
}

void CudaRunner::launch(const Invocation &invocation, CurrentGpu &current,
                        uint32_t index) {
  const Function::Step &step = function.steps[index];
  bool isDelegated =
      work.libraryCalls.issue(invocation, current, index, lanes[step.lane]);
  if (isDelegated && !invocation.plan.getLibraryStep(index)->finish.hasWork)
    return;
  KernelLaunch launch = isDelegated ? work.getFinish(invocation, index)
                                    : work.getLaunch(invocation, index);
  Result result = api.launchKernel.attempt(
      launch.kernel, launch.grid[0], launch.grid[1], launch.grid[2],
      launch.block[0], launch.block[1], launch.block[2], launch.sharedBytes,
      lanes[step.lane].use(current), launch.arguments, nullptr);
  if (result == Result::Success)
    return;
  uint32_t kernel = findLaunch(step.format->action)->kernel;
  withPlace(concat("launching kernel '", function.format.kernels[kernel]->name,
                   "' on device ", step.format->device),
            [&] { api.launchKernel.check(result); });
}

void CudaRunner::communicate(const Invocation &invocation, CurrentGpu &current,
                             uint32_t index) {
  const format::StepT &step = *function.steps[index].format;
  const format::CollectiveT &collective = *step.action.AsCollective();
  rankStreams.clear();
  for (uint32_t device : function.getChannel(collective).devices)
    rankStreams.push_back(
        lanes[function.findLane(device, step.stream)].use(current));
  work.channels[collective.channel]->issue(invocation, index, rankStreams);
}

uint32_t CudaRunner::issueStep(const Invocation &invocation,
                               CurrentGpu &current, uint32_t index) {
  const Function::Step &step = function.steps[index];
  const format::ActionUnion &action = step.format->action;
  const Stream &stream = lanes[step.lane];
  auto issueTimed = [&](auto issue) {
    if (invocation.times.empty())
      return issue();
    stream.record(current, starts[index]);
    issue();
    stream.record(current, ends[index]);
    timedSteps.push_back(index);
  };

  if (const format::RecordT *record = action.AsRecord()) {
    Event &event = events.try_emplace({record->event, &stream.gpu}, stream.gpu)
                       .first->second;
    stream.record(current, event);
    recorded[record->event] = &event;
  } else if (const format::WaitT *wait = action.AsWait()) {
    // Otherwise it lies in a graph that every lane follows.
    if (const Event *event = recorded[wait->event])
      stream.wait(current, *event);
  } else if (work.isCarried(invocation, index)) {
    if (invocation.includes(index) && !invocation.omits(index, hasFailedCheck))
      issueTimed([&] { communicate(invocation, current, index); });
    return index + 1 + step.fallbackSize;
  } else if (invocation.hasWork(index) &&
             !invocation.omits(index, hasFailedCheck)) {
    issueTimed([&] {
      findLaunch(action) ? launch(invocation, current, index)
                         : transfers.issue(invocation, current, index, stream);
    });
  }
  if (const Event *check = work.getCheck(index))
    stream.record(current, *check);
  return index + 1;
}

Replay *CudaRunner::findReplay(const Invocation &invocation,
                               CurrentGpu &current) {
  // A caller may capture the call, but not the launch of a graph.
  if (!driver.graphs.isOn() || !invocation.isMain() ||
      !invocation.times.empty() || invocation.capture)
    return nullptr;
  return replays.find(invocation, current);
}

void CudaRunner::issueRange(const Invocation &invocation, CurrentGpu &current,
                            Replay *replay, uint32_t begin, uint32_t end) {
  // A graph may hold the step that commits, wherever it starts.
  if (begin == end || (replay && !invocation.proceedsTo(end - 1)))
    return;
  if (replay && replay->isWhole(begin)) {
    if (std::exchange(isForked, false))
      join(current);
    if (replay->launchPart(begin, current, lanes.front()))
      return;
  }

  if (!std::exchange(isForked, true))
    fork(current);
  for (uint32_t index = begin; index < end && invocation.proceedsTo(index);) {
    const Stream &lane = lanes[function.steps[index].lane];
    index = replay && replay->launchPart(index, current, lane)
                ? index + 1
                : issueStep(invocation, current, index);
  }
}

bool CudaRunner::issueSteps(const Invocation &invocation, CurrentGpu &current) {
  Replay *replay = findReplay(invocation, current);
  std::ranges::fill(recorded, nullptr);
  isForked = hasFailedCheck = false;
  // Nothing can wait during a capture.
  uint32_t end = invocation.phase.end,
           gate = invocation.capture ? end : std::min(work.getGate(), end);
  issueRange(invocation, current, replay, invocation.phase.begin, gate);
  bool waits = gate < end && !invocation.isCancelled();
  if (waits) {
    // The work between the last check and the gate keeps the GPUs busy.
    awaitChecks();
    hasFailedCheck = readStatuses(invocation);
    issueRange(invocation, current, hasFailedCheck ? nullptr : replay, gate,
               end);
  }
  if (isForked)
    join(current);
  return waits;
}

void CudaRunner::awaitChecks() const {
  for (const auto &[step, check] : work.getChecks())
    await(check);
}

void CudaRunner::await(const Event &event) const {
  if (!driver.usesNccl())
    return api.eventSynchronize(event.get());
  Result result = Result::NotReady;
  while (result == Result::NotReady) {
    std::this_thread::yield();
    result = api.eventQuery.attempt(event.get());
    driver.pollNccl();
  }
  api.eventQuery.check(result);
}

void CudaRunner::fork(CurrentGpu &current) {
  if (lanes.size() == 1)
    return;
  const Event &start = lanes.front().mark(current);
  for (const Stream &lane : std::span(lanes).subspan(1))
    lane.wait(current, start);
}

void CudaRunner::join(CurrentGpu &current) {
  for (const Stream &lane : std::span(lanes).subspan(1))
    lanes.front().wait(current, lane.mark(current));
}

/// A captured call can be ordered only against the streams that capture.
static bool isOrdered(const Invocation &invocation, int32_t device) {
  return !invocation.capture || invocation.capture->includes(device);
}

void CudaRunner::followCaller(const Invocation &invocation,
                              CurrentGpu &current) {
  for (const auto &[device, event] : callerEvents) {
    if (!isOrdered(invocation, device))
      continue;
    current.select(driver.getGpu(device));
    api.eventRecord(event.get(),
                    static_cast<StreamHandle>(invocation.call.streams[device]));
    lanes.front().wait(current, event);
  }
}

void CudaRunner::precedeCaller(const Invocation &invocation,
                               CurrentGpu &current, const Event &done) {
  for (int32_t device : function.usedDevices) {
    if (!isOrdered(invocation, device))
      continue;
    current.select(driver.getGpu(device));
    api.streamWaitEvent(
        static_cast<StreamHandle>(invocation.call.streams[device]), done.get(),
        0);
  }
}

void CudaRunner::clearStatuses(const Invocation &invocation) const {
  for (uint32_t buffer : function.statusBuffers)
    std::memset(invocation.getAddress(buffer), 0, sizeof(int32_t));
}

bool CudaRunner::readStatuses(const Invocation &invocation) const {
  for (size_t index = 0; index < function.statusBuffers.size(); ++index)
    std::memcpy(&invocation.statuses[index],
                invocation.getAddress(function.statusBuffers[index]),
                sizeof(int32_t));
  return std::ranges::any_of(invocation.statuses, std::identity());
}

void CudaRunner::startClocks(CurrentGpu &current) {
  timedSteps.clear();
  auto createUpTo = [](std::vector<Event> &clocks, size_t index,
                       const Gpu &gpu) {
    if (clocks.size() == index)
      clocks.emplace_back(gpu, /*timed=*/true);
  };
  for (size_t index = 0; index < function.steps.size(); ++index)
    for (std::vector<Event> *clocks : {&starts, &ends})
      createUpTo(*clocks, index, lanes[function.steps[index].lane].gpu);
  // Events of two GPUs cannot be compared, so each has an origin of its own.
  for (size_t lane = 0; lane < function.usedDevices.size(); ++lane) {
    createUpTo(origins, lane, lanes[lane].gpu);
    lanes[lane].record(current, origins[lane]);
  }
}

void CudaRunner::readClocks(const Invocation &invocation, CurrentGpu &current) {
  std::ranges::fill(invocation.times, Interval{});
  for (uint32_t index : timedSteps) {
    uint32_t device = function.steps[index].format->device;
    auto read = [&](const Event &event) {
      float milliseconds = 0;
      current.select(driver.getGpu(device));
      api.eventElapsedTime(&milliseconds,
                           origins[function.findLane(device, 0)].get(),
                           event.get());
      return 1e3 * milliseconds;
    };
    invocation.times[index] = {read(starts[index]), read(ends[index])};
  }
}

void CudaRunner::reserve(const Invocation &invocation, CurrentGpu &current) {
  staging.begin(invocation);
  if (invocation.capture && staging.borrowsHostMemory())
    failArgument(
        "a call cannot be captured while it has tensors in host memory");
  driver.pollNccl();
  transfers.reserve(invocation, current);
  for (uint32_t index : carriedSteps)
    work.channels[function.steps[index].format->action.AsCollective()->channel]
        ->reserve(invocation, index);
}

void CudaRunner::issueAll(const Invocation &invocation, CurrentGpu &current) {
  const Stream &hub = lanes.front();
  auto *fence = static_cast<ArenaFence *>(invocation.fence);
  bool timed = !invocation.times.empty();
  // Other calls, on other streams, will read what the `prepare` steps write.
  bool mustFinish = !invocation.call.streams || timed ||
                    staging.borrowsHostMemory() || !invocation.isMain();

  if (invocation.call.streams)
    followCaller(invocation, current);
  if (fence)
    fence->follow(current, hub, function.usedDevices);
  if (staging.readsIn() || timed) {
    fork(current);
    if (timed)
      startClocks(current);
    staging.copyIn(current, lanes);
    join(current);
  }

  bool isChecked = issueSteps(invocation, current);
  if (mustFinish && driver.usesNccl())
    await(hub.mark(current));

  if (staging.writesBack()) {
    fork(current);
    staging.copyOut(current, lanes);
    join(current);
  }
  if (invocation.capture) {
    precedeCaller(invocation, current, hub.mark(current));
  } else if (mustFinish) {
    hub.synchronize(current);
  } else {
    precedeCaller(invocation, current,
                  fence->mark(current, hub, function.usedDevices));
    // A bad index must fail its own call. The work behind the checks stays
    // queued, and keeps the GPUs busy until the next call.
    if (!isChecked)
      awaitChecks();
    for (const Event *read : transfers.getHostReads())
      await(*read);
  }
  if (timed)
    readClocks(invocation, current);
}

void CudaRunner::run(const Invocation &invocation) {
  bool hasBegun = false;
  auto giveUp = [&] {
    // Waiting would spoil a capture, and nothing in one has run.
    if (!invocation.capture)
      driver.drain();
    staging.end();
  };
  try {
    CurrentGpu current(lanes.front().gpu);
    reserve(invocation, current);
    hasBegun = invocation.isMain();
    // The statuses of captured calls stay set until a later call reports them.
    if (!invocation.capture)
      clearStatuses(invocation);
    issueAll(invocation, current);
    if (!invocation.capture &&
        (readStatuses(invocation) || invocation.isCancelled()))
      driver.drain();
  } catch (const Error &error) {
    giveUp();
    // That code promises that nothing has changed.
    if (hasBegun && error.code == PartitaErrorOutOfMemory)
      fail(PartitaErrorDevice, "part way through the call, ", error.what());
    throw;
  } catch (...) {
    giveUp();
    throw;
  }
  staging.end();
}

std::unique_ptr<Runner> createCudaRunner(CudaDriver &driver,
                                         bool isForCaptures) {
  return std::make_unique<CudaRunner>(driver, isForCaptures);
}

} // namespace partita::runtime::cuda
