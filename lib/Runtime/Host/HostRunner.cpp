//===- HostRunner.cpp - Replays steps on the thread pool ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Each lane offers the tasks of its current step. No thread belongs to a lane:
// any may claim tasks, and the one that finishes a step's last task moves the
// lane on. A thread stays with a device while it has tasks, so busy devices
// share out the cores, and a lone busy device gets them all.

#include "Runtime/Host/HostRunner.h"

#include "Runtime/Host/HostMemory.h"
#include "Runtime/Host/ThreadPool.h"
#include "Runtime/MappedPages.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

namespace partita::runtime {
namespace {

constexpr int64_t copyTaskBytes = 256 << 10, mappedPieceBytes = 2 << 20;

/// Consecutive tasks, which one thread prefers. What it prefetches past one
/// claim is then its next.
struct alignas(cacheLineSize) Share {
  /// Tasks are numbered on from step to step, so that a thread with a stale
  /// view of the share fails to claim any.
  std::atomic<uint64_t> claimed = 0, offered = 0;
};

/// An idle thread looks at each, so more threads than this have them in common.
constexpr unsigned maxShares = 8;

struct alignas(cacheLineSize) Queue {
  std::array<Share, maxShares> shares;
  std::atomic<uint64_t> finished = 0;
  /// The event that holds the lane, `ready` if it has not started, or `none`.
  std::atomic<uint32_t> blocker = Function::none;
  static constexpr uint32_t ready = Function::none - 1;

  // Written only by the thread that moves the lane on.
  uint32_t step = Function::none;
  uint64_t firstTask = 0, endTask = 0;
  std::vector<void *> buffers;
};

struct alignas(cacheLineSize) Device {
  std::vector<Queue *> queues;
  std::atomic<unsigned> threads = 0;
};

class HostRunner final : public Runner, Job {
public:
  HostRunner(const Function &function, const HostKernels &kernels,
             Channels channels, unsigned threadsPerDevice);

  void run(const Invocation &invocation) override;

private:
  bool work(unsigned worker) override;
  bool isDone() const override { return unfinishedLanes == 0; }

  bool workOn(Device &device, unsigned worker);
  bool tryResume(Queue &queue);
  bool tryRunTasks(Queue &queue, unsigned worker);
  bool tryRunShare(Queue &queue, Share &share, unsigned worker);
  void runTasks(const Queue &queue, int64_t first, int64_t end,
                unsigned worker) const;
  /// Takes the lane from its current step to the next that offers tasks or
  /// waits.
  void advance(Queue &queue);
  void offer(Queue &queue);
  void finishStep(Queue &queue);
  /// Moves the lane past its step. Opens the gate, if that was the last check.
  void leaveStep(Queue &queue);
  bool shouldRun(uint32_t step) const {
    return !hasFailed && invocation->proceedsTo(step) &&
           !invocation->omits(step, hasFailedCheck);
  }
  int32_t &getStatus(uint32_t buffer) const {
    return *reinterpret_cast<int32_t *>(invocation->getAddress(buffer));
  }
  /// Runs the sums over processes, each once its lane has come to it.
  void sumOverProcesses() noexcept;
  /// Whether a buffer is a weight whose pages should not stay resident.
  bool isStreamedFromFile(uint32_t buffer) const;
  /// Applies `advise` to the pages of such weights that a step reads.
  void adviseMapped(uint32_t index, void (MappedPages::*advise)() const) const;
  void reserveScratch(int64_t bytes);
  double getTime() const;

  const Function &function;
  const HostKernels &kernels;
  const Channels channels;
  const unsigned requestedThreads;
  /// The weights that are offloaded, or that only the `prepare` steps read.
  std::vector<uint32_t> streamedWeights;
  std::vector<Queue> queues;
  std::vector<Device> devices;
  /// The program's, and then one that is set when all checks are done.
  std::vector<std::atomic<bool>> events;
  std::atomic<uint32_t> unfinishedLanes = 0, uncheckedLanes = 0;
  /// For each step that sums over processes, whether its lane waits there.
  std::vector<std::atomic<bool>> arrivals;

  Memory scratch;
  int64_t scratchCapacity = 0, scratchStride = 0;

