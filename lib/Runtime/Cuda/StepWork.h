//===- StepWork.h - What a step asks of the driver ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_STEPWORK_H
#define PARTITA_LIB_RUNTIME_CUDA_STEPWORK_H

#include "Runtime/Cuda/LibraryCalls.h"

namespace partita::runtime::cuda {

/// Describes launches and copies, for streams and graphs alike.
class StepWork {
public:
  StepWork(const CudaDriver &driver, bool isForCaptures);

  /// A step's own work, or the two halves that stand in for a launch.
  enum class Piece { Own, Routine, Finish };

  /// The arguments of these results last until the next call.
  KernelLaunch getLaunch(const Invocation &invocation, uint32_t index);
  /// Only if the step's library call has a finishing kernel.
  KernelLaunch getFinish(const Invocation &invocation, uint32_t index);

  /// The source must not be an offloaded weight.
  DeviceCopy getCopy(const Invocation &invocation, uint32_t index) const;

  /// Returns why a graph cannot hold a copy between two GPUs, or null.
  const char *findGraphObstacle(const Invocation &invocation,
                                uint32_t index) const;

  /// Whether `action` is a collective that its channel can issue.
  bool canCarry(const format::ActionUnion &action) const {
    const format::CollectiveT *collective = action.AsCollective();
    return collective && channels[collective->channel] &&
           channels[collective->channel]->carries(*collective);
  }
  /// Whether it does so in this call.
  bool isCarried(const Invocation &invocation, uint32_t index) const {
    const format::ActionUnion &action = function.steps[index].format->action;
    return canCarry(action) &&
           !driver.prefersCopies(*action.AsCollective(),
                                 invocation.plan.steps[index].bytes);
  }

  /// Passes `use` a launch, a copy or a graph, with the GPU that runs it
  /// current.
  template <typename Fn>
  void describe(const Invocation &invocation, CurrentGpu &current,
                uint32_t index, Piece piece, Fn use) {
    if (piece == Piece::Routine)
      return use(libraryCalls.capture(invocation, current, index));
    const format::StepT &step = *function.steps[index].format;
    if (findLaunch(step.action)) {
      current.select(driver.getGpu(step.device));
      return use(piece == Piece::Own ? getLaunch(invocation, index)
                                     : getFinish(invocation, index));
    }
    DeviceCopy copy = getCopy(invocation, index);
    current.select(copy.from);
    use(copy);
  }

  /// Returns the event to record after a step, if it is the last of its lane
  /// that can set a status. A call need wait for nothing but these.
  const Event *getCheck(uint32_t index) const {
    auto found = checks.find(index);
    return found == checks.end() ? nullptr : &found->second;
  }
  const std::map<uint32_t, Event> &getChecks() const { return checks; }
  /// The step ahead of which the host waits for the checks, or the end.
  uint32_t getGate() const {
    return checks.empty() ? function.main.end : function.gate;
  }

  const CudaDriver &driver;
  LibraryCalls libraryCalls;
  const Channels channels;

private:
  /// The addresses of the buffers must be in place.
  KernelLaunch makeLaunch(const Invocation &invocation, uint32_t device,
                          const format::LaunchT &launch,
                          const Plan::Step &planned, uint32_t firstSize);

  const Function &function;
  std::vector<int64_t> argumentValues;
  std::vector<void *> argumentPointers;
  std::map<uint32_t, Event> checks;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_STEPWORK_H
