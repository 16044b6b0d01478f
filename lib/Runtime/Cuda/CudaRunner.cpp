//===- CudaRunner.cpp - Replays steps on CUDA streams ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Each lane is a stream of our own. The first is the hub: a call fans out from
// it and joins it again, which orders the call against the caller's streams and
// against the last call that used the same arena.

#include "Runtime/Cuda/CudaRunner.h"

#include "Runtime/Cuda/PinnedRoute.h"
#include "Runtime/Cuda/ReplayCache.h"
#include "Runtime/Cuda/Staging.h"
#include "Runtime/ProcessSum.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

namespace partita::runtime::cuda {
namespace {

class CudaRunner final : public Runner {
public:
  explicit CudaRunner(CudaDriver &driver);
  ~CudaRunner() override { driver.drain(); }

  void run(const Invocation &invocation) override;

private:
  void issueAll(const Invocation &invocation, CurrentGpu &current);
  /// Returns null if the steps are to be issued one by one.
  Replay *findReplay(const Invocation &invocation, CurrentGpu &current);
  void issueSteps(const Invocation &invocation, CurrentGpu &current);
  /// Returns the step to issue next.
  uint32_t issueStep(const Invocation &invocation, CurrentGpu &current,
                     uint32_t index);
  void communicate(const Invocation &invocation, CurrentGpu &current,
                   uint32_t index, NcclGroup &group);
  /// Waits for an event without hanging behind a collective that has failed.
  void await(const Event &event) const;
  void sumOverProcesses(const Invocation &invocation, CurrentGpu &current,
                        uint32_t index);
  void launch(const Invocation &invocation, CurrentGpu &current,
              uint32_t index);
  void copy(const Invocation &invocation, CurrentGpu &current, uint32_t index);

  /// Makes every lane wait for the hub.
  void fork(CurrentGpu &current);
  /// Makes the hub wait for every lane.
  void join(CurrentGpu &current);
  void followCaller(const PartitaCall &call, CurrentGpu &current);
  void precedeCaller(const PartitaCall &call, CurrentGpu &current);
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
  ReplayCache replays;
  /// The program's events, by number and by the GPU that records them.
  std::map<std::pair<uint32_t, const Gpu *>, Event> events;
  /// By number, the event that was recorded last.
  std::vector<const Event *> recorded;
  /// For each device, a point in the caller's stream.
  std::vector<Event> callerEvents;
  std::map<const Gpu *, HostRoute> hostRoutes;
  std::map<std::pair<const Gpu *, const Gpu *>, BridgeRoute> bridgeRoutes;

  std::vector<NcclGroup::Rank> ranks;
  /// A bucket, for a process group that takes only ordinary memory.
  std::vector<char> hostBucket;

