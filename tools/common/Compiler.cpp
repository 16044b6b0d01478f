//===- Compiler.cpp - Compiles through the C API --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "common/Compiler.h"

#include "Runtime/Installation.h"
#include "Runtime/Session/Json.h"
#include "partita-c/compiler.h"

#include <algorithm>
#include <cctype>
#include <cstdio>

namespace partita::tools {

/// Parses bytes, or a size with a unit as accelerate spells it.
static int64_t parseMemorySize(std::string_view text) {
  constexpr auto units =
      std::to_array<std::pair<std::string_view, double>>({{"", 1},
                                                          {"KIB", 0x1p10},
                                                          {"MIB", 0x1p20},
                                                          {"GIB", 0x1p30},
                                                          {"KB", 1e3},
                                                          {"MB", 1e6},
                                                          {"GB", 1e9}});
  size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  std::string name(text.substr(digits));
  std::erase(name, ' ');
  std::ranges::transform(name, name.begin(),
                         [](unsigned char c) { return std::toupper(c); });
  const auto *unit = std::ranges::find(
      units, name, &std::pair<std::string_view, double>::first);
  double bytes = unit == units.end()
                     ? 0
                     : parseNumber<double>(text.substr(0, digits)).value_or(0) *
                           unit->second;
  bool countsBits = name.size() == 2 && text.ends_with('b');
  if (countsBits)
    bytes /= 8;
  if (bytes < 1 || bytes > 0x1p62)
    failArgument("'", text, "' is not a size such as 10GiB or 500MB");
  return static_cast<int64_t>(bytes);
}

static bool isStrategy(std::string_view name) {
  return name == "auto" || name == "balanced" || name == "balanced_low_0" ||
         name == "sequential";
}

/// Returns the file's JSON, which the compiler reads, or the strategy that it
/// names in place of a map.
static std::string readDeviceMap(const std::string &path) {
  Bytes file = readFile(path);
  return withPlace(path, [&] {
    Bytes text = decodeText(file);
    rejectPlaceholder(text.view);
    nlohmann::json map = parseJson(text.view);
    if (map.contains("device_map") && !map["hf_device_map"].is_object())
      map = nlohmann::json(map["device_map"]);
    return map.is_string() && isStrategy(map.get<std::string>())
               ? map.get<std::string>()
               : std::string(text.view);
  });
}

void CompileOptions::parseDevices(std::string_view text) {
  listsDevices = text.empty();
  gpus.clear();
  if (parseNumber<int32_t>(text)) {
    deviceCount = parseAtLeast(text, 1);
    return;
  }
  for (std::string_view gpu : split(text, "[], "))
    gpus.push_back(
        parseAtLeast(gpu.substr(gpu.starts_with("cuda:") ? 5 : 0), 0));
  deviceCount = static_cast<int32_t>(gpus.size());
}

std::vector<Flag> CompileOptions::getFlags() {
  using Value = const std::string &;
  return {
      {"--chip", "CHIP",
       "sm_80, sm_86, sm_89, sm_90a and so on; for host, an LLVM CPU name",
       [this](Value value) { chip = value; }},
      {"--device-map", "MAP",
       "a JSON file, or auto, balanced, balanced_low_0 or sequential",
       [this](Value value) {
         deviceMapName = value;
         deviceMap = isStrategy(value) ? value : readDeviceMap(value);
       }},
      {"--devices", "[DEVICES]",
       "a count, or the GPU of each logical device: 0,0",
       [this](Value value) { parseDevices(value); }},
      {"--max-memory", "SIZE,...", "what each device may hold: 10GiB",
       [this](Value value) {
         memoryLimits.clear();
         for (std::string_view size : split(value, ","))
           memoryLimits.push_back(parseMemorySize(size));
       }},
      {"--microbatches", "COUNT",
       "pipeline the batch through the devices in this many parts",
       [this](Value value) { microbatches = parseAtLeast(value, 1); }},
      {"--tensor-parallel", "COUNT", "split layers over this many devices",
       [this](Value value) { tensorParallel = parseAtLeast(value, 1); }},
      {"--freeze", "", "weights never change, so they may be repacked",
       [this](Value) { freeze = true; }},
      {"--no-freeze", "", "undo the --freeze that a .ptta was compiled with",
       [this](Value) { freeze = false; }},
  };
}

bool CompileOptions::plansMap() const {
  auto before = inherited.find("device-map");
  return isStrategy(deviceMap.empty() && before != inherited.end()
                        ? before->second
                        : deviceMap);
}

bool CompileOptions::needsSource() const {
  return !chip.empty() || !deviceMap.empty() || freeze == true ||
         microbatches > 1 || tensorParallel > 1;
}

std::vector<int64_t> CompileOptions::getMemoryLimits(size_t count) const {
  return memoryLimits.size() == 1 ? std::vector(count, memoryLimits.front())
                                  : memoryLimits;
}

Settings CompileOptions::getSettings() const {
  Settings settings = inherited;
  if (!target.empty())
    settings["target"] = target;
  if (!chip.empty())
    settings["chip"] = chip;
  if (!deviceMap.empty())
    settings["device-map"] = deviceMap;
  if (deviceCount && (plansMap() || tensorParallel > 1))
    settings["devices"] = concat(deviceCount);
  if (plansMap() && !memoryLimits.empty()) {
    int32_t count = 1;
    if (settings.contains("devices"))
      count = parseNumber<uint16_t>(settings["devices"]).value_or(1);
    nlohmann::json limits;
    for (int64_t limit : getMemoryLimits(count))
      limits.emplace(concat(limits.size()), limit);
    settings["max-memory"] = limits.dump();
  }
  if (microbatches)
    settings["microbatches"] = concat(microbatches);
  if (tensorParallel)
    settings["tensor-parallel"] = concat(tensorParallel);
  if (freeze)
    settings["freeze"] = *freeze ? "true" : "false";
  return settings;
}

static void *findInCompiler(const char *name) {
  static void *library = openBesideRuntime("libPartitaCompiler.so");
  void *function = dlsym(library, name);
  if (!function)
    fail(PartitaErrorUnavailable, "the compiler library lacks ", name);
  return function;
}

#define COMPILER_FUNCTION(name)                                                \
  reinterpret_cast<decltype(&name)>(findInCompiler(#name))

static void collectWarning(PartitaSeverity severity, const char *place,
                           const char *message, void *warnings) {
  if (severity == PartitaSeverityWarning)
    *static_cast<std::string *>(warnings) +=
        concat(place, *place ? ": " : "", "warning: ", message, "\n");
}

Bytes Compiled::accept() const {
  std::fputs(warnings.c_str(), stderr);
  return program;
}

Compiled compile(const Bytes &source, const std::string &name,
                 const CompileOptions &options) {
  Bytes text = withPlace(name, [&] {
    rejectPlaceholder(source.view);
    return decodeText(source);
  });
  std::vector<std::string> spelled;
  for (const auto &[key, value] : options.getSettings())
    spelled.push_back(concat(key, "=", value));
  std::vector<const char *> pointers;
  for (const std::string &option : spelled)
    pointers.push_back(option.c_str());

  std::string warnings;
  std::shared_ptr<PartitaCompilation> compilation(
      COMPILER_FUNCTION(partitaCompile)(
          text.view.data(), text.view.size(), name.c_str(), pointers.data(),
          pointers.size(), collectWarning, &warnings),
      COMPILER_FUNCTION(partitaCompilationDestroy));
  if (const char *error =
          COMPILER_FUNCTION(partitaCompilationGetError)(compilation.get())) {
    // The compiler has the map's text, but not its file's name.
    if (std::string_view(error).starts_with("error: the device map") &&
        !options.deviceMapName.empty())
      failArgument(warnings, options.deviceMapName, ": ", error);
    failArgument(warnings, error);
  }
  size_t size = 0;
  const void *program =
      COMPILER_FUNCTION(partitaCompilationGetProgram)(compilation.get(), &size);
  return {{compilation, {static_cast<const char *>(program), size}}, warnings};
}

} // namespace partita::tools