  // Of the call in progress.
  const Invocation *invocation = nullptr;
  ThreadPool *pool = nullptr;
  unsigned threadLimit = 1, shareCount = 1;
  bool hasMappedWeights = false;
  std::exception_ptr failure;
  std::atomic<bool> hasFailed = false, hasFailedCheck = false;
  std::chrono::steady_clock::time_point startTime;
};
} // namespace

HostRunner::HostRunner(const Function &function, const HostKernels &kernels,
                       Channels channels, unsigned threadsPerDevice)
    : function(function), kernels(kernels), channels(std::move(channels)),
      requestedThreads(threadsPerDevice), queues(function.lanes.size()),
      devices(function.getDeviceCount()), events(function.eventCount + 1),
      arrivals(function.processSums.empty() ? 0 : function.steps.size()) {
  for (size_t lane = 0; lane < queues.size(); ++lane) {
    queues[lane].buffers.resize(function.maxArguments);
    devices[function.lanes[lane].device].queues.push_back(&queues[lane]);
  }
  for (const Function::External &weight : function.getWeights())
    if (weight.isOffloaded() || !weight.usedByCalls)
      streamedWeights.push_back(weight.index);
}

double HostRunner::getTime() const {
  auto elapsed = std::chrono::steady_clock::now() - startTime;
  return std::chrono::duration<double, std::micro>(elapsed).count();
}

void HostRunner::runTasks(const Queue &queue, int64_t first, int64_t end,
                          unsigned worker) const {
  const Function::Step &step = function.steps[queue.step];
  const Plan::Step &planned = invocation->plan.steps[queue.step];
  if (first == 0 && !invocation->times.empty())
    invocation->times[queue.step].start = getTime();

  if (const format::LaunchT *launch = findLaunch(step.format->action)) {
    kernels[launch->kernel][planned.variant](
        queue.buffers.data(),
        invocation->plan.launchSizes.data() + step.firstSize, first, end,
        scratch.get() + worker * scratchStride);
    return;
  }
  const format::CopyT &copy = *step.format->action.AsCopy();
  char *destination =
      invocation->getAddress(copy.destination) + planned.destinationOffset;
  const char *source =
      invocation->getAddress(copy.source) + planned.sourceOffset;
  int64_t last = std::min(end * copyTaskBytes, planned.bytes);
  // A large weight should not be resident beside the whole of its copy.
  bool drops =
      planned.bytes > mappedPieceBytes && isStreamedFromFile(copy.source);
  int64_t pieceBytes = drops ? mappedPieceBytes : last;
  for (int64_t offset = first * copyTaskBytes; offset < last;
       offset += pieceBytes) {
    int64_t size = std::min(pieceBytes, last - offset);
    std::memcpy(destination + offset, source + offset, size);
    if (drops && size == pieceBytes)
      MappedPages(source + offset, size).drop();
  }
}

bool HostRunner::isStreamedFromFile(uint32_t buffer) const {
  const Function::External *external = function.getExternal(buffer);
  return external && (external->isOffloaded() || !external->usedByCalls) &&
         external->getArgument(invocation->call).memory ==
             PartitaMemoryMappedFile;
}

void HostRunner::adviseMapped(uint32_t index,
                              void (MappedPages::*advise)() const) const {
  if (!hasMappedWeights)
    return;
  auto visit = [&](uint32_t buffer, int64_t offset, int64_t bytes) {
    if (isStreamedFromFile(buffer))
      (MappedPages(invocation->getAddress(buffer) + offset, bytes).*advise)();
  };
  const format::ActionUnion &action = function.steps[index].format->action;
  const Plan &plan = invocation->plan;
  if (const format::CopyT *copy = action.AsCopy())
    return visit(copy->source, plan.steps[index].sourceOffset,
                 plan.steps[index].bytes);
  for (uint32_t buffer : findLaunch(action)->buffers)
    visit(buffer, 0, plan.buffers[buffer].size);
}

void HostRunner::finishStep(Queue &queue) {
  adviseMapped(queue.step, &MappedPages::endReading);
  if (!invocation->times.empty())
    invocation->times[queue.step].end = getTime();
  leaveStep(queue);
  advance(queue);
}

void HostRunner::leaveStep(Queue &queue) {
  const Function::Step &step = function.steps[queue.step];
  queue.step = step.next;
  if (!step.isLastCheck || --uncheckedLanes > 0)
    return;
  hasFailedCheck = std::ranges::any_of(
      function.statusBuffers, [&](uint32_t word) { return getStatus(word); });
  events.back() = true;
  if (queues.size() > 1)
    pool->signal();
}

void HostRunner::offer(Queue &queue) {
  const Plan::Step &planned = invocation->plan.steps[queue.step];
  int64_t tasks = (planned.bytes + copyTaskBytes - 1) / copyTaskBytes;
  const Function::Step &step = function.steps[queue.step];
  if (const format::LaunchT *launch = findLaunch(step.format->action)) {
    tasks = planned.grid[0];
    for (size_t buffer = 0; buffer < launch->buffers.size(); ++buffer)
      queue.buffers[buffer] = invocation->getArgument(step, buffer);
  }
  adviseMapped(queue.step, &MappedPages::beginReading);
  uint64_t first = queue.firstTask = queue.endTask;
  queue.endTask += tasks;
  // The step may end as soon as its last task is offered.
  auto count = std::min<uint64_t>(shareCount, tasks);
  for (uint64_t index = 0; index < count; ++index) {
    Share &share = queue.shares[index];
    share.claimed.store(first + (tasks * index / count),
                        std::memory_order_relaxed);
    share.offered.store(first + (tasks * (index + 1) / count),
                        std::memory_order_release);
  }
  // This thread goes on to claim tasks, so a single one needs no other.
  if (tasks > 1 && threadLimit > 1)
    pool->signal();
}

void HostRunner::advance(Queue &queue) {
  for (; queue.step != Function::none; leaveStep(queue)) {
    if (queue.step >= function.gate && !events.back()) {
      queue.blocker = function.eventCount;
      return;
    }
    const format::ActionUnion &action =
        function.steps[queue.step].format->action;
    if (const format::RecordT *record = action.AsRecord()) {
      events[record->event] = true;
      pool->signal();
    } else if (const format::WaitT *wait = action.AsWait()) {
      if (!events[wait->event]) {
        queue.blocker = wait->event;
        return;
      }
    } else if (const format::CollectiveT *collective = action.AsCollective()) {
      if (!channels[collective->channel])
        continue;
      // The queue is no longer this thread's once the flag is set.
      std::atomic<bool> &arrival = arrivals[queue.step];
      arrival = true;
      arrival.notify_one();
      return;
    } else if (invocation->hasWork(queue.step) && shouldRun(queue.step)) {
      offer(queue);
      return;
    }
  }
  --unfinishedLanes;
}

void HostRunner::sumOverProcesses() noexcept {
  for (uint32_t index : function.processSums) {
    arrivals[index].wait(false);
    arrivals[index] = false;
    double start = getTime();
    try {
      if (shouldRun(index))
        channels[function.steps[index].format->action.AsCollective()->channel]
            ->issue(*invocation, index, {});
    } catch (...) {
      failure = std::current_exception();
      hasFailed = true;
    }
    if (!invocation->times.empty())
      invocation->times[index] = {start, getTime()};
    Queue &queue = queues[function.steps[index].lane];
    leaveStep(queue);
    advance(queue);
    pool->signal();
  }
}

bool HostRunner::tryResume(Queue &queue) {
  uint32_t blocker = queue.blocker;
  if (blocker == Function::none ||
      (blocker != Queue::ready && !events[blocker]) ||
      !queue.blocker.compare_exchange_strong(blocker, Function::none))
    return false;
  // Other lanes may be ready to start as well.
  if (blocker == Queue::ready && unfinishedLanes > 1)
    pool->signal();
  advance(queue);
  return true;
}

bool HostRunner::tryRunShare(Queue &queue, Share &share, unsigned worker) {
  uint64_t first = share.claimed, count = 0;
  // Shrinking claims are few, and let the threads finish together.
  uint64_t divisor = threadLimit == 1 ? 1 : 2 * threadLimit / shareCount;
  do {
    uint64_t offered = share.offered;
    if (first >= offered)
      return false;
    count = (offered - first + divisor - 1) / divisor;
  } while (!share.claimed.compare_exchange_weak(first, first + count));

  auto task = static_cast<int64_t>(first - queue.firstTask);
  uint64_t end = queue.endTask;
  runTasks(queue, task, task + static_cast<int64_t>(count), worker);
  if ((queue.finished += count) == end)
    finishStep(queue);
  return true;
}

bool HostRunner::tryRunTasks(Queue &queue, unsigned worker) {
  for (unsigned turn = 0; turn < shareCount; ++turn)
    if (tryRunShare(queue, queue.shares[(worker + turn) % shareCount], worker))
      return true;
  return false;
}

bool HostRunner::workOn(Device &device, unsigned worker) {
  unsigned threads = device.threads;
  do {
    if (threads >= threadLimit)
      return false;
  } while (!device.threads.compare_exchange_weak(threads, threads + 1));

  // Later streams carry the copies that other devices wait for, so go first.
  auto serve = [&](Queue *queue) {
    return tryResume(*queue) || tryRunTasks(*queue, worker);
  };
  bool worked = false;
  while (std::any_of(device.queues.rbegin(), device.queues.rend(), serve))
    worked = true;
  --device.threads;
  return worked;
}

bool HostRunner::work(unsigned worker) {
  bool worked = false;
  for (size_t turn = 0; turn < devices.size(); ++turn)
    worked |= workOn(devices[(worker + turn) % devices.size()], worker);
  if (worked && worker != 0 && isDone())
    pool->signal();
  return worked;
}

void HostRunner::reserveScratch(int64_t bytes) {
  scratchStride = (bytes + cacheLineSize - 1) / cacheLineSize * cacheLineSize;
  int64_t needed = scratchStride * pool->getThreadCount();
  if (needed <= scratchCapacity)
    return;
  scratch = allocateHostMemory(needed);
  scratchCapacity = needed;
}

void HostRunner::run(const Invocation &invocation) {
  this->invocation = &invocation;
  pool = &ThreadPool::get();
  threadLimit = pool->getThreadCount();
  if (requestedThreads)
    threadLimit = std::min(threadLimit, requestedThreads);
  shareCount = std::min(threadLimit, maxShares);
  reserveScratch(invocation.plan.maxScratch);
  hasMappedWeights = std::ranges::any_of(streamedWeights, [&](uint32_t weight) {
    return invocation.call.weights[weight].memory == PartitaMemoryMappedFile;
  });
  for (size_t output = 0;
       invocation.isMain() && output < function.getOutputs().size(); ++output) {
    size_t block = function.getInputs().size() + output;
    preferHugePages(invocation.blocks[block],
                    invocation.plan.blockSizes[block]);
  }

  for (uint32_t buffer : function.statusBuffers)
    getStatus(buffer) = 0;
  for (std::atomic<bool> &event : events)
    event.store(false, std::memory_order_relaxed);
  uncheckedLanes = function.checkedLaneCount;
  events.back() = function.checkedLaneCount == 0;
  hasFailed = hasFailedCheck = false;
  // The process group blocks on the network, which no worker should wait for.
  std::jthread courier;
  if (invocation.isMain() && !function.processSums.empty())
    courier = std::jthread([this] { sumOverProcesses(); });
  for (size_t lane = 0; lane < queues.size(); ++lane) {
    queues[lane].step = invocation.phase.firstSteps[lane];
    if (queues[lane].step != Function::none) {
      queues[lane].blocker = Queue::ready;
      ++unfinishedLanes;
    }
  }
  if (!invocation.times.empty()) {
    std::ranges::fill(invocation.times, Interval{});
    startTime = std::chrono::steady_clock::now();
  }

  pool->run(*this);
  if (courier.joinable())
    courier.join();
  if (failure)
    std::rethrow_exception(std::exchange(failure, nullptr));

  std::ranges::transform(function.statusBuffers, invocation.statuses.begin(),
                         [&](uint32_t buffer) { return getStatus(buffer); });
}

std::unique_ptr<Runner> createHostRunner(const Function &function,
                                         const HostKernels &kernels,
                                         Channels channels,
                                         unsigned threadsPerDevice) {
  return std::make_unique<HostRunner>(function, kernels, std::move(channels),
                                      threadsPerDevice);
}

} // namespace partita::runtime