  /// Only when tracing: for each device, and before and after each step.
  std::vector<Event> origins, starts, ends;
  std::vector<uint32_t> timedSteps;
};
} // namespace

CudaRunner::CudaRunner(CudaDriver &driver)
    : driver(driver), api(driver.api), function(driver.function),
      staging(driver), work(driver), replays(work),
      recorded(function.eventCount) {
  for (const Function::Lane &lane : function.lanes)
    lanes.emplace_back(driver.getGpu(lane.device));
  for (uint32_t device = 0; device < function.getDeviceCount(); ++device)
    callerEvents.emplace_back(driver.getGpu(device));
}

void CudaRunner::launch(const Invocation &invocation, CurrentGpu &current,
                        uint32_t index) {
  const Function::Step &step = function.steps[index];
  bool isDelegated =
      work.products.issue(invocation, current, index, lanes[step.lane]);
  if (isDelegated && !invocation.plan.getProduct(index)->finish.hasWork)
    return;
  KernelLaunch launch = isDelegated ? work.getFinish(invocation, index)
                                    : work.getLaunch(invocation, index);
  Result result = api.launchKernel.attempt(
      launch.kernel, launch.grid[0], launch.grid[1], launch.grid[2],
      launch.block[0], launch.block[1], launch.block[2], launch.sharedBytes,
      lanes[step.lane].use(current), launch.arguments, nullptr);
  if (result == Result::Success)
    return;
  uint32_t kernel = step.format->action.AsLaunch()->kernel;
  withPlace(concat("launching kernel '", function.format.kernels[kernel]->name,
                   "' on device ", step.format->device),
            [&] { api.launchKernel.check(result); });
}

void CudaRunner::copy(const Invocation &invocation, CurrentGpu &current,
                      uint32_t index) {
  const format::CopyT &copy = *function.steps[index].format->action.AsCopy();
  const Plan::Step &planned = invocation.plan.steps[index];
  const Stream &stream = lanes[function.steps[index].lane];
  char *destination =
      invocation.getAddress(copy.destination) + planned.destinationOffset;
  const char *source =
      invocation.getAddress(copy.source) + planned.sourceOffset;
  const Gpu &to = driver.getGpu(function.buffers[copy.destination].device);

  int32_t sourceDevice = function.buffers[copy.source].device;
  if (sourceDevice == PARTITA_OFFLOADED) {
    PartitaMemory memory =
        function.getExternal(copy.source)->getArgument(invocation.call).memory;
    // This copy may block behind a collective.
    driver.pollNccl();
    hostRoutes.try_emplace(&to, to).first->second.copy(
        current, stream, destination, source, planned.bytes,
        memory == PartitaMemoryMappedFile);
    return;
  }
  const Gpu &from = driver.getGpu(sourceDevice);
  if (&from == &to)
    api.memcpyDtoDAsync(destination, source, planned.bytes,
                        stream.use(current));
  else if (driver.getPeerCopies(from, to) != PeerCopies::Nowhere)
    api.memcpyPeerAsync(destination, to.context, source, from.context,
                        planned.bytes, stream.use(current));
  else
    bridgeRoutes.try_emplace({&from, &to}, from, to)
        .first->second.copy(current, stream, destination, source,
                            planned.bytes);
}

void CudaRunner::communicate(const Invocation &invocation, CurrentGpu &current,
                             uint32_t index, NcclGroup &group) {
  const format::StepT &step = *function.steps[index].format;
  const format::CollectiveT &collective = *step.action.AsCollective();
  ranks.clear();
  for (uint32_t input : collective.inputs)
    ranks.push_back(
        {invocation.getAddress(input),
         invocation.getAddress(collective.outputs[ranks.size()]),
         lanes[function.findLane(function.buffers[input].device, step.stream)]
             .use(current)});
  if (int64_t bytes = invocation.plan.steps[index].bytes)
    group.issue(collective, bytes, ranks);
}

void CudaRunner::sumOverProcesses(const Invocation &invocation,
                                  CurrentGpu &current, uint32_t index) {
  const Stream &stream = lanes[function.steps[index].lane];
  ProcessSum sum(invocation, index);
  if (invocation.processGroup.takesGpuMemory)
    return sum.run(stream.use(current));

  hostBucket.resize(invocation.plan.steps[index].bytes);
  std::vector<void *> onGpu = sum.tensors;
  char *next = hostBucket.data();
  for (size_t tensor = 0; tensor < onGpu.size(); ++tensor) {
    sum.tensors[tensor] = next;
    if (int64_t bytes = sum.getBytes(tensor))
      api.memcpyDtoHAsync(std::exchange(next, next + bytes), onGpu[tensor],
                          bytes, stream.use(current));
  }
  stream.synchronize(current);
  sum.run();
  for (size_t tensor = 0; tensor < onGpu.size(); ++tensor)
    if (int64_t bytes = sum.getBytes(tensor))
      api.memcpyHtoDAsync(onGpu[tensor], sum.tensors[tensor], bytes,
                          stream.use(current));
  stream.synchronize(current);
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
    stream.wait(current, *recorded[wait->event]);
  } else if (function.spansProcesses(action)) {
    issueTimed([&] { sumOverProcesses(invocation, current, index); });
  } else if (const format::CollectiveT *collective = action.AsCollective()) {
    if (NcclGroup *group = driver.getNcclGroup(*collective)) {
      issueTimed([&] { communicate(invocation, current, index, *group); });
      index += step.expansionSize;
    }
  } else if (invocation.plan.steps[index].hasWork) {
    issueTimed([&] {
      action.AsLaunch() ? launch(invocation, current, index)
                        : copy(invocation, current, index);
    });
  }
  if (const Event *check = work.getCheck(index))
    stream.record(current, *check);
  return index + 1;
}

