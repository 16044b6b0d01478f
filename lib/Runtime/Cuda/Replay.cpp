//===- Replay.cpp - A call's steps as CUDA graphs -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/Replay.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace partita::runtime::cuda {

using Piece = StepWork::Piece;

static std::vector<uint32_t> findBuffers(const Function &function,
                                         uint32_t index, Piece piece) {
  const format::ActionUnion &action = function.steps[index].format->action;
  if (const format::CopyT *copy = action.AsCopy())
    return {copy->source, copy->destination};
  if (piece == Piece::Own)
    return findLaunch(action)->buffers;
  const format::LibraryCallT &call = *action.AsLibraryCall();
  return piece == Piece::Finish ? call.finish->buffers : call.buffers;
}

/// Returns the blocks of the inputs and outputs that a node uses.
static std::vector<uint32_t> findMovingBlocks(const Function &function,
                                              uint32_t index, Piece piece) {
  std::vector<uint32_t> blocks;
  for (uint32_t buffer : findBuffers(function, index, piece))
    if (const Function::External *external = function.getExternal(buffer);
        external && external->kind != format::BufferKind::Weight)
      blocks.push_back(function.buffers[buffer].block);
  return blocks;
}

Replay::Replay(const Invocation &invocation, CurrentGpu &current,
               StepWork &work, Options options)
    : work(work), driver(work.driver), function(driver.function),
      options(options), partsBySteps(function.steps.size()),
      addresses(invocation.blocks.begin(),
                invocation.blocks.begin() + std::ssize(function.getInputs()) +
                    std::ssize(function.getOutputs())) {
  addParts(invocation, current, function.main.begin, work.getGate());
  addParts(invocation, current, work.getGate(), function.main.end);
}

void Replay::addParts(const Invocation &invocation, CurrentGpu &current,
                      uint32_t begin, uint32_t end) {
  std::vector<uint32_t> steps(end - begin);
  std::iota(steps.begin(), steps.end(), begin);
  auto fits = [&](uint32_t index) { return fitsInGraph(invocation, index); };
  if (options.triesWhole && std::ranges::all_of(steps, fits)) {
    if (addPart(invocation, current,
                driver.getGpu(function.usedDevices.front()), steps))
      parts.back().isWhole = true;
    return;
  }
  for (const std::vector<uint32_t> &run : findRuns(invocation, begin, end))
    addPart(invocation, current,
            driver.getGpu(function.steps[run.front()].format->device), run);
}

bool Replay::fitsInGraph(const Invocation &invocation, uint32_t index) const {
  const format::ActionUnion &action = function.steps[index].format->action;
  // With several GPUs in a process, NCCL can deadlock in a graph.
  if (work.isCarried(invocation, index))
    return false;
  if (invocation.plan.getLibraryStep(index))
    return !options.omitsMovingRoutines ||
           findMovingBlocks(function, index, Piece::Routine).empty();
  const format::CopyT *copy = action.AsCopy();
  if (!copy || !invocation.plan.steps[index].hasWork)
    return true;
  int32_t source = function.buffers[copy->source].device;
  if (source == PARTITA_OFFLOADED)
    return false;
  const char *obstacle = work.findGraphObstacle(invocation, index);
  // A copy through the host is a fallback of its own.
  if (obstacle &&
      driver.getPeerCopies(
          driver.getGpu(source),
          driver.getGpu(function.buffers[copy->destination].device)) >=
          PeerCopies::InStreams)
    driver.graphs.noteFallback(obstacle);
  return !obstacle;
}

std::vector<std::vector<uint32_t>>
Replay::findRuns(const Invocation &invocation, uint32_t begin,
                 uint32_t end) const {
  std::vector<std::vector<uint32_t>> runs, open(function.lanes.size());
  auto close = [&](std::vector<uint32_t> &run) {
    if (!run.empty())
      runs.push_back(std::exchange(run, {}));
  };
  for (uint32_t index = begin; index < end; ++index) {
    const Function::Step &step = function.steps[index];
    const format::ActionUnion &action = step.format->action;
    bool fits = fitsInGraph(invocation, index);
    if (step.fallbackSize && !fits) {
      std::ranges::for_each(open, close);
      index += step.fallbackSize;
    } else if (fits && (findLaunch(action) || action.AsCopy())) {
      open[step.lane].push_back(index);
    } else {
      close(open[step.lane]);
    }
  }
  std::ranges::for_each(open, close);
  return runs;
}

