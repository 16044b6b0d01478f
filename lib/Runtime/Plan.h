//===- Plan.h - A function's steps at given sizes -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_PLAN_H
#define PARTITA_LIB_RUNTIME_PLAN_H

#include "Runtime/Routine.h"
#include "Runtime/Shapes.h"

#include <array>

namespace partita::runtime {

/// Indexed by PartitaStatistic.
using DeviceStatistics = std::array<int64_t, PartitaStatisticStreamedBytes + 1>;

/// Every size, offset, variant and grid of a call, checked against the bounds
/// of its buffers. It is computed again only when a symbol changes.
class Plan {
public:
  struct Buffer {
    /// Within its block.
    int64_t offset = 0;
    int64_t size = 0;
  };

  struct Step {
    /// Whether it is a launch or a copy, and not an empty one.
    bool hasWork = false;
    uint32_t variant = 0;
    std::array<int64_t, 3> grid = {1, 1, 1};
    /// The scratch of a launch, the size of a copy, or that of a collective's
    /// `counts`.
    int64_t bytes = 0;
    int64_t sourceOffset = 0, destinationOffset = 0;
  };

  /// A library call that its routine may take.
  struct LibraryStep {
    RoutineArguments arguments;
    /// The launch of the finishing kernel, if there is one.
    Step finish;
  };

  /// What a device's library calls need past the end of its arena.
  struct LibraryRoom {
    int64_t bytes = 0;
    /// The launches that they add.
    int64_t finishCount = 0;
    /// One of the routines that use it.
    const Routine *user = nullptr;
    /// Set by each call, as its memory limit allows.
    bool isGranted = false;
  };

  /// `routines` is by step, or empty.
  Plan(const Function &function, std::span<const Routine *const> routines);

  /// Returns whether anything has changed.
  bool update(const Shapes &shapes);
  const std::vector<int64_t> &getSymbols() const { return plannedSymbols; }
  /// Returns null for a step that no library may take.
  const LibraryStep *getLibraryStep(uint32_t step) const {
    if (step >= librarySteps.size() || !librarySteps[step] ||
        !libraryRooms[function.steps[step].format->device].isGranted)
      return nullptr;
    return &*librarySteps[step];
  }

  std::vector<int64_t> blockSizes;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  /// See Function::Step::firstSize and firstBuffer.
  std::vector<int64_t> launchSizes, launchOffsets;
  int64_t maxScratch = 0;
  std::vector<LibraryRoom> libraryRooms;
  /// The refusals of routines that would have taken a call.
  std::vector<const std::string *> refusals;
  /// By device, the inputs and outputs.
  std::vector<int64_t> boundaryBytes;
  /// Without the peak, and without what a library adds.
  std::vector<DeviceStatistics> statistics;

private:
  void planBlocks(const ExprValues &values);
  void planBuffers(const ExprValues &values);
  Step planVariant(const format::LaunchT &launch, uint32_t firstSize,
                   const ExprValues &values);
  Step planLaunch(const Function::Step &step, const ExprValues &values);
  Step planCopy(const format::CopyT &copy, const ExprValues &values) const;
  Step planCollective(const Function::Step &step, const ExprValues &values);
  void planLibraryCall(uint32_t index, const ExprValues &values);
  void countMemory();
  void countSteps();

  const Function &function;
  std::span<const Routine *const> routines;
  /// By step; empty if there is no routine.
  std::vector<std::optional<LibraryStep>> librarySteps;
  ExprValues kernelValues;
  std::vector<int64_t> plannedSymbols;
  bool planned = false;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_PLAN_H
