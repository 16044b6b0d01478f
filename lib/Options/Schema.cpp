//===- Schema.cpp - Every option, as users spell it -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Options/Schema.h"

#include "Base/ByteSize.h"
#include "Base/Json.h"
#include "Base/Text.h"
#include "Options/MapSyntax.h"

#include <nlohmann/json.hpp>
#include <regex.h>

using namespace mlir;
using namespace mlir::partita;
using namespace partita_base;
using Json = nlohmann::json;
using Normal = Result<std::string>;

static Failure mustBe(const std::string &expected, std::string_view value) {
  return {"must be " + expected + ", not '" + std::string(value) + "'"};
}

static Normal setTarget(PipelineOptions &options, std::string_view value) {
  if (value != "host" && value != "cuda" && value != "sim")
    return mustBe("host, cuda or sim", value);
  options.target = value == "host" ? Target::Host : Target::Cuda;
  return std::string(value);
}

/// Only the back end knows which chips there are.
static Normal setChip(PipelineOptions &options, std::string_view value) {
  return options.chip = value;
}

static Normal setFreeze(PipelineOptions &options, std::string_view value) {
  if (!value.empty() && value != "true" && value != "false")
    return mustBe("true or false", value);
  options.freeze = value != "false";
  return std::string(options.freeze ? "true" : "false");
}

template <std::string PipelineOptions::*map>
static Normal setMap(PipelineOptions &options, std::string_view value) {
  Normal normal = value.empty() ? std::string() : normalizeDeviceMap(value);
  if (normal)
    options.*map = *normal;
  return normal;
}

template <int64_t PipelineOptions::*count>
static Normal setCount(PipelineOptions &options, std::string_view value) {
  std::optional<int64_t> number = parseInteger(value, 1, kMaxLogicalDevices);
  if (!number)
    return mustBe("a number from 1 to " + std::to_string(kMaxLogicalDevices),
                  value);
  return std::to_string(options.*count = *number);
}

static Normal setBucketBytes(PipelineOptions &options, std::string_view value) {
  std::optional<int64_t> bytes = parseByteSize(value);
  if (!bytes)
    return mustBe("a size such as 25MiB", value);
  return std::to_string(options.bucketBytes = *bytes);
}

static std::optional<Json> parseObject(std::string_view text) {
  Result<Json> json = parseJson<Json>(text);
  if (!json || !json->is_object())
    return std::nullopt;
  return std::move(*json);
}

