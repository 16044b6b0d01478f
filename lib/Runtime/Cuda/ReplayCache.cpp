//===- ReplayCache.cpp - Keeps the graphs of recent calls -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/ReplayCache.h"

#include <algorithm>

namespace partita::runtime::cuda {

ReplayCache::ReplayCache(StepWork &work) : work(work) {
  const Function &function = work.driver.function;
  for (const Function::External &weight : function.getWeights())
    if (weight.usedByCalls && !weight.isOffloaded())
      fixedBlocks.push_back(&weight - function.externals.data());
  for (uint32_t block = function.externals.size(); block < function.blockCount;
       ++block)
    fixedBlocks.push_back(block);
}

bool ReplayCache::noteSighting() {
  if (sightings.remove(key))
    return true;
  // Remembering more than there is room for would let a long cycle of sizes
  // build a graph in every other call, and never use one again.
  if (sightings.size() == capacity)
    sightings.pop_back();
  sightings.push_front(key);
  return false;
}

std::unique_ptr<Replay> ReplayCache::build(const Invocation &invocation,
                                           CurrentGpu &current,
                                           bool omitsMovingRoutines) {
  std::unique_ptr<Replay> replay;
  for (bool triesWhole : {true, false})
    if (!replay)
      work.driver.graphs.attempt([&] {
        replay = std::make_unique<Replay>(
            invocation, current, work,
            Replay::Options{triesWhole, omitsMovingRoutines});
      });
  return replay;
}

Replay *ReplayCache::find(const Invocation &invocation, CurrentGpu &current) {
  key = invocation.plan.getSymbols();
  for (uint32_t block : fixedBlocks)
    key.push_back(reinterpret_cast<int64_t>(invocation.blocks[block]));
  for (const Plan::LibraryRoom &room : invocation.plan.libraryRooms)
    key.push_back(room.isGranted);

  std::unique_ptr<Replay> replay;
  if (auto found = std::ranges::find(entries, key, &Entry::key);
      found != entries.end()) {
    entries.splice(entries.begin(), entries, found);
    // Half an update leaves graphs that suit no call.
    replay = std::move(found->replay);
    bool suits = true;
    if (replay && !work.driver.graphs.attempt(
                      [&] { suits = replay->update(invocation, current); }))
      replay.reset();
    if (!suits)
      replay =
          build(invocation, current, replay->getOptions().omitsMovingRoutines);
  } else {
    if (!noteSighting())
      return nullptr;
    if (entries.size() == capacity)
      entries.pop_back();
    replay = build(invocation, current, /*omitsMovingRoutines=*/false);
    entries.push_front({key, nullptr});
  }
  entries.front().replay = std::move(replay);
  return entries.front().replay.get();
}

} // namespace partita::runtime::cuda
