//===- DeviceMapJson.cpp - Reads a device map from JSON -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Place/Transforms/DeviceMap.h"
#include "mlir/IR/Builders.h"

// LLVM's own JSON forgets the order of keys, which chooses the main device.
#include <nlohmann/json.hpp>

using namespace mlir;
using namespace mlir::partita;
using Json = nlohmann::ordered_json;

static Attribute parseDevice(const Json &value, Builder &builder) {
  int64_t number = -1;
  bool isOffloaded = false;
  if (value.is_number_integer()) {
    number = value.get<int64_t>();
  } else if (value.is_string()) {
    StringRef name = value.get_ref<const std::string &>();
    if (name == "cpu" || name == "disk")
      return builder.getStringAttr(name);
    if (name == "cuda")
      name = "0";
    isOffloaded = name.consume_front("offload:");
    if (!isOffloaded && !name.consume_front("cuda:"))
      name.consume_front("cpu:");
    if (name.getAsInteger(10, number))
      return {};
  }
  if (number < 0 || number >= place::MeshAttr::kMaxDevices)
    return {};
  if (isOffloaded)
    return place::OnAttr::get(builder.getContext(), number, /*offloaded=*/true);
  return builder.getI64IntegerAttr(number);
}

LogicalResult place::replaceDeviceMap(ModuleOp module, StringRef json) {
  Builder builder(module);
  Location loc = builder.getUnknownLoc();
  const Json root = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (root.is_discarded())
    return emitError(loc, "the device map is not valid JSON");

  const Json *map = &root;
  // Beside a strategy's name, transformers saves the map that it led to.
  for (const char *wrapper : {"hf_device_map", "device_map"})
    if (root.is_object() && root.contains(wrapper) &&
        (map == &root || !map->is_object() || root[wrapper].is_object()))
      map = &root[wrapper];

  SmallVector<Attribute> keys, devices;
  auto add = [&](StringRef key, const Json &value) -> LogicalResult {
    keys.push_back(builder.getStringAttr(key));
    devices.push_back(parseDevice(value, builder));
    if (devices.back())
      return success();
    return emitError(loc) << "the device map puts " << keys.back() << " on "
                          << (value.is_structured() ? value.type_name()
                                                    : value.dump())
                          << ", which is not a device such as 0, \"cuda:1\", "
                          << "\"cpu\" or \"disk\"";
  };
  if (!map->is_object()) {
    if (failed(add("", *map)))
      return failure();
  } else {
    for (const auto &entry : map->items())
      if (failed(add(entry.key(), entry.value())))
        return failure();
  }
  replaceDeviceMap(module, keys, devices, loc);
  return success();
}

std::string place::writeDeviceMap(ModuleOp module,
                                  ArrayRef<StringAttr> weights) {
  DeviceMap map(module);
  // The ordered object searches its keys one by one, so it is filled at the
  // end.
  llvm::MapVector<StringRef, Json> entries;
  auto add = [&](StringRef key) {
    OnAttr home = map.lookup(key);
    if (home && !home.getOffloaded())
      entries.try_emplace(key, home.getDevice());
    else
      entries.try_emplace(
          key, "offload:" + std::to_string(
                                (home ? home : map.getDefault()).getDevice()));
  };
  if (DeviceMapOp op = map.getOp())
    llvm::for_each(op.getKeys().getAsValueRange<StringAttr>(), add);
  llvm::for_each(weights, add);
  Json::object_t object;
  for (auto &[key, device] : entries)
    object.push_back({key.str(), std::move(device)});
  return Json(std::move(object))
      .dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}