NodeHandle Replay::addStep(const Invocation &invocation, CurrentGpu &current,
                           Graph &graph, Graph::Nodes after, uint32_t index) {
  auto add = [&](Piece piece, Graph::Nodes after) {
    NodeHandle node = nullptr;
    work.describe(
        invocation, current, index, piece,
        [&](const auto &description) { node = graph.add(after, description); });
    if (std::vector<uint32_t> blocks = findMovingBlocks(function, index, piece);
        !blocks.empty())
      patches.push_back({graph, node, index, piece, std::move(blocks)});
    return node;
  };
  if (!work.libraryCalls.accepts(invocation, current, index))
    return add(Piece::Own, after);
  NodeHandle routine = add(Piece::Routine, after);
  return invocation.plan.getLibraryStep(index)->finish.hasWork
             ? add(Piece::Finish, {&routine, 1})
             : routine;
}

bool Replay::addPart(const Invocation &invocation, CurrentGpu &current,
                     const Gpu &gpu, std::span<const uint32_t> steps) {
  auto hasWork = [&](uint32_t index) {
    return invocation.plan.steps[index].hasWork &&
           !invocation.omits(index, /*hasFailedCheck=*/false);
  };
  if (std::ranges::count_if(steps, hasWork) < 2)
    return false;

  Part &part = parts.emplace_back(Part{Graph(current, gpu), steps.front()});
  // The nodes that each lane, and each event, has come to.
  std::map<uint32_t, std::vector<NodeHandle>> lanes, events;
  for (uint32_t index : steps) {
    partsBySteps[index] = &part;
    const format::StepT &step = *function.steps[index].format;
    std::vector<NodeHandle> &last = lanes[function.steps[index].lane];
    if (const format::RecordT *record = step.action.AsRecord()) {
      events[record->event] = last;
    } else if (const format::WaitT *wait = step.action.AsWait()) {
      for (NodeHandle node : events[wait->event])
        if (std::ranges::find(last, node) == last.end())
          last.push_back(node);
    } else if (hasWork(index)) {
      last = {addStep(invocation, current, part.graph, last, index)};
    }
    if (const Event *check = work.getCheck(index)) {
      current.select(driver.getGpu(step.device));
      part.graph.add(last, *check);
    }
  }
  part.graph.instantiate(current);
  return true;
}

bool Replay::update(const Invocation &invocation, CurrentGpu &current) {
  auto hasMoved = [&](uint32_t block) {
    return invocation.blocks[block] != addresses[block];
  };
  bool hasRecaptured = false;
  for (const Patch &patch : patches) {
    if (std::ranges::none_of(patch.blocks, hasMoved))
      continue;
    if (function.steps[patch.step].format->action.AsCopy() &&
        work.findGraphObstacle(invocation, patch.step))
      return false;
    // Capturing a library call costs more than issuing it between two graphs.
    constexpr unsigned maxRecaptures = 3;
    if (patch.piece == Piece::Routine && recaptures == maxRecaptures) {
      options.omitsMovingRoutines = true;
      return false;
    }
    hasRecaptured |= patch.piece == Piece::Routine;
    work.describe(invocation, current, patch.step, patch.piece,
                  [&](const auto &description) {
                    patch.graph.update(patch.node, description);
                  });
  }
  recaptures = hasRecaptured ? recaptures + 1 : 0;
  std::copy_n(invocation.blocks.begin(), addresses.size(), addresses.begin());
  return true;
}

bool Replay::launch(Part &part, CurrentGpu &current, const Stream &stream) {
  part.isRefused =
      part.isRefused || !part.graph.launch(current, stream, driver.graphs);
  return !part.isRefused;
}

bool Replay::launchPart(uint32_t step, CurrentGpu &current,
                        const Stream &stream) {
  Part *part = partsBySteps[step];
  if (!part)
    return false;
  return step == part->firstStep ? launch(*part, current, stream)
                                 : !part->isRefused;
}

} // namespace partita::runtime::cuda