Replay *CudaRunner::findReplay(const Invocation &invocation,
                               CurrentGpu &current) {
  if (!driver.graphs.isOn() || &invocation.phase != &function.main ||
      !invocation.times.empty())
    return nullptr;
  // A caller may capture the call, but not the launch of a graph.
  int isCaptured = 0;
  if (invocation.call.streams)
    api.streamIsCapturing(lanes.front().use(current), &isCaptured);
  return isCaptured ? nullptr : replays.find(invocation, current);
}

void CudaRunner::issueSteps(const Invocation &invocation, CurrentGpu &current) {
  Replay *replay = findReplay(invocation, current);
  if (replay && replay->launchWhole(current, lanes.front()))
    return;

  fork(current);
  for (uint32_t index = invocation.phase.begin;
       index < invocation.phase.end && !invocation.isCancelled();) {
    const Stream &lane = lanes[function.steps[index].lane];
    index = replay && replay->launchPart(index, current, lane)
                ? index + 1
                : issueStep(invocation, current, index);
  }
  join(current);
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

void CudaRunner::followCaller(const PartitaCall &call, CurrentGpu &current) {
  for (uint32_t device = 0; device < function.getDeviceCount(); ++device) {
    current.select(driver.getGpu(device));
    api.eventRecord(callerEvents[device].get(),
                    static_cast<StreamHandle>(call.streams[device]));
    lanes.front().wait(current, callerEvents[device]);
  }
}

void CudaRunner::precedeCaller(const PartitaCall &call, CurrentGpu &current) {
  const Event &done = lanes.front().mark(current);
  for (uint32_t device = 0; device < function.getDeviceCount(); ++device) {
    current.select(driver.getGpu(device));
    api.streamWaitEvent(static_cast<StreamHandle>(call.streams[device]),
                        done.get(), 0);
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
  for (uint32_t device = 0; device < function.getDeviceCount(); ++device) {
    createUpTo(origins, device, lanes[device].gpu);
    lanes[device].record(current, origins[device]);
  }
}

void CudaRunner::readClocks(const Invocation &invocation, CurrentGpu &current) {
  std::ranges::fill(invocation.times, Interval{});
  for (uint32_t index : timedSteps) {
    uint32_t device = function.steps[index].format->device;
    auto read = [&](const Event &event) {
      float milliseconds = 0;
      current.select(driver.getGpu(device));
      api.eventElapsedTime(&milliseconds, origins[device].get(), event.get());
      return 1e3 * milliseconds;
    };
    invocation.times[index] = {read(starts[index]), read(ends[index])};
  }
}

void CudaRunner::issueAll(const Invocation &invocation, CurrentGpu &current) {
  const PartitaCall &call = invocation.call;
  bool timed = !invocation.times.empty();
  // Other calls, on other streams, will read what the `prepare` steps write.
  bool mustFinish = !call.streams || timed || staging.borrowsHostMemory() ||
                    &invocation.phase == &function.prepare;

  driver.pollNccl();
  clearStatuses(invocation);
  if (call.streams)
    followCaller(call, current);
  if (staging.readsIn() || timed) {
    fork(current);
    if (timed)
      startClocks(current);
    staging.copyIn(current, lanes);
    join(current);
  }

  issueSteps(invocation, current);
  if (mustFinish && driver.usesNccl())
    await(lanes.front().mark(current));

  if (staging.writesBack()) {
    fork(current);
    staging.copyOut(current, lanes);
    join(current);
  }
  if (mustFinish) {
    lanes.front().synchronize(current);
  } else {
    precedeCaller(call, current);
    // A bad index must fail its own call. The work behind the checks stays
    // queued, and keeps the GPUs busy until the next call.
    for (const auto &[step, check] : work.getChecks())
      await(check);
  }
  if (timed)
    readClocks(invocation, current);
}

void CudaRunner::run(const Invocation &invocation) {
  try {
    staging.begin(invocation);
    CurrentGpu current(driver.getGpu(0));
    issueAll(invocation, current);
    if (readStatuses(invocation) || invocation.isCancelled())
      driver.drain();
  } catch (...) {
    driver.drain();
    staging.end();
    throw;
  }
  staging.end();
  if (&invocation.phase == &function.prepare)
    staging.releaseCopies();
}

std::unique_ptr<Runner> createCudaRunner(CudaDriver &driver) {
  return std::make_unique<CudaRunner>(driver);
}

} // namespace partita::runtime::cuda
