//===- Plan.h - A function's steps at given sizes -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_PLAN_H
#define PARTITA_LIB_RUNTIME_PLAN_H

#include "Runtime/Product.h"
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

  /// What a device's BLAS library can do.
  struct Library {
    int64_t workspaceBytes = 0;
    /// By kernel, whether it is offered the product.
    std::vector<bool> isOffered;
    /// Empty, or a fallback's line that says why it can take none.
    std::string refusal;
  };

  /// How a library may stand in for a launch.
  struct LibraryStep {
    Product product;
    /// The launch of the finishing kernel, if there is one.
    Step finish;
  };

  /// What a device's library needs after the end of the arena: a workspace,
  /// then the result that a finishing kernel reads.
  struct LibraryRoom {
    int64_t bytes = 0, workspaceBytes = 0;
    /// The launches that it adds.
    int64_t finishCount = 0;
    /// Set by each call, as its memory limit allows.
    bool isGranted = false;
  };
  static constexpr int64_t workspaceAlignment = 256;

  /// `libraries` is by device, or empty.
  Plan(const Function &function, std::span<const Library> libraries);

  /// Returns whether anything has changed.
  bool update(const Shapes &shapes);
  const std::vector<int64_t> &getSymbols() const { return plannedSymbols; }
  /// Returns null for a step that no library may take.
  const LibraryStep *getProduct(uint32_t step) const {
    if (step >= products.size() || !products[step] ||
        !libraryRooms[function.steps[step].format->device].isGranted)
      return nullptr;
    return &*products[step];
  }

  std::vector<int64_t> blockSizes;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  /// See Function::Step::firstSize and firstBuffer.
  std::vector<int64_t> launchSizes, launchOffsets;
  int64_t maxScratch = 0;
  std::vector<LibraryRoom> libraryRooms;
  /// The refusals of libraries that would have taken a product.
  std::vector<const std::string *> refusals;
  /// By device, the inputs and outputs.
  std::vector<int64_t> boundaryBytes;
  /// Without the peak, and without what a library adds.
  std::vector<DeviceStatistics> statistics;

private:
  void planBlocks(const ExprValues &values);
  void planBuffers(const ExprValues &values);
  Step planVariant(const format::KernelT &kernel,
                   std::span<const int64_t> sizes);
  Step planLaunch(const Function::Step &step, const ExprValues &values);
  Step planCopy(const format::CopyT &copy, const ExprValues &values) const;
  Step planCollective(const Function::Step &step, const ExprValues &values);
  std::optional<LibraryStep> planProduct(const Function::Step &step);
  void planProducts(uint32_t device);
  void countMemory();
  void countSteps();

  const Function &function;
  std::span<const Library> libraries;
  /// By step; empty if there is no library.
  std::vector<std::optional<LibraryStep>> products;
  std::vector<int64_t> argumentBytes;
  ExprValues kernelValues;
  std::vector<int64_t> plannedSymbols;
  bool planned = false;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_PLAN_H
