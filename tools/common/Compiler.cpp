//===- Compiler.cpp - Compiles through the C API --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "common/Compiler.h"

#include "Base/ByteSize.h"
#include "Options/MapSyntax.h"
#include "Options/Schema.h"
#include "Runtime/Installation.h"
#include "partita-c/compiler.h"

#include <algorithm>
#include <cstdio>

namespace partita::tools {

using mlir::partita::OptionSpec;
using mlir::partita::parseStrategy;

/// Returns a value in its normal spelling. An error calls it `subject`.
static std::string normalize(const OptionSpec &spec, std::string_view value,
                             std::string_view subject = "it") {
  mlir::partita::PipelineOptions unused;
  partita_base::Result<std::string> normal = spec.set(unused, value);
  if (!normal)
    failArgument(subject, " ", normal.getFailure().message);
  return *normal;
}

/// Takes the name of a file too.
static std::string readMap(const OptionSpec &spec, const std::string &value) {
  if (parseStrategy(value) || value.starts_with('{'))
    return normalize(spec, value);
  Bytes file = readFile(value);
  if (file.view.empty())
    failArgument(value, " is empty");
  return normalize(spec, file.view, value);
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

void CompileOptions::parseMemoryLimits(std::string_view text) {
  memoryLimits.clear();
  for (std::string_view size : split(text, ",")) {
    // To the runtime, 0 would mean no limit.
    memoryLimits.push_back(partita_base::parseByteSize(size).value_or(0));
    if (memoryLimits.back() == 0)
      failArgument("'", size, "' is not a size such as 10GiB or 500MB");
  }
}

std::vector<Flag> CompileOptions::getFlags(std::string_view targetHelp) {
  using Value = const std::string &;
  std::vector<Flag> flags;
  for (const OptionSpec &spec : mlir::partita::getOptionSpecs()) {
    std::string_view name = spec.name;
    Flag flag = {
        concat("--", name), spec.valueName, spec.help,
        [&](Value value) { given[spec.name] = normalize(spec, value); }};
    if (name == "target") {
      flag.help = targetHelp;
      flag.accept = [&](Value value) { target = normalize(spec, value); };
    } else if (name == "chip") {
      flag.accept = [&](Value value) { chip = normalize(spec, value); };
    } else if (flag.valueName == "MAP") {
      flag.accept = [&](Value value) {
        given[spec.name] = readMap(spec, value);
      };
    } else if (name == "devices") {
      // This and the next also tell the runtime which GPUs to use, and how.
      flag = {flag.name, "[DEVICES]",
              "a count, or the GPU of each logical device: 0,0",
              [this](Value value) { parseDevices(value); }};
    } else if (name == "max-memory") {
      flag = {flag.name, "SIZE,...", "what each device may hold: 10GiB",
              [this](Value value) { parseMemoryLimits(value); }};
    }
    flags.push_back(std::move(flag));
  }
  flags.push_back({"--no-freeze", "",
                   "undo the --freeze that a .ptta was compiled with",
                   [this](Value) { given["freeze"] = "false"; }});
  return flags;
}

bool CompileOptions::plansMap() const {
  const Settings &source = given.contains("device-map") ? given : inherited;
  return source.contains("device-map") &&
         parseStrategy(source.at("device-map"));
}

bool CompileOptions::needsSource() const {
  const Settings defaults = {
      {"freeze", "false"}, {"microbatches", "1"}, {"tensor-parallel", "1"}};
  return !chip.empty() || !std::ranges::includes(defaults, given);
}

std::vector<int64_t> CompileOptions::getMemoryLimits(size_t count) const {
  return memoryLimits.size() == 1 ? std::vector(count, memoryLimits.front())
                                  : memoryLimits;
}

Settings CompileOptions::getSettings() const {
  Settings settings = given;
  settings.insert(inherited.begin(), inherited.end());
  if (!target.empty())
    settings["target"] = target;
  if (!chip.empty())
    settings["chip"] = chip;
  bool splits =
      given.contains("tensor-parallel") && given.at("tensor-parallel") != "1";
  if (deviceCount && (plansMap() || splits))
    settings["devices"] = concat(deviceCount);
  if (plansMap() && !memoryLimits.empty()) {
    int32_t count = 1;
    if (settings.contains("devices"))
      count = parseNumber<uint16_t>(settings["devices"]).value_or(1);
    std::string limits;
    for (int device = 0; int64_t limit : getMemoryLimits(count))
      limits += concat(limits.empty() ? "\"" : ",\"", device++, "\":", limit);
    settings["max-memory"] = concat("{", limits, "}");
  }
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
  if (severity != PartitaSeverityError)
    *static_cast<std::string *>(warnings) += concat(
        place, *place ? ": " : "",
        severity == PartitaSeverityWarning ? "warning: " : "remark: ", message,
        "\n");
}

Bytes Compiled::accept() const {
  std::fputs(warnings.c_str(), stderr);
  return program;
}

Compiled compile(const Bytes &source, const std::string &name,
                 const CompileOptions &options) {
  std::vector<std::string> spelled;
  for (const auto &[key, value] : options.getSettings())
    spelled.push_back(concat(key, "=", value));
  std::vector<const char *> pointers;
  for (const std::string &option : spelled)
    pointers.push_back(option.c_str());

  std::string warnings;
  std::shared_ptr<PartitaCompilation> compilation(
      COMPILER_FUNCTION(partitaCompile)(
          source.view.data(), source.view.size(), name.c_str(), pointers.data(),
          pointers.size(), collectWarning, &warnings),
      COMPILER_FUNCTION(partitaCompilationDestroy));
  if (const char *error =
          COMPILER_FUNCTION(partitaCompilationGetError)(compilation.get()))
    throw Diagnostics(PartitaErrorInvalidArgument, warnings + error);
  size_t size = 0;
  const void *program =
      COMPILER_FUNCTION(partitaCompilationGetProgram)(compilation.get(), &size);
  return {{compilation, {static_cast<const char *>(program), size}}, warnings};
}

} // namespace partita::tools
