//===- Executable.cpp - A function loaded onto devices --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Executable.h"

#include "Runtime/Drawing.h"
#include "Runtime/Trace.h"

#include <algorithm>
#include <optional>
#include <thread>
#include <utility>

namespace partita::runtime {
using format::BufferKind;

/// The state of one call in progress, kept for the next so that a steady call
/// allocates nothing.
struct Executable::Frame {
  Frame(const Function &function, const Driver &driver, bool isForCaptures)
      : isForCaptures(isForCaptures), shapes(function), shards(function),
        plan(function, driver.getRoutines()), blocks(function.blockCount),
        heldBytes(function.getDeviceCount()), arenaBytes(heldBytes.size()),
        spareBytes(heldBytes.size()), statuses(function.statusBuffers.size()) {}

  Weights::Request makeRequest() {
    return {*call, shards, plan, blocks, report.statistics, nullptr};
  }

  const bool isForCaptures;
  Shapes shapes;
  Shards shards;
  Plan plan;
  const PartitaCall *call = nullptr;
  std::vector<char *> blocks;
  /// By device: what the parameters hold, the size of the arena, and what the
  /// memory limit leaves.
  std::vector<int64_t> heldBytes, arenaBytes, spareBytes;
  /// By block, what was measured.
  std::vector<int64_t> heldSizes;
  /// The parameters' epoch when the plan was measured, or 0.
  uint64_t epoch = 0;
  bool hasClaimed = false;
  std::vector<int32_t> statuses;
  CallReport report;
  std::optional<Cancellation> cancellation;
  bool leased = false;
  std::thread::id lastUser;

