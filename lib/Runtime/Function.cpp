//===- Function.cpp - A function, indexed for replay ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Function.h"

#include "Runtime/ExprValues.h"
#include "Runtime/ProgramReader.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

namespace partita::runtime {
using format::BufferKind;

template <typename T>
static void sortUnique(std::vector<T> &values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

const PartitaTensor &
Function::External::getArgument(const PartitaCall &call) const {
  return kind == BufferKind::Input    ? call.inputs[index]
         : kind == BufferKind::Output ? call.outputs[index]
                                      : call.weights[index];
}

std::string Function::External::getName() const {
  if (kind == BufferKind::Weight)
    return concat("weight '", tensor->name, "'");
  return concat(kind == BufferKind::Input ? "input " : "output ", index);
}

Function::Function(const format::FunctionT &format) : format(format) {
  for (auto [kind, tensors] : {std::pair(BufferKind::Input, &format.inputs),
                               std::pair(BufferKind::Output, &format.outputs),
                               std::pair(BufferKind::Weight, &format.weights)})
    for (uint32_t index = 0; index < tensors->size(); ++index)
      externals.push_back({(*tensors)[index].get(), kind, index});
  indexBuffers();
  findUsedDevices();

  for (uint32_t device : usedDevices)
    lanes.push_back({device, 0});
  Phase prepare = indexSteps(format.prepare);
  main = indexSteps(format.steps);
  prepare.firstSteps.resize(lanes.size(), none);
  findRecipes(prepare);
  findCommit();
  for (uint32_t external : main.externals)
    externals[external].usedByCalls = true;
  buildSignature();
}

void Function::indexBuffers() {
  statusBytes.resize(getDeviceCount());
  blockCount = getStatusBlock(getDeviceCount());
  for (const auto &source : format.buffers) {
    Buffer buffer{source.get(), source->device, source->index};
    switch (source->kind) {
    case BufferKind::Weight:
      buffer.block += format.outputs.size();
      [[fallthrough]];
    case BufferKind::Output:
      buffer.block += format.inputs.size();
      [[fallthrough]];
    case BufferKind::Input:
      buffer.device = externals[buffer.block].tensor->device;
      break;
    case BufferKind::Arena:
    case BufferKind::Scratch:
      buffer.block = getArenaBlock(buffer.device);
      break;
    case BufferKind::Status:
      buffer.block = getStatusBlock(buffer.device);
      buffer.statusOffset = statusBytes[buffer.device];
      statusBytes[buffer.device] += bufferAlignment;
      statusBuffers.push_back(buffers.size());
      break;
    case BufferKind::Constant:
    case BufferKind::Persistent:
      buffer.block = blockCount++;
      break;
    }
    buffers.push_back(buffer);
  }
}

void Function::findUsedDevices() {
  for (const External &external : externals)
    usedDevices.push_back(external.tensor->device);
  for (const Buffer &buffer : buffers)
    usedDevices.push_back(buffer.device);
  for (const auto *list : {&format.prepare, &format.steps})
    for (const auto &step : *list)
      usedDevices.push_back(static_cast<int32_t>(step->device));
  std::erase(usedDevices, PARTITA_OFFLOADED);
  if (usedDevices.empty())
    usedDevices.push_back(0);
  sortUnique(usedDevices);
}

uint32_t Function::findLane(uint32_t device, uint32_t stream) const {
  auto matches = [&](Lane lane) {
    return lane.device == device && lane.stream == stream;
  };
  return std::ranges::find_if(lanes, matches) - lanes.begin();
}

void Function::addStep(const format::StepT &step, Phase &phase) {
  auto noteUse = [&](uint32_t buffer, int32_t device) {
    if (!getExternal(buffer))
      return;
    phase.externals.push_back(buffers[buffer].block);
    externals[buffers[buffer].block].users.push_back(device);
  };

  uint32_t lane = findLane(step.device, step.stream);
  if (lane == lanes.size())
    lanes.push_back({step.device, step.stream});
  steps.push_back({&step, lane, none, launchSizeCount, launchBufferCount});
  auto noteLaunch = [&](const format::LaunchT &launch) {
    launchSizeCount += launch.sizes.size();
    maxArguments =
        std::max(maxArguments, launch.buffers.size() + launch.sizes.size());
  };
  if (const format::LibraryCallT *call = step.action.AsLibraryCall();
      call && call->finish)
    noteLaunch(*call->finish);

  if (const format::RecordT *record = step.action.AsRecord()) {
    eventCount = std::max(eventCount, record->event + 1);
  } else if (const format::LaunchT *launch = findLaunch(step.action)) {
    noteLaunch(*launch);
    launchBufferCount += launch->buffers.size();
    for (uint32_t buffer : launch->buffers)
      noteUse(buffer, static_cast<int32_t>(step.device));
  } else if (const format::CopyT *copy = step.action.AsCopy()) {
    for (uint32_t buffer : {copy->source, copy->destination})
      noteUse(buffer, buffers[copy->destination].device);
  } else if (const format::CollectiveT *collective =
                 step.action.AsCollective()) {
    launchSizeCount += collective->counts.size();
    steps.back().fallbackSize = collective->fallback.size();
    for (const auto &plain : collective->fallback)
      addStep(*plain, phase);
    if (!spansProcesses(step.action))
      return;
    processSums.push_back(steps.size() - 1);
    for (uint32_t buffer : collective->inputs)
      noteUse(buffer, static_cast<int32_t>(step.device));
  }
}

Function::Phase
Function::indexSteps(const std::vector<std::unique_ptr<format::StepT>> &list) {
  Phase phase;
  phase.begin = steps.size();
  for (const auto &step : list)
    addStep(*step, phase);
  phase.end = steps.size();
  sortUnique(phase.externals);

  phase.firstSteps.resize(lanes.size(), none);
  for (uint32_t index = phase.end; index-- > phase.begin;)
    steps[index].next =
        std::exchange(phase.firstSteps[steps[index].lane], index);
  return phase;
}

static std::vector<uint32_t> getBuffers(const format::ActionUnion &action) {
  if (const format::LaunchT *launch = findLaunch(action))
    return launch->buffers;
  if (const format::CopyT *copy = action.AsCopy())
    return {copy->source, copy->destination};
  std::vector<uint32_t> buffers;
  if (const format::CollectiveT *collective = action.AsCollective())
    for (const auto *list : {&collective->inputs, &collective->outputs})
      buffers.insert(buffers.end(), list->begin(), list->end());
  return buffers;
}

void Function::findRecipes(const Phase &prepare) {
  // A union-find over the buffers, and after them the steps.
  std::vector<size_t> parents(buffers.size() + prepare.end);
  std::iota(parents.begin(), parents.end(), 0);
  auto findRoot = [&](size_t node) {
    while (parents[node] != node)
      node = parents[node] = parents[parents[node]];
    return node;
  };
  for (uint32_t index = prepare.begin; index < prepare.end; ++index) {
    for (uint32_t buffer : getBuffers(steps[index].format->action)) {
      BufferKind kind = buffers[buffer].format->kind;
      if (kind == BufferKind::Arena || kind == BufferKind::Persistent)
        parents[findRoot(buffer)] = findRoot(buffers.size() + index);
    }
  }

  std::map<size_t, uint32_t> byRoot;
  auto getRecipe = [&](size_t node) -> Phase & {
    auto [found, isNew] = byRoot.try_emplace(findRoot(node), recipes.size());
    if (isNew)
      recipes.push_back({prepare.begin,
                         prepare.end,
                         prepare.firstSteps,
                         {},
                         found->second,
                         {}});
    return recipes[found->second];
  };
  for (uint32_t index = prepare.begin; index < prepare.end; ++index) {
    const format::ActionUnion &action = steps[index].format->action;
    if (action.AsRecord() || action.AsWait())
      continue;
    Phase &recipe = getRecipe(buffers.size() + index);
    steps[index].recipe = recipe.recipe;
    for (uint32_t buffer : getBuffers(action))
      if (getExternal(buffer))
        recipe.externals.push_back(buffers[buffer].block);
  }
  for (uint32_t buffer = 0; buffer < buffers.size(); ++buffer)
    if (buffers[buffer].format->kind == BufferKind::Persistent)
      getRecipe(buffer).results.push_back(buffer);
  for (Phase &recipe : recipes)
    sortUnique(recipe.externals);
}

void Function::findCommit() {
  auto isStatus = [&](uint32_t buffer) {
    return buffers[buffer].format->kind == BufferKind::Status;
  };
  commit = main.end;
  std::vector<bool> isChecked(lanes.size());
  for (uint32_t index = main.end; index-- > main.begin;) {
    Step &step = steps[index];
    if (step.format->writes_state)
      commit = index;
    const format::LaunchT *launch = findLaunch(step.format->action);
    if (!launch || isChecked[step.lane] ||
        std::ranges::none_of(launch->buffers, isStatus))
      continue;
    isChecked[step.lane] = step.isLastCheck = true;
    gate = std::max(gate, index + 1);
    ++checkedLaneCount;
  }
  // Other processes would apply a sum that this one then drops.
  if (commit != main.end && !processSums.empty())
    commit = std::min(commit, processSums.front());
  gate = std::max(gate, commit);
}

void Function::buildSignature() {
  ExprValues values;
  values.evaluate(format.exprs, {});
  for (External &external : externals) {
    const format::TensorT &tensor = *external.tensor;
    for (uint32_t size : tensor.shape)
      external.staticShape.push_back(
          values.getConstant(size).value_or(PARTITA_DYNAMIC));
    if (external.users.empty() && !external.isOffloaded())
      external.users.push_back(tensor.device);
    sortUnique(external.users);
    tensorInfos.push_back(
        {.name = tensor.name.c_str(),
         .shape = external.staticShape.data(),
         .users = external.users.data(),
         .rank = static_cast<int32_t>(tensor.shape.size()),
         .userCount = static_cast<int32_t>(external.users.size()),
         .dtype = static_cast<PartitaDType>(tensor.dtype),
         .device = tensor.device,
         .mutated = tensor.mutated,
         .splitDimension = tensor.split_dim,
         .splitIndex = static_cast<int32_t>(tensor.split_index),
         .splitCount = static_cast<int32_t>(tensor.split_count),
         .position = static_cast<int32_t>(tensor.position),
         .isGlobal = tensor.global});
  }
  for (const auto &symbol : format.symbols)
    symbolInfos.push_back({symbol->name.c_str(), symbol->lower, symbol->upper});

  const PartitaTensorInfo *outputs = tensorInfos.data() + format.inputs.size();
  signature = {.name = format.name.c_str(),
               .inputs = tensorInfos.data(),
               .outputs = outputs,
               .weights = outputs + format.outputs.size(),
               .symbols = symbolInfos.data(),
               .inputCount = static_cast<int32_t>(format.inputs.size()),
               .outputCount = static_cast<int32_t>(format.outputs.size()),
               .weightCount = static_cast<int32_t>(format.weights.size()),
               .symbolCount = static_cast<int32_t>(format.symbols.size()),
               .deviceCount = static_cast<int32_t>(getDeviceCount()),
               .usedDevices = usedDevices.data(),
               .usedDeviceCount = static_cast<int32_t>(usedDevices.size())};
}

Program::Program(std::string_view file) : format(readProgram(file)) {
  for (const auto &function : format->functions)
    functions.push_back(std::make_unique<Function>(*function));
}

const Function &Program::getFunction(const char *name) const {
  if (!name && functions.size() == 1)
    return *functions.front();
  std::string_view wanted = name ? name : "main";
  std::string names;
  for (const auto &function : functions) {
    if (function->format.name == wanted)
      return *function;
    names += concat(names.empty() ? "'" : ", '", function->format.name, "'");
  }
  failArgument("the program has no function '", wanted, "'; it has ",
               names.empty() ? "none" : names);
}

} // namespace partita::runtime
