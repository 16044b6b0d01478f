//===- ProgramFile.cpp - Gets a program for this machine ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita-run/ProgramFile.h"

#include "Options/Chips.h"
#include "Runtime/ProgramReader.h"
#include "common/Migration.h"
#include "partita-run/Machine.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace partita::tools {
using Compiler = std::function<Compiled(const CompileOptions &)>;

static int getCapability(const PartitaGpuInfo &gpu) {
  return parseNumber<int>(gpu.chip + std::strlen("sm_")).value_or(0);
}

static bool hasSupportedGpu(int32_t first) {
  try {
    std::vector<PartitaGpuInfo> all = listGpus("cuda");
    return first >= std::ssize(all) ||
           !mlir::partita::chooseChip({getCapability(all[first])}).empty();
  } catch (const Error &) {
    return false;
  }
}

/// If a GPU is too old for any, the runtime says so for the default chip.
static std::string chooseChip(std::span<const PartitaGpuInfo> all,
                              std::span<const int32_t> gpus) {
  std::vector<int32_t> capabilities;
  for (int32_t gpu : gpus)
    capabilities.push_back(getCapability(all[gpu]));
  return mlir::partita::chooseChip(capabilities);
}

/// Returns those of the `offered` GPUs that a program runs on.
static std::vector<int32_t> findUsedGpus(const Bytes &file,
                                         std::span<const int32_t> offered) {
  PartitaProgram *loaded = nullptr;
  check(partitaProgramLoad(file.view.data(), file.view.size(), &loaded));
  std::shared_ptr<PartitaProgram> program(loaded, partitaProgramDestroy);
  std::vector<int32_t> used;
  for (int32_t index = 0;
       const auto *function = partitaProgramGetSignature(loaded, index);
       ++index)
    for (int32_t device :
         std::span(function->usedDevices, function->usedDeviceCount))
      if (device < std::ssize(offered))
        used.push_back(offered[device]);
  return used;
}

/// Fills in, from the GPUs that will run the model, what the flags leave open.
static Compiled compileForGpus(const Compiler &compile, CompileOptions settings,
                               const CompileOptions &flags) {
  std::vector<PartitaGpuInfo> all = listGpus(settings.target);
  std::vector<int32_t> offered = flags.gpus;
  if (offered.empty()) {
    offered.resize(flags.deviceCount ? flags.deviceCount : all.size());
    std::iota(offered.begin(), offered.end(), 0);
  }
  std::vector<int64_t> shares;
  for (int32_t gpu : offered) {
    if (gpu >= std::ssize(all))
      failArgument("--devices needs GPU ", gpu, ", but this machine has ",
                   all.size());
    // As accelerate does, leave a tenth for the driver.
    shares.push_back(all[gpu].memoryBytes / 10 * 9 /
                     std::ranges::count(offered, gpu));
  }
  if (settings.plansMap() && settings.memoryLimits.empty())
    settings.memoryLimits = shares;
  if (settings.plansMap() && !settings.deviceCount)
    settings.deviceCount =
        static_cast<int32_t>(settings.getMemoryLimits(offered.size()).size());
  if (!settings.chip.empty())
    return compile(settings);

  // Only the program tells which GPUs it uses, so mixed ones may cost two runs.
  settings.chip = chooseChip(all, offered);
  Compiled compiled = compile(settings);
  auto isLikeFirst = [&](int32_t gpu) {
    return getCapability(all[gpu]) == getCapability(all[offered.front()]);
  };
  if (std::ranges::all_of(offered, isLikeFirst))
    return compiled;
  std::vector<int32_t> used = findUsedGpus(compiled.program, offered);
  if (used.empty() || chooseChip(all, used) == settings.chip)
    return compiled;
  settings.chip = chooseChip(all, used);
  return compile(settings);
}

Bytes readProgramFile(const RunOptions &options) {
  const std::string &name = options.model;
  const CompileOptions &flags = options.compile;
  Bytes file = readFile(name);
  CompileOptions settings;
  Compiler compiler;
  if (isProgramFile(file, name)) {
    if (flags.needsSource())
      failArgument(
          name,
          " is compiled already; pass flags that change it to partita-compile");
    uint32_t version =
        withPlace(name, [&] { return readFormatVersion(file.view); });
    if (version >= format::formatVersion)
      return file;
    Origin origin(file, name);
    settings.target = origin.target == "cuda" && flags.target == "sim"
                          ? "sim"
                          : origin.target;
    // The runtime explains a --target that the program cannot run on.
    if (settings.target == "cuda" && flags.target == "host")
      return origin.compile(settings).accept();
    compiler = std::bind_front(&Origin::compile, origin);
  } else {
    settings = flags;
    if (settings.target.empty())
      settings.target =
          hasSupportedGpu(flags.gpus.empty() ? 0 : flags.gpus.front()) ? "cuda"
                                                                       : "host";
    compiler = std::bind_front(compile, file, name == "-" ? "<stdin>" : name);
  }
  return (settings.target == "host" ? compiler(settings)
                                    : compileForGpus(compiler, settings, flags))
      .accept();
}

} // namespace partita::tools
