//===- MapSyntax.cpp - Device maps as users spell them --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Options/MapSyntax.h"

#include "Base/Json.h"
#include "Base/Text.h"

#include <nlohmann/json.hpp>

using namespace mlir;
using namespace mlir::partita;
using namespace partita_base;
using Json = nlohmann::ordered_json;
using Kind = MapEntry::Kind;

std::optional<Strategy> partita::parseStrategy(std::string_view deviceMap) {
  if (deviceMap == "auto" || deviceMap == "balanced")
    return Strategy::Balanced;
  if (deviceMap == "balanced_low_0")
    return Strategy::BalancedLow0;
  if (deviceMap == "sequential")
    return Strategy::Sequential;
  return std::nullopt;
}

static std::string print(const Json &json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false,
                   Json::error_handler_t::replace);
}

static std::optional<MapEntry> parseEntry(const std::string &key,
                                          std::string_view name) {
  if (name == "cpu" || name == "disk")
    return MapEntry{key, name == "cpu" ? Kind::Cpu : Kind::Disk};
  if (name == "cuda")
    return MapEntry{key};
  Kind kind = consumePrefix(name, "offload:") ? Kind::Offloaded : Kind::Device;
  if (kind == Kind::Device && !consumePrefix(name, "cuda:"))
    consumePrefix(name, "cpu:");
  if (auto device = parseInteger(name, 0, kMaxLogicalDevices - 1))
    return MapEntry{key, kind, *device};
  return std::nullopt;
}

/// Returns the part of `text` that is the map. A lone name needs no quotes.
static Result<Json> findMap(std::string_view text) {
  if (std::string_view name = trim(text);
      parseStrategy(name) || parseEntry("", name))
    return Json(name);
  Result<Json> root = parseJson<Json>(text);
  if (!root)
    return Failure{"cannot be read: " + root.getFailure().message};
  Json *map = &*root;
  // Beside a strategy's name, transformers saves the map that it led to.
  for (const char *wrapper : {"hf_device_map", "device_map"})
    if (root->contains(wrapper) &&
        (map == &*root || !map->is_object() || root->at(wrapper).is_object()))
      map = &root->at(wrapper);
  return std::move(*map);
}

static Result<std::vector<MapEntry>> parseEntries(Json map) {
  if (!map.is_object())
    map = Json::object({{"", map}});
  std::vector<MapEntry> entries;
  for (const auto &item : map.items()) {
    const Json &value = item.value();
    std::string shown =
        value.is_structured() ? value.type_name() : print(value);
    std::optional<MapEntry> entry = parseEntry(
        item.key(), value.is_string() ? value.get<std::string>() : shown);
    if (!entry)
      return Failure{"puts " + print(item.key()) + " on " + shown +
                     R"(, which is not a device such as 0, "cuda:1", "cpu" or )"
                     R"("disk")"};
    entries.push_back(std::move(*entry));
  }
  return entries;
}

Result<std::vector<MapEntry>> partita::parseDeviceMap(std::string_view text) {
  Result<Json> map = findMap(text);
  return map ? parseEntries(std::move(*map)) : map.getFailure();
}

std::string partita::printDeviceMap(const std::vector<MapEntry> &entries) {
  // Appending spares the search that each insertion would make.
  Json::object_t object;
  for (const auto &[key, kind, device] : entries)
    object.push_back({key, kind == Kind::Device ? Json(device)
                           : kind == Kind::Offloaded
                               ? Json("offload:" + std::to_string(device))
                           : kind == Kind::Cpu ? Json("cpu")
                                               : Json("disk")});
  return print(std::move(object));
}

Result<std::string> partita::normalizeDeviceMap(std::string_view text) {
  Result<Json> map = findMap(text);
  if (!map)
    return map.getFailure();
  if (map->is_string() && parseStrategy(map->get<std::string>()))
    return map->get<std::string>();
  Result<std::vector<MapEntry>> entries = parseEntries(std::move(*map));
  if (!entries)
    return entries.getFailure();
  return printDeviceMap(*entries);
}
