//===- DeviceMapJson.cpp - Reads a device map from JSON -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Place/Transforms/DeviceMap.h"
#include "Options/MapSyntax.h"
#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::partita;
using Kind = MapEntry::Kind;

static_assert(kMaxLogicalDevices == place::MeshAttr::kMaxDevices);

static Attribute getDevice(const MapEntry &entry, Builder &builder) {
  if (entry.kind == Kind::Device)
    return builder.getI64IntegerAttr(entry.device);
  if (entry.kind == Kind::Offloaded)
    return place::OnAttr::get(builder.getContext(), entry.device,
                              /*offloaded=*/true);
  return builder.getStringAttr(entry.kind == Kind::Cpu ? "cpu" : "disk");
}

LogicalResult place::replaceDeviceMap(ModuleOp module, StringRef json) {
  Builder builder(module);
  Location loc = builder.getUnknownLoc();
  auto entries = parseDeviceMap(json);
  if (!entries)
    return emitError(loc) << "the device map " << entries.getFailure().message;
  SmallVector<Attribute> keys, devices;
  for (const MapEntry &entry : *entries) {
    keys.push_back(builder.getStringAttr(entry.key));
    devices.push_back(getDevice(entry, builder));
  }
  replaceDeviceMap(module, keys, devices, loc);
  return success();
}

std::string place::writeDeviceMap(ModuleOp module,
                                  ArrayRef<StringAttr> weights) {
  DeviceMap map(module);
  SetVector<StringRef> keys;
  if (DeviceMapOp op = map.getOp())
    keys.insert_range(op.getKeys().getAsValueRange<StringAttr>());
  for (StringAttr weight : weights)
    keys.insert(weight.getValue());
  std::vector<MapEntry> entries;
  for (StringRef key : keys) {
    OnAttr home = map.lookup(key);
    entries.push_back(
        {key.str(),
         home && !home.getOffloaded() ? Kind::Device : Kind::Offloaded,
         (home ? home : map.getDefault()).getDevice()});
  }
  return printDeviceMap(entries);
}
