//===- Migration.cpp - Compiles a program again ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "common/Migration.h"

#include "Runtime/ProgramReader.h"
#include "Runtime/Session/Json.h"
#include "common/Format1_generated.h"

#include <algorithm>
#include <set>

namespace partita::tools {

namespace {
/// What the options leave to be seen in a program of either format.
struct Layout {
  struct Home {
    bool operator==(const Home &) const = default;

    /// The first that holds the weight, or that it is copied to.
    uint32_t device;
    bool isOffloaded;
  };

  template <typename Program>
  explicit Layout(const Program &program) {
    for (const auto &function : program.functions)
      add(*function);
  }
  template <typename Function>
  void add(const Function &function);
  void addHome(const std::string &weight, Home home);
  template <typename Function, typename Step>
  void addStep(const Function &function, const Step &step);
  template <typename Function>
  void countReads(const Function &function);

  bool placesLike(const Layout &other) const;
  /// Returns the usual number of steps that read one weight or constant.
  uint32_t getUsualReads() const;
  /// Returns a map in JSON that gives these homes.
  std::string getDeviceMap(uint32_t meshSize) const;

  uint32_t deviceCount = 1, meshSize = 1;
  bool isFrozen = false;
  std::map<std::string, Home> weights;
  /// The devices that run each module's kernels.
  std::map<std::string, std::set<uint32_t>> modules;
  /// How many weights and constants are read by each number of steps.
  std::map<uint32_t, uint32_t> readCounts;
};
} // namespace

template <typename Step>
static std::vector<uint32_t> getBuffers(const Step &step) {
  if (const auto *copy = step.action.AsCopy())
    return {copy->source, copy->destination};
  const auto *launch = step.action.AsLaunch();
  return launch ? launch->buffers : std::vector<uint32_t>();
}

template <typename Function>
void Layout::add(const Function &function) {
  deviceCount = std::max(deviceCount, function.device_count);
  isFrozen |= !function.prepare.empty();
  std::map<std::string, uint32_t> partCounts;
  for (const auto &weight : function.weights) {
    meshSize =
        std::max({meshSize, weight->split_count, ++partCounts[weight->name]});
    if (weight->device != PARTITA_OFFLOADED)
      addHome(weight->name, {static_cast<uint32_t>(weight->device), false});
  }
  for (const auto *steps : {&function.prepare, &function.steps})
    for (const auto &step : *steps)
      addStep(function, *step);
  countReads(function);
}

void Layout::addHome(const std::string &weight, Home home) {
  Home &known = weights.try_emplace(weight, home).first->second;
  known.device = std::min(known.device, home.device);
}

template <typename Function, typename Step>
void Layout::addStep(const Function &function, const Step &step) {
  if (const auto *collective = step.action.AsCollective())
    meshSize = std::max<uint32_t>(meshSize, collective->inputs.size());
  if (step.action.AsLaunch() && !step.label.empty())
    modules[step.label].insert(step.device);
  for (uint32_t index : getBuffers(step)) {
    if (index >= function.buffers.size())
      failProgram("a step names a buffer that it lacks");
    const auto &buffer = *function.buffers[index];
    if (buffer.kind == decltype(buffer.kind)::Weight &&
        buffer.index < function.weights.size() &&
        function.weights[buffer.index]->device == PARTITA_OFFLOADED)
      addHome(function.weights[buffer.index]->name, {step.device, true});
  }
}

template <typename Function>
void Layout::countReads(const Function &function) {
  // For each buffer, the weight or constant that it holds in some form.
  std::map<uint32_t, uint32_t> origins;
  using Kind = decltype(function.buffers.front()->kind);
  for (uint32_t index = 0; index < function.buffers.size(); ++index)
    if (Kind kind = function.buffers[index]->kind;
        kind == Kind::Weight || kind == Kind::Constant)
      origins[index] = index;
  for (const auto &step : function.prepare)
    if (std::vector<uint32_t> buffers = getBuffers(*step);
        !buffers.empty() && origins.contains(buffers.front()))
      origins[buffers.back()] = origins[buffers.front()];

  std::map<uint32_t, uint32_t> reads;
  for (const auto &step : function.steps)
    for (uint32_t buffer : getBuffers(*step))
      if (origins.contains(buffer) &&
          function.buffers[buffer]->kind != Kind::Arena)
        ++reads[origins[buffer]];
  for (auto [origin, count] : reads)
    ++readCounts[count];
}

bool Layout::placesLike(const Layout &other) const {
  auto agrees = [&](const auto &weight) {
    auto found = other.weights.find(weight.first);
    return found == other.weights.end() || found->second == weight.second;
  };
  return deviceCount == other.deviceCount &&
         std::ranges::all_of(weights, agrees);
}

uint32_t Layout::getUsualReads() const {
  auto usual = std::ranges::max_element(
      readCounts, {}, [](const auto &entry) { return entry.second; });
  return usual == readCounts.end() ? 1 : usual->first;
}

std::string Layout::getDeviceMap(uint32_t meshSize) const {
  // The stages of all that each name covers.
  std::map<std::string, std::set<uint32_t>> stages;
  auto cover = [&](std::string name, uint32_t device) {
    for (size_t end = name.size(); end != std::string::npos;
         end = name.rfind('.')) {
      name.resize(end);
      stages[name].insert(device / meshSize);
    }
  };
  for (const auto &[name, home] : weights)
    cover(name, home.device);
  for (const auto &[name, devices] : modules)
    for (uint32_t device : devices)
      cover(name, device);

  nlohmann::json map = nlohmann::json::object();
  for (const auto &[name, devices] : modules)
    if (stages[name].size() == 1)
      map[name] = *stages[name].begin();
  for (const auto &[name, home] : weights)
    map[name] =
        concat(home.isOffloaded ? "offload:" : "", home.device / meshSize);
  return map.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// `file` has passed readOrigin.
static Layout readFormat1(std::string_view file) {
  std::vector<uint8_t> payload(file.begin() + sizeof(format::Header),
                               file.end());
  constexpr unsigned maxDepth = 16;
  flatbuffers::Verifier verifier(payload.data(), payload.size(), maxDepth,
                                 /*_max_tables=*/payload.size() / 4);
  if (!format1::VerifyProgramBuffer(verifier))
    failProgram("its tables are malformed");
  return Layout(*format1::UnPackProgram(payload.data()));
}

/// Returns the options that might have given a program, the likeliest first.
static std::vector<Settings> guessSettings(const Layout &old,
                                           std::string_view source) {
  std::vector<uint32_t> meshSizes = {old.meshSize};
  // A source may split its tensors by hand.
  if (old.meshSize > 1 && source.find("#place.") != std::string_view::npos)
    meshSizes.insert(meshSizes.begin(), 1);
  std::vector<Settings> guesses;
  for (uint32_t meshSize : meshSizes) {
    Settings base;
    if (old.isFrozen)
      base["freeze"] = "true";
    if (meshSize > 1)
      base["tensor-parallel"] = concat(meshSize);
    // The source has any map that was given, but none that was planned.
    guesses.push_back(base);
    if (!old.weights.empty())
      guesses.emplace_back(base)["device-map"] = old.getDeviceMap(meshSize);
    // Constants have no names in a program, so only a plan can spread them.
    base["devices"] = concat(old.deviceCount);
    guesses.emplace_back(base)["device-map"] = "balanced";
  }
  return guesses;
}

namespace {
struct Recovery {
  Settings settings;
  Compiled compiled;
};
} // namespace

/// Finds options with which the source is placed as a program of format 1 is.
static Recovery recover(const Layout &old, const Bytes &source,
                        const std::string &name, CompileOptions machine) {
  std::exception_ptr firstError;
  auto attempt = [&](const Settings &settings) -> std::optional<Recovery> {
    try {
      machine.inherited = settings;
      return Recovery{settings, compile(source, name, machine)};
    } catch (const Error &) {
      firstError = firstError ? firstError : std::current_exception();
      return std::nullopt;
    }
  };
  auto getLayout = [](const Recovery &recovery) {
    return Layout(*readProgram(recovery.compiled.program.view));
  };

  std::optional<Recovery> nearest;
  for (Settings &guess : guessSettings(old, source.view)) {
    std::optional<Recovery> found = attempt(guess);
    if (!found)
      continue;
    Layout layout = getLayout(*found);
    if (!layout.placesLike(old)) {
      if (!nearest || layout.deviceCount == old.deviceCount)
        nearest = found;
      continue;
    }
    // Each microbatch reads the weights again.
    if (uint32_t parts = old.getUsualReads() / layout.getUsualReads();
        parts > 1) {
      guess["microbatches"] = concat(parts);
      std::optional<Recovery> cut = attempt(guess);
      if (cut && getLayout(*cut).getUsualReads() == old.getUsualReads())
        return *cut;
    }
    return *found;
  }
  if (!nearest)
    std::rethrow_exception(firstError);
  nearest->compiled.warnings += concat(
      name, ": warning: its placement could not be recovered exactly; give "
            "partita-compile the flags that it was compiled with\n");
  return *nearest;
}

Origin::Origin(const Bytes &file, const std::string &name)
    : file(file), name(name) {
  format::OriginT origin =
      withPlace(name, [&] { return readOrigin(file.view); });
  target = origin.target;
  chip = origin.chip;
  source = Bytes::own(std::move(origin.source));
  for (const std::string &option : origin.options) {
    size_t equals = std::min(option.find('='), option.size());
    settings[option.substr(0, equals)] =
        option.substr(std::min(equals + 1, option.size()));
  }
}

Compiled Origin::compile(CompileOptions flags) const {
  std::string sourceName = name + "(source)";
  flags.inherited = settings;
  if (readFormatVersion(file.view) == 1) {
    CompileOptions machine;
    machine.target = flags.target;
    machine.chip = flags.chip;
    Layout old = withPlace(name, [&] { return readFormat1(file.view); });
    Recovery recovery = recover(old, source, sourceName, machine);
    flags.inherited = machine.inherited = recovery.settings;
    if (flags.getSettings() == machine.getSettings())
      return recovery.compiled;
  }
  return tools::compile(source, sourceName, flags);
}

bool isProgramFile(const Bytes &file, const std::string &name) {
  return looksLikeProgram(file.view) || hasExtension(name, ".ptta");
}

} // namespace partita::tools