static Normal setMaxMemory(PipelineOptions &options, std::string_view value) {
  std::optional<Json> limits = parseObject(value);
  if (!limits)
    return mustBe(R"(sizes by device, such as {"0": "10GiB", "1": 4096})",
                  value);
  Json normal = Json::object();
  for (const auto &item : limits->items()) {
    const Json &size = item.value();
    std::optional<int64_t> bytes =
        parseByteSize(size.is_string() ? size.get<std::string>() : size.dump());
    if (!bytes)
      return Failure{"has " + size.dump() +
                     R"(, which is not a size such as 4096 or "10GiB")"};
    // Offloaded weights are mapped, not loaded, so the host needs no limit.
    if (item.key() == "cpu" || item.key() == "disk")
      continue;
    auto device = parseInteger(item.key(), 0, kMaxLogicalDevices - 1);
    if (!device)
      return Failure{"has the key \"" + item.key() +
                     R"("; use a device's index, "cpu" or "disk")"};
    normal[std::to_string(*device)] = options.maxMemory[*device] = *bytes;
  }
  return normal.dump();
}

static bool addInteger(std::map<std::string, int64_t> &integers,
                       const std::string &key, const Json &value,
                       int64_t least = INT64_MIN, int64_t most = INT64_MAX) {
  std::optional<int64_t> integer = parseInteger(value.dump(), least, most);
  integers[key] = integer.value_or(0);
  return integer.has_value();
}

static Normal setSizes(PipelineOptions &options, std::string_view value) {
  Failure failure = mustBe(R"(integers by symbol, such as {"batch": 8}, or )"
                           "such objects by function",
                           value);
  std::optional<Json> sizes = parseObject(value);
  if (!sizes)
    return failure;
  for (const auto &item : sizes->items()) {
    if (!item.value().is_object()) {
      if (!addInteger(options.sizes, item.key(), item.value()))
        return failure;
      continue;
    }
    for (const auto &own : item.value().items())
      if (!addInteger(options.functionSizes[item.key()], own.key(),
                      own.value()))
        return failure;
  }
  return sizes->dump();
}

static Normal setTrained(PipelineOptions &options, std::string_view value) {
  Failure failure = mustBe(
      R"(counts from 0 to 16 by weight, such as {"fc.weight": 3})", value);
  std::optional<Json> counts = parseObject(value);
  if (!counts)
    return failure;
  for (const auto &item : counts->items())
    if (!addInteger(options.trained, item.key(), item.value(), 0, 16))
      return failure;
  return counts->dump();
}

static Normal setSteps(PipelineOptions &options, std::string_view value) {
  static const std::map<std::string, int64_t> greatest = {
      {"cache_bytes", INT64_MAX},  {"cache_tokens", 1 << 30},
      {"context", 1 << 30},        {"page_tokens", 1 << 16},
      {"slots", 1 << 16},          {"step_tokens", 1 << 16},
      {"memory_bytes", INT64_MAX}, {"cache_bits", 64}};
  std::optional<Json> counts = parseObject(value);
  if (!counts || !counts->contains("context"))
    return mustBe(R"(counts such as {"context": 8192, "cache_tokens": 16384})",
                  value);
  for (const auto &item : counts->items()) {
    auto known = greatest.find(item.key());
    if (known == greatest.end())
      return Failure{"has the key \"" + item.key() +
                     "\"; use context, cache_tokens, cache_bytes, cache_bits, "
                     "memory_bytes, page_tokens, slots or step_tokens"};
    if (!addInteger(options.steps, item.key(), item.value(), 1, known->second))
      return Failure{"must have a number from 1 to " +
                     std::to_string(known->second) + " as " + item.key() +
                     ", not " + item.value().dump()};
  }
  return counts->dump();
}

static Normal setRemarks(PipelineOptions &options, std::string_view value) {
  regex_t pattern;
  if (regcomp(&pattern, std::string(value).c_str(), REG_EXTENDED) != 0)
    return mustBe("a regular expression such as fusion|sharding", value);
  regfree(&pattern);
  return options.remarks = value;
}

const std::vector<OptionSpec> &partita::getOptionSpecs() {
  static const std::vector<OptionSpec> specs = {
      {"target", "TARGET", "host, cuda or sim", setTarget},
      {"chip", "CHIP",
       "sm_80, sm_86, sm_89, sm_90a and so on; for host, an LLVM CPU name",
       setChip},
      {"freeze", "[BOOL]", "weights never change, so they may be repacked",
       setFreeze},
      {"device-map", "MAP",
       "a map in JSON, or auto, balanced, balanced_low_0 or sequential",
       setMap<&PipelineOptions::deviceMap>},
      {"devices", "COUNT", "how many devices to plan for",
       setCount<&PipelineOptions::devices>},
      {"max-memory", "JSON",
       R"(what a plan may use on each device: {"0": "10GiB", "1": 4096})",
       setMaxMemory},
      {"sizes", "JSON",
       R"(the sizes to plan for: {"batch": 8}, or {"main": {"batch": 8}})",
       setSizes},
      {"placed", "MAP",
       "a map in JSON of the weights that a plan must not move",
       setMap<&PipelineOptions::placed>},
      {"trained", "JSON",
       R"(weights that a plan keeps resident, with room for copies: {"w": 3})",
       setTrained},
      {"steps", "JSON",
       R"(make the engine's steps: {"context": 8192, "cache_tokens": 16384})",
       setSteps},
      {"microbatches", "COUNT",
       "pipeline the batch through the devices in this many parts",
       setCount<&PipelineOptions::microbatches>},
      {"tensor-parallel", "COUNT", "split layers over this many devices",
       setCount<&PipelineOptions::tensorParallel>},
      {"bucket-bytes", "SIZE",
       "the size at which all-reduces among processes are sent",
       setBucketBytes},
      {"remarks", "REGEX",
       "tell why an optimisation was declined: fusion|sharding|kernel",
       setRemarks},
  };
  return specs;
}

const OptionSpec *partita::findOptionSpec(std::string_view name) {
  for (const OptionSpec &spec : getOptionSpecs())
    if (spec.name == name)
      return &spec;
  return nullptr;
}