  /// By device.
  std::vector<Memory> statusWords;
  /// What the caller's graphs use, however later calls differ.
  std::vector<Memory> capturedArenas;
  std::set<std::shared_ptr<const Binding>> capturedBindings;
  /// Last, since dropping it waits for the work that uses the rest.
  std::unique_ptr<Runner> runner;
};

struct Executable::FrameReturner {
  void operator()(Frame *frame) const {
    std::lock_guard lock(*mutex);
    frame->leased = false;
  }
  Mutex *mutex;
};

Executable::Executable(std::shared_ptr<const Program> program,
                       const PartitaExecutableOptions &options,
                       std::shared_ptr<Parameters> parameters,
                       bool countsGlobals)
    : program(std::move(program)),
      function(this->program->getFunction(options.function)),
      parameters(std::move(parameters)),
      devices(this->parameters->getDevices()),
      timed(options.trace && devices.getPlatform().hasClock()),
      constants(function.blockCount),
      weights(*this->parameters, function, countsGlobals),
      totals(function.getDeviceCount()) {
  devices.checkFits(*this->program->format, function);
  if (options.processGroup)
    processGroup = *options.processGroup;
  if (!function.processSums.empty() && !processGroup.allReduce)
    failArgument("@", function.format.name,
                 " sums over processes, but no process group is given");
  driver = devices.getPlatform().load(
      {devices, *this->program->format, function, processGroup, fallbacks});
  for (const Function::Buffer &buffer : function.buffers) {
    const std::vector<uint8_t> &data = buffer.format->data;
    if (buffer.format->kind != BufferKind::Constant ||
        devices.sharesHostMemory())
      continue;
    Memory &copy = constants[buffer.block];
    copy = devices.allocate(buffer.device, std::ssize(data));
    if (copy)
      devices.getPlatform().write(buffer.device, copy.get(), data.data(),
                                  std::ssize(data));
  }
}

Executable::~Executable() = default;

Executable::FrameLease Executable::leaseFrame(bool isForCaptures) {
  std::lock_guard lock(mutex);
  // A thread keeps to its frame, as to its arenas, so that its graphs fit.
  Frame *chosen = nullptr;
  for (const std::unique_ptr<Frame> &frame : frames)
    if (!frame->leased && frame->isForCaptures == isForCaptures &&
        (!chosen || frame->lastUser == std::this_thread::get_id()))
      chosen = frame.get();
  if (!chosen)
    chosen = frames
                 .emplace_back(
                     std::make_unique<Frame>(function, *driver, isForCaptures))
                 .get();
  chosen->leased = true;
  chosen->lastUser = std::this_thread::get_id();
  return {chosen, {&mutex}};
}

void Executable::equip(Frame &frame) {
  for (const Function::Buffer &buffer : function.buffers)
    if (buffer.format->kind == BufferKind::Constant)
      frame.blocks[buffer.block] =
          devices.sharesHostMemory()
              ? reinterpret_cast<char *>(
                    const_cast<uint8_t *>(buffer.format->data.data()))
              : constants[buffer.block].get();
  frame.statusWords.resize(function.getDeviceCount());
  for (int32_t device : function.usedDevices) {
    Memory &words = frame.statusWords[device];
    if (!words)
      words = devices.allocateStatuses(device, function.statusBytes[device]);
    frame.blocks[function.getStatusBlock(device)] = words.get();
  }
  if (timed && !frame.isForCaptures)
    frame.report.times.resize(function.steps.size());
  frame.runner = driver->createRunner(frame.isForCaptures);
}

void Executable::budget(Frame &frame) {
  Plan &plan = frame.plan;
  CallReport &report = frame.report;
  if (uint64_t epoch = parameters->getEpoch();
      std::exchange(frame.epoch, epoch) != epoch) {
    weights.findHeldSizes(*frame.call, plan, frame.heldSizes);
    frame.hasClaimed =
        weights.getTenant().measure(frame.heldSizes, frame.heldBytes);
  }
  report.statistics = plan.statistics;
  report.refusals = plan.refusals;
  report.cramped.clear();
  for (int32_t device : function.usedDevices) {
    DeviceStatistics &statistics = report.statistics[device];
    int64_t &peak = statistics[PartitaStatisticPeakBytes];
    int64_t &arena = statistics[PartitaStatisticArenaBytes];
    peak = frame.heldBytes[device] + plan.boundaryBytes[device] + arena;
    int64_t limit = devices.getMemoryLimit(device);
    if (limit > 0 && peak > limit)
      fail(PartitaErrorOutOfMemory, "device ", device, " needs ", peak,
           " bytes for this call (", frame.heldBytes[device],
           " of them for weights), which is ", peak - limit,
           " over its limit of ", limit,
           "; use smaller inputs, offload weights or add a device");

    Plan::LibraryRoom &room = plan.libraryRooms[device];
    room.isGranted = limit <= 0 || peak + room.bytes <= limit;
    if (room.isGranted) {
      peak += room.bytes;
      arena += room.bytes;
      statistics[PartitaStatisticKernels] += room.finishCount;
    } else {
      report.cramped.emplace_back(device, room.user);
    }
    frame.arenaBytes[device] = arena;
    frame.spareBytes[device] = limit > 0 ? limit - peak : ArenaPool::unlimited;
  }
  frame.runner->layOut(*frame.call, plan, frame.arenaBytes, report);
}

void Executable::runPhase(Frame &frame, const Function::Phase &phase,
                          Fence *fence, const Capture *capture) {
  Invocation invocation{*frame.call,
                        function,
                        phase,
                        frame.plan,
                        frame.blocks,
                        frame.statuses,
                        frame.report.times,
                        *frame.cancellation,
                        fence,
                        capture};
  if (invocation.isMain() && !frame.hasClaimed)
    weights.getTenant().claim(frame.heldSizes);
  frame.runner->run(invocation);
  if (invocation.isCancelled())
    fail(PartitaErrorCancelled, "the call was cancelled");
  for (size_t index = 0; index < frame.statuses.size(); ++index)
    if (frame.statuses[index])
      failArgument(
          function.buffers[function.statusBuffers[index]].format->message);
}

void Executable::runInSharedArenas(Frame &frame, Extent extent) {
  ArenaPool::Lease arenas(devices.getArenas());
  std::pair state(&frame, arenas.getFence());
  Weights::Request request = frame.makeRequest();
  // With more captures than these, the function would allocate.
  request.prepare = [this, &state](const Function::Phase &recipe) {
    runPhase(*state.first, recipe, state.second);
  };
  try {
    for (int32_t device : function.usedDevices) {
      int64_t bytes = frame.arenaBytes[device],
              spare = frame.spareBytes[device];
      frame.blocks[function.getArenaBlock(device)] = arenas.reserve(
          device, bytes, spare == ArenaPool::unlimited ? spare : bytes + spare);
    }
    std::shared_ptr<const Binding> binding = weights.bind(request);
    if (extent == Extent::Whole)
      runPhase(frame, function.main, arenas.getFence());
    else
      weights.getTenant().claim(frame.heldSizes);
  } catch (const Error &error) {
    // The caller will try something smaller, and may need the room for it.
    if (error.code == PartitaErrorOutOfMemory)
      for (int32_t device : function.usedDevices)
        arenas.release(device);
    throw;
  }
}

void Executable::runCaptured(Frame &frame, const Capture &capture) {
  frame.capturedBindings.insert(weights.bind(frame.makeRequest()));
  // The graph may be replayed at any time, so it gets arenas of its own. An
  // allocator keeps those of a capturing stream for it, and we keep the rest.
  std::vector<Memory> lent;
  for (int32_t device : function.usedDevices) {
    std::vector<Memory> &owner =
        devices.hasAllocator() && capture.includes(device)
            ? lent
            : frame.capturedArenas;
    frame.blocks[function.getArenaBlock(device)] =
        owner
            .emplace_back(
                devices.allocateUnordered(device, frame.arenaBytes[device]))
            .get();
  }
  runPhase(frame, function.main, nullptr, &capture);
  if (frame.statuses.empty())
    return;
  std::lock_guard lock(mutex);
  for (uint32_t index : function.statusBuffers) {
    const Function::Buffer &buffer = function.buffers[index];
    capturedStatuses.emplace(
        reinterpret_cast<int32_t *>(frame.blocks[buffer.block] +
                                    buffer.statusOffset),
        buffer.format);
  }
  wasCaptured = true;
}

void Executable::checkReplays() {
  std::lock_guard lock(mutex);
  const format::BufferT *failed = nullptr;
  for (auto [word, buffer] : capturedStatuses)
    if (std::atomic_ref(*word).exchange(0) && !failed)
      failed = buffer;
  if (failed)
    failArgument("in an earlier replay of a captured call: ", failed->message);
}

void Executable::run(const PartitaCall &given,
                     const std::atomic<bool> *interrupted, Extent extent) {
  std::unique_ptr<Capture> capture = driver->findCapture(given);
  if (wasCaptured && !capture)
    checkReplays();
  FrameLease frame = leaseFrame(capture != nullptr);
  frame->cancellation.emplace(cancellations, interrupted);
  frame->shapes.solve(given);
  frame->call = &frame->shards.select(given, frame->shapes.getValues(),
                                      devices.sharesHostMemory());
  frame->shapes.checkTensors(*frame->call);
  if (frame->plan.update(frame->shapes))
    frame->epoch = 0;
  if (!frame->runner)
    equip(*frame);
  budget(*frame);
  if (capture)
    runCaptured(*frame, *capture);
  else
    runInSharedArenas(*frame, extent);
  if (extent == Extent::WeightsOnly)
    return;

  std::lock_guard lock(mutex);
  lastReport = frame->report;
  for (int32_t device : function.usedDevices)
    for (size_t index = 0; int64_t &total : totals[device]) {
      total = combine(static_cast<PartitaStatistic>(index), total,
                      lastReport.statistics[device][index]);
      ++index;
    }
}

void Executable::inferShapes(const PartitaCall &call, int64_t *sizes) {
  FrameLease frame = leaseFrame(/*isForCaptures=*/false);
  frame->shapes.solve(call);
  for (const Function::External &output : function.getOutputs()) {
    for (uint32_t expr : output.tensor->shape) {
      *sizes = frame->shapes.getValues()[expr];
      if (*sizes++ < 0)
        failArgument("these shapes give ", output.getName(),
                     " a negative size");
    }
  }
}

static int64_t lookUp(std::span<const DeviceStatistics> statistics,
                      int32_t device, PartitaStatistic statistic) {
  if (static_cast<size_t>(device) >= statistics.size() ||
      static_cast<size_t>(statistic) >= statistics[device].size())
    return 0;
  return statistics[device][statistic];
}

int64_t Executable::getStatistic(int32_t device,
                                 PartitaStatistic statistic) const {
  std::lock_guard lock(mutex);
  return lookUp(lastReport.statistics, device, statistic);
}

int64_t Executable::getTotal(int32_t device, PartitaStatistic statistic) const {
  std::lock_guard lock(mutex);
  return lookUp(totals, device, statistic);
}

int64_t Executable::combine(PartitaStatistic statistic, int64_t lhs,
                            int64_t rhs) {
  bool isSize = statistic == PartitaStatisticWeightBytes ||
                statistic == PartitaStatisticArenaBytes ||
                statistic == PartitaStatisticPeakBytes;
  return isSize ? std::max(lhs, rhs) : lhs + rhs;
}

std::string Executable::getFallbacks() const {
  std::string text = fallbacks.print();
  std::lock_guard lock(mutex);
  for (const std::string *refusal : lastReport.refusals)
    text += concat(*refusal, "\n");
  for (auto [device, routine] : lastReport.cramped)
    text += routine->describeFallback(
        concat("the memory limit of device ", device,
               " leaves no room for its workspace\n"));
  for (uint32_t block : lastReport.unaligned)
    text += concat(function.externals[block].getName(),
                   " went through a copy: it is not aligned to ",
                   Function::bufferAlignment, " bytes\n");
  return text;
}

std::string Executable::getDrawing() const {
  std::lock_guard lock(mutex);
  return drawPlan(function, lastReport.statistics);
}

std::string Executable::getTrace() const {
  std::lock_guard lock(mutex);
  return printTrace(function, lastReport.times);
}

} // namespace partita::runtime
