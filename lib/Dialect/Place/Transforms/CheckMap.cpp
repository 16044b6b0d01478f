//===- CheckMap.cpp - Holds a device map against the program --------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Place/Transforms/DeviceMap.h"
#include "Support/DiagnosticCodes.h"
#include "Support/Locations.h"
#include "partita/Dialect/Partita/IR/Partita.h"
#include "partita/Dialect/Place/Transforms/Passes.h"

namespace mlir::partita::place {
#define GEN_PASS_DEF_CHECKMAPPASS
#include "partita/Dialect/Place/Transforms/Passes.h.inc"
} // namespace mlir::partita::place

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::place;

/// The names of the weights, the globals, the modules that run ops, and all
/// around.
static SetVector<StringRef> collectNames(ModuleOp module) {
  SetVector<StringRef> names;
  module.walk([&](Operation *op) {
    StringRef name = getWeightName(op).value_or(getModuleName(op).value_or(""));
    if (auto global = dyn_cast<GlobalOp>(op))
      name = global.getSymName();
    while (!name.empty() && names.insert(name))
      name = getParentName(name);
  });
  return names;
}

static void warnOfUnknownKeys(DeviceMapOp map, ModuleOp module) {
  SetVector<StringRef> names = collectNames(module);
  for (StringRef key : map.getKeys().getAsValueRange<StringAttr>()) {
    if (key.empty() || names.contains(key))
      continue;
    InFlightDiagnostic warning = emitWarning(map.getLoc())
                                 << "the device map's key \"" << key
                                 << "\" names nothing in the program";
    setCode(warning, DiagnosticCode::UnknownKey);
    if (!names.empty())
      warning << "; the nearest name is \""
              << *llvm::min_element(names,
                                    [&](StringRef lhs, StringRef rhs) {
                                      return key.edit_distance(lhs) <
                                             key.edit_distance(rhs);
                                    })
              << "\"";
  }
}

namespace {
struct CheckMap final : place::impl::CheckMapPassBase<CheckMap> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    markAllAnalysesPreserved();
    DeviceMap map(module);
    if (!map.getOp())
      return;
    warnOfUnknownKeys(map.getOp(), module);

    SmallVector<WeightOp> uncovered;
    module.walk([&](WeightOp weight) {
      if (!getPlacement(weight.getType()) && !map.lookup(weight.getName()))
        uncovered.push_back(weight);
    });
    if (uncovered.empty())
      return;
    InFlightDiagnostic error = emitError(uncovered.front().getLoc())
                               << "the device map gives no device for weight "
                               << uncovered.front().getNameAttr();
    if (uncovered.size() > 1)
      error << ", nor for " << uncovered.size() - 1 << " more";
    signalPassFailure();
  }
};
} // namespace
