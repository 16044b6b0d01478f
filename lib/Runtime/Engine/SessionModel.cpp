//===- SessionModel.cpp - Steps of a compiled program ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Engine/SessionModel.h"

#include <algorithm>

namespace partita::runtime::engine {
using namespace step;

static constexpr std::array<std::pair<std::string_view, int64_t Sizes::*>, 9>
    knownSymbols = {{{kTokensSymbol, &Sizes::tokens},
                     {kRunsSymbol, &Sizes::runs},
                     {kLongestSymbol, &Sizes::longest},
                     {kPagesSymbol, &Sizes::pages},
                     {kRowsSymbol, &Sizes::rows},
                     {kDrawnSymbol, &Sizes::drawn},
                     {kAdjustedSymbol, &Sizes::adjusted},
                     {kMasksSymbol, &Sizes::masks},
                     {kReportedSymbol, &Sizes::reported}}};

static std::shared_ptr<const Program>
requireSteps(std::shared_ptr<const Program> program) {
  if (std::ranges::none_of(program->format->globals, [](const auto &global) {
        return global->name == kLimitsGlobal;
      }))
    failArgument("the program has no steps for an engine to take; compile it "
                 "with the option 'steps'");
  return program;
}

static Limits readLimits(Session &session) {
  std::array<int64_t, kLimitCount> values = {};
  int64_t size = kLimitCount;
  session.readGlobal(kLimitsGlobal,
                     {values.data(), &size, 1, PartitaI64, PartitaMemoryHost});
  if (values[kVersion] != kCurrentVersion)
    fail(PartitaErrorFormatVersion, "the program's steps are of version ",
         values[kVersion], ", but this runtime takes version ", kCurrentVersion,
         "; compile it again");
  Limits limits = {values[kVocabulary], values[kContext], values[kPageTokens],
                   values[kPages],      values[kSlots],   values[kStepTokens]};
  auto isIndex = [](int64_t value) { return value >= 0 && value <= INT32_MAX; };
  if (!std::ranges::all_of(values, isIndex) ||
      !isIndex(limits.pages * limits.pageTokens) || !limits.vocabulary ||
      !limits.context || !limits.pageTokens || !limits.stepTokens)
    failProgram("its limits for steps are impossible");
  if (limits.pages)
    limits.context = std::min(limits.context, limits.pages * limits.pageTokens);
  return limits;
}

/// Counts the groups of devices that split layers among them.
static int32_t countMeshes(const Function &function) {
  std::vector<int32_t> leaders = function.usedDevices;
  for (const auto &channel : function.format.channels)
    for (uint32_t device : channel->devices)
      if (device != channel->devices.front())
        std::erase(leaders, static_cast<int32_t>(device));
  return std::max(static_cast<int32_t>(leaders.size()), 1);
}

static int32_t countStages(const Function &function) {
  // Each further step would copy the offloaded weights in again.
  bool offloads = std::ranges::any_of(function.getWeights(),
                                      &Function::External::isOffloaded);
  return offloads ? 1 : countMeshes(function);
}

SessionModel::Callee::Callee(Session::Entry &entry) : entry(entry) {
  const PartitaSignature &signature = entry.signature;
  for (const PartitaSymbolInfo &symbol :
       std::span(signature.symbols, signature.symbolCount)) {
    const auto *known = std::ranges::find_if(
        knownSymbols, [&](const auto &x) { return x.first == symbol.name; });
    if (known == knownSymbols.end() ||
        std::ranges::count(symbols, known->second))
      failProgram("a step has the unexpected symbol '", symbol.name, "'");
    symbols.push_back(known->second);
    bounds.*known->second = symbol.upper;
  }
}

SessionModel::SessionModel(std::shared_ptr<const Program> program,
                           std::shared_ptr<Parameters> parameters)
    : parameters(std::move(parameters)),
      session(requireSteps(std::move(program)), this->parameters, {}),
      limits(readLimits(session)), any(session.getEntry(kAnyFunction)),
      single(session.getEntry(kSingleFunction)),
      stageCount(countStages(any.entry.executable.getFunction())) {
  // Each step in progress has an arena, but a memory limit counts only one.
  const Devices &devices = this->parameters->getDevices();
  if (std::ranges::any_of(
          any.entry.executable.getFunction().usedDevices,
          [&](int32_t device) { return devices.getMemoryLimit(device) > 0; }))
    limits.stepTokens = std::max<int64_t>(limits.stepTokens / stageCount, 1);

  Batch batch;
  for (const Callee *callee : {&any, &single}) {
    batch.reset(limits);
    call(*callee, batch, Executable::Extent::WeightsOnly);
  }
}

void SessionModel::call(const Callee &callee, Batch &batch,
                        Executable::Extent extent) {
  Sizes sizes = batch.getSizes();
  if (isOnGpus())
    sizes = sizes.toBuckets(callee.bounds);
  batch.layOut(sizes);

  struct Operand {
    PartitaDType dtype;
    int32_t rank;
    std::array<int64_t, 2> shape;
  };
  auto vector = [](int64_t size) { return Operand{PartitaI32, 1, {size}}; };
  auto matrix = [](int64_t rows, int64_t columns,
                   PartitaDType dtype = PartitaI32) {
    return Operand{dtype, 2, {rows, columns}};
  };
  // The inputs, and then the outputs.
  constexpr size_t inputCount = kInputCount, count = inputCount + kOutputCount;
  const std::array<Operand, count> operands = {
      vector(sizes.tokens),
      vector(sizes.tokens),
      vector(sizes.tokens),
      vector(sizes.tokens),
      matrix(sizes.runs, kRunFieldCount),
      matrix(sizes.runs, sizes.pages),
      vector(sizes.rows),
      matrix(sizes.drawn, kDrawFieldCount),
      matrix(sizes.drawn, kSettingCount, PartitaF32),
      matrix(sizes.adjusted, 2),
      matrix(sizes.adjusted, 2, PartitaF32),
      matrix(sizes.masks, countMaskWords(limits.vocabulary)),
      vector(sizes.reported),
      vector(sizes.rows),
      matrix(sizes.reported, 1 + kAlternatives, PartitaF32),
      matrix(sizes.reported, kAlternatives)};
  std::array<PartitaTensor, count> tensors;
  for (size_t index = 0; index < count; ++index) {
    std::vector<int32_t> &data = index < inputCount
                                     ? batch.inputs[index]
                                     : batch.outputs[index - inputCount];
    const auto &[dtype, rank, shape] = operands[index];
    tensors[index] = {data.data(), shape.data(), rank, dtype,
                      PartitaMemoryHost};
  }
  std::array<int64_t, knownSymbols.size()> symbols = {};
  std::ranges::transform(callee.symbols, symbols.begin(),
                         [&](int64_t Sizes::*size) { return sizes.*size; });
  session.runBesideOthers(callee.entry,
                          {.structSize = sizeof(PartitaCall),
                           .inputs = tensors.data(),
                           .outputs = tensors.data() + inputCount,
                           .symbols = symbols.data(),
                           .inputCount = kInputCount,
                           .outputCount = kOutputCount},
                          extent);
}

void SessionModel::run(Batch &batch) {
  call(batch.inputs[kIds].size() == 1 ? single : any, batch,
       Executable::Extent::Whole);
}

int32_t SessionModel::getMeshSize() const {
  const Function &function = any.entry.executable.getFunction();
  return std::max(function.signature.usedDeviceCount / countMeshes(function),
                  1);
}

int64_t SessionModel::getStatistic(int32_t device,
                                   PartitaStatistic statistic) const {
  if (statistic == PartitaStatisticWeightBytes)
    return parameters->getBytes(device) - session.getGlobalBytes(device);
  return Executable::combine(
      statistic, any.entry.executable.getTotal(device, statistic),
      single.entry.executable.getTotal(device, statistic));
}

const PartitaExecutable *SessionModel::getExecutable(int32_t index) const {
  if (index == 0)
    return &any.entry.executable;
  return index == 1 ? &single.entry.executable : nullptr;
}

} // namespace partita::runtime::engine
