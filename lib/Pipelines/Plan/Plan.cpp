//===- Plan.cpp - Chooses a device map ------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

//
// What a device needs besides its weights depends on fusion and on the memory
// plan. So, instead of estimating it, the planner schedules a copy of the
// module under each candidate map, and makes room for what that schedule really
// uses.

#include "Pipelines/Plan/Plan.h"

#include "Dialect/Place/Transforms/DeviceMap.h"
#include "Pipelines/Plan/Measure.h"
#include "Support/DiagnosticCodes.h"
#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::partita;

static std::string explain(bool isTrained, int64_t pinnedBytes) {
  if (isTrained)
    return "the model does not fit for training: with its trained weights, "
           "their gradients and optimiser state, and the saved activations";
  if (pinnedBytes == 0)
    return "the model does not fit: with all of its weights offloaded";
  return "the model does not fit: with its weights offloaded, but for " +
         std::to_string(pinnedBytes) + " bytes that are placed already";
}

/// Writes the map with the shortest keys that say the same, the empty one
/// aside.
static void writeMap(ModuleOp module, ArrayRef<Unit> units,
                     ArrayRef<Assignment> assignments) {
  Builder builder(module);
  llvm::MapVector<StringRef, Attribute> homes;
  // For each module, the home of all of its weights; null if they differ.
  llvm::StringMap<Attribute> shared;
  for (auto [unit, assignment] : llvm::zip(units, assignments)) {
    Attribute home = builder.getI64IntegerAttr(assignment.stage);
    if (assignment.isOffloaded)
      home = place::OnAttr::get(module.getContext(), assignment.stage, true);
    for (StringRef name :
         llvm::concat<const StringRef>(unit.weights, unit.borrowers)) {
      homes[name] = home;
      for (; !name.empty(); name = place::getParentName(name))
        if (Attribute &known = shared.try_emplace(name, home).first->second;
            known != home)
          known = {};
    }
  }
  llvm::MapVector<Attribute, Attribute> entries;
  for (auto [key, home] : homes) {
    while (shared.lookup(place::getParentName(key)))
      key = place::getParentName(key);
    entries[builder.getStringAttr(key)] = home;
  }
  place::replaceDeviceMap(
      module, llvm::to_vector(llvm::make_first_range(entries)),
      llvm::to_vector(llvm::make_second_range(entries)), module.getLoc());
}

LogicalResult partita::planDeviceMap(ModuleOp module, Strategy strategy,
                                     const PipelineOptions &options) {
  int64_t ranks = options.tensorParallel;
  int64_t devices = options.devices;
  if (devices == 0)
    devices = options.maxMemory.empty() ? ranks
                                        : options.maxMemory.rbegin()->first + 1;
  if (devices % ranks != 0)
    return emitError(module.getLoc())
           << "cannot divide " << devices << " devices into tensor-parallel "
           << "groups of " << ranks;

  // As in accelerate, limits for some devices leave the others unused.
  constexpr int64_t unlimited = INT64_MAX / place::MeshAttr::kMaxDevices;
  auto getLimit = [&](int64_t device) {
    auto found = options.maxMemory.find(device);
    if (found != options.maxMemory.end())
      return std::min(found->second, unlimited);
    return options.maxMemory.empty() ? unlimited : 0;
  };
  SmallVector<int64_t> stages, rooms;
  for (int64_t stage = 0; stage < devices / ranks; ++stage) {
    auto limits = llvm::map_range(llvm::seq(stage * ranks, (stage + 1) * ranks),
                                  getLimit);
    if (int64_t least = *llvm::min_element(limits); least > 0) {
      stages.push_back(stage);
      rooms.push_back(least * ranks);
    }
  }
  if (stages.empty())
    return emitCodedError(module.getLoc(), DiagnosticCode::DoesNotFit)
           << "max-memory leaves no device any memory";

  OwningOpRef<ModuleOp> pins = ModuleOp::create(module.getLoc());
  if (!options.placed.empty() &&
      failed(place::replaceDeviceMap(*pins, options.placed)))
    return failure();
  SmallVector<Unit, 0> units = findUnits(
      module,
      [&](const Expr &expr, Operation *scope) {
        return evaluateSize(expr, scope, options);
      },
      options.trained, place::DeviceMap(*pins));
  SmallVector<Unit, 0> movable = llvm::filter_to_vector<0>(
      units, [](const Unit &unit) { return !unit.pin; });
  SmallVector<int64_t> pinned(stages.size());
  for (const Unit &unit : units) {
    if (!unit.pin)
      continue;
    size_t at = llvm::find(stages, unit.pin.getDevice()) - stages.begin();
    if (at == stages.size())
      return emitError(module.getLoc())
             << "option 'placed' puts \"" << unit.weights.front()
             << "\" on device " << unit.pin.getDevice()
             << ", which the plan may not use";
    int64_t bytes = unit.pin.getOffloaded() ? 0 : unit.weightBytes;
    pinned[at] += bytes;
    rooms[at] = std::max<int64_t>(rooms[at] - bytes - unit.globalBytes, 0);
  }

  // Each round takes room from every stage that is over its limit, so this
  // ends.
  while (true) {
    SmallVector<Assignment> chosen = assignStages(movable, rooms, strategy);
    SmallVector<int64_t> weights(stages.size()), globals(stages.size());
    SmallVector<Assignment> assignments;
    const Assignment *next = chosen.begin();
    for (const Unit &unit : units) {
      if (unit.pin) {
        assignments.push_back({unit.pin.getDevice(), unit.pin.getOffloaded()});
        continue;
      }
      auto [at, isOffloaded] = *next++;
      weights[at] += isOffloaded ? 0 : unit.weightBytes;
      globals[at] += unit.globalBytes;
      assignments.push_back({stages[at], isOffloaded});
    }
    writeMap(module, units, assignments);
    if (options.maxMemory.empty())
      return success();
    FailureOr<DenseMap<int64_t, int64_t>> peaks = measurePeaks(module, options);
    if (failed(peaks))
      return failure();

    bool fits = true;
    for (auto [at, stage, room] : llvm::enumerate(stages, rooms)) {
      int64_t held = weights[at] + globals[at];
      // Only trained weights stay where there is no room for them.
      bool isOverfull = weights[at] > 0 && held > room;
      for (int64_t device : llvm::seq(stage * ranks, (stage + 1) * ranks)) {
        int64_t excess = peaks->lookup(device) - getLimit(device);
        if (excess <= 0)
          continue;
        if (isOverfull || weights[at] == 0)
          return emitCodedError(module.getLoc(), DiagnosticCode::DoesNotFit)
                 << explain(isOverfull, pinned[at]) << ", gpu " << device
                 << " needs " << peaks->lookup(device) << " bytes, which is "
                 << excess << " more than its limit of " << getLimit(device);
        room = std::clamp<int64_t>(held - excess * ranks, 0, room);
        fits = false;
      }
    }
    if (fits)
      return success();
  }
}
