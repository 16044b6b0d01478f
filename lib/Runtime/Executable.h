//===- Executable.h - A function loaded onto devices ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_EXECUTABLE_H
#define PARTITA_LIB_RUNTIME_EXECUTABLE_H

#include "Runtime/Forking.h"
#include "Runtime/Weights.h"

namespace partita::runtime {

/// Checks each call, gives it memory, and hands its steps to a driver.
class Executable {
public:
  /// Whether a call runs, or only derives what it needs from the weights.
  enum class Extent : uint8_t { Whole, WeightsOnly };

  /// Of the options, it reads those that do not describe the devices.
  /// Without `countsGlobals`, their owner claims their bytes itself.
  Executable(std::shared_ptr<const Program> program,
             const PartitaExecutableOptions &options,
             std::shared_ptr<Parameters> parameters, bool countsGlobals = true);
  ~Executable();

  const Function &getFunction() const { return function; }

  void inferShapes(const PartitaCall &call, int64_t *sizes);
  /// The call is cancelled if `interrupted` is set.
  void run(const PartitaCall &call,
           const std::atomic<bool> *interrupted = nullptr,
           Extent extent = Extent::Whole);
  void cancel() { cancellations.fetch_add(1, std::memory_order_relaxed); }

  int64_t getStatistic(int32_t device, PartitaStatistic statistic) const;
  /// The same for all the calls that have succeeded, as `combine` joins them.
  int64_t getTotal(int32_t device, PartitaStatistic statistic) const;
  /// Adds two calls' counts, or takes the greater of their sizes.
  static int64_t combine(PartitaStatistic statistic, int64_t lhs, int64_t rhs);
  std::string getFallbacks() const;
  std::string getDrawing() const;
  std::string getTrace() const;

private:
  struct Frame;
  struct FrameReturner;
  using FrameLease = std::unique_ptr<Frame, FrameReturner>;

  FrameLease leaseFrame(bool isForCaptures);
  /// Gives a new frame its constants, its status words and its runner.
  void equip(Frame &frame);
  /// Checks the memory limits, and sizes the arenas.
  void budget(Frame &frame);
  void runInSharedArenas(Frame &frame, Extent extent);
  void runCaptured(Frame &frame, const Capture &capture);
  void runPhase(Frame &frame, const Function::Phase &phase, Fence *fence,
                const Capture *capture = nullptr);
  /// Throws if a check has failed in the caller's replay of a captured call.
  void checkReplays();

  std::shared_ptr<const Program> program;
  const Function &function;
  std::shared_ptr<Parameters> parameters;
  Devices &devices;
  PartitaProcessGroup processGroup = {};
  Fallbacks fallbacks;
  std::unique_ptr<Driver> driver;
  bool timed;
  /// Indexed by block. Empty where kernels read the program's own bytes.
  std::vector<Memory> constants;
  Weights weights;
  std::atomic<uint32_t> cancellations = 0;
  std::atomic<bool> wasCaptured = false;

  /// Guards the members below.
  mutable Mutex mutex;
  std::vector<std::unique_ptr<Frame>> frames;
  CallReport lastReport;
  /// By device.
  std::vector<DeviceStatistics> totals;
  /// The status words that the caller's graphs can set.
  std::map<int32_t *, const format::BufferT *> capturedStatuses;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_EXECUTABLE_H
