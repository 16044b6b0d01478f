//===- Network.cpp - Communicators and their queues -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Nccl/Network.h"

#include "Simulator/Driver/Entry.h"

#include <algorithm>
#include <cstring>

namespace partita::sim {

Communicator &Network::get(Handle handle) {
  auto it = communicators.find(handle);
  if (it == communicators.end())
    fail(Status::InvalidHandle, Hex{handle}, " is not a live communicator");
  return it->second;
}

std::vector<Handle> Network::getRanks(const Communicator &member) const {
  std::vector<Handle> ranks(member.ranks);
  for (const auto &[handle, other] : communicators)
    if (other.clique == member.clique)
      ranks[other.rank] = handle;
  return ranks;
}

/// Lets other threads make their calls. Returns false if time ran out.
bool Network::wait(const std::function<bool()> &isDone) {
  changed.notify_all();
  return changed.wait_for(
      Library::get().mutex,
      std::chrono::milliseconds(machine.config.ncclWaitMilliseconds), isDone);
}

//===----------------------------------------------------------------------===//
// Communicators
//===----------------------------------------------------------------------===//

static void checkPair(const Communicator &joining, const Communicator &member) {
  if (joining.clique != member.clique)
    return;
  if (joining.ranks != member.ranks || joining.rank == member.rank)
    fail(Status::IllegalState, "rank ", joining.rank, " of ", joining.ranks,
         " cannot join rank ", member.rank, " of ", member.ranks);
  if (joining.device == member.device)
    fail(Status::IllegalState, "duplicate GPU: ranks ", member.rank, " and ",
         joining.rank, " are both on device ", joining.device);
}

std::vector<Handle> Network::connect(const std::vector<Communicator> &joining) {
  std::vector<Handle> handles;
  try {
    for (const Communicator &communicator : joining) {
      for (const auto &[handle, member] : communicators)
        checkPair(communicator, member);
      handles.push_back(machine.newHandle());
      communicators.emplace(handles.back(), communicator);
    }
    for (auto &[handle, member] : communicators) {
      std::vector<Handle> ranks = getRanks(member);
      member.isConnected |= !std::count(ranks.begin(), ranks.end(), 0);
    }
    auto isConnected = [&](Handle handle) { return get(handle).isConnected; };
    if (!wait([&] {
          return std::all_of(handles.begin(), handles.end(), isConnected);
        }))
      fail(Status::IllegalState,
           "this would hang: not every rank joins. One thread must create "
           "several ranks in one group, and other processes cannot take part");
  } catch (...) {
    for (Handle handle : handles)
      communicators.erase(handle);
    throw;
  }
  return handles;
}

void Network::destroy(Handle handle) {
  get(handle);
  communicators.erase(handle);
  machine.timeline.resume(handle);
  changed.notify_all();
}

//===----------------------------------------------------------------------===//
// Collectives
//===----------------------------------------------------------------------===//

void Network::check(const Collective &part) {
  const Communicator &communicator = get(part.communicator);
  if (communicator.pendingPolls)
    fail(Status::IllegalState, "an earlier call on rank ", communicator.rank,
         " is in progress: poll ncclCommGetAsyncError until it has ended");
  unsigned device =
      machine.getHealthyContext(machine.getStream(part.stream).context).device;
  if (device != communicator.device)
    fail(Status::InvalidValue, "the stream is on device ", device,
         ", but rank ", communicator.rank, " is on device ",
         communicator.device);
  machine.captures.forbid(machine.getStream(part.stream).point,
                          Status::IllegalState,
                          "this may hang: in a process with several GPUs, a "
                          "graph that holds a collective can deadlock");
  if (part.signature.count == 0)
    return;
  if (part.signature.count >> 48)
    fail(Status::InvalidValue, "the count ", part.signature.count,
         " is too large");

  Span input = part.getInput(communicator.ranks),
       output = part.getOutput(communicator.ranks);
  for (Span span : {input, output})
    if (!machine.memory.getReachable({DeviceSet(1) << device})
             .findEnclosing(span))
      fail(Status::InvalidValue, "rank ", communicator.rank, "'s buffer of ",
           span.size(), " bytes at ", Hex{span.begin}, " ",
           machine.memory.explain(span));

  // In place, the smaller buffer is this rank's part of the larger.
  auto [smaller, larger] = std::minmax(
      input, output, [](Span a, Span b) { return a.size() < b.size(); });
  uint64_t ownOffset =
      smaller.size() == larger.size() ? 0 : communicator.rank * smaller.size();
  if (SpanSet({input}).findOverlap(SpanSet({output})) &&
      smaller.begin != larger.begin + ownOffset)
    fail(Status::InvalidValue, "rank ", communicator.rank,
         "'s buffers overlap, but not as an operation in place needs");
}

void Network::execute(const std::vector<Collective> &parts) {
  bool fails = ++collectives == machine.config.ncclFailAt;
  Clock arrivals;
  for (const Collective &part : parts) {
    check(part);
    if (part.signature != parts.front().signature)
      fail(Status::IllegalState, "the ranks disagree: rank 0 has issued ",
           parts.front().signature, ", but rank ", get(part.communicator).rank,
           " ", part.signature);
    fails |= get(part.communicator).hasFailed;
    Stream &stream = machine.getStream(part.stream);
    machine.orderAgainstDefaultStream(stream);
    join(arrivals, stream.clock);
    machine.submit(stream, concat("the ", part.signature),
                   {SpanSet({part.getInput(parts.size())}),
                    SpanSet({part.getOutput(parts.size())})});
  }
  exchangeData(parts);

  for (const Collective &part : parts) {
    // No rank can finish before every rank has started.
    Stream &stream = machine.getStream(part.stream);
    if (part.signature.count != 0)
      join(stream.clock, arrivals);
    if (fails) {
      get(part.communicator).hasFailed = true;
      machine.timeline.stall(part.communicator, stream.clock);
      Span output = part.getOutput(parts.size());
      std::fill_n(reinterpret_cast<uint8_t *>(output.begin), output.size(),
                  poisonByte);
    }
  }
}

/// Runs a collective whose parts are all first in their queues, if any is.
bool Network::runNext() {
  for (const auto &[device, queue] : queues) {
    std::vector<Handle> ranks = getRanks(get(queue.front().communicator));
    std::vector<Collective> parts;
    for (Handle rank : ranks) {
      if (!rank)
        fail(Status::IllegalState,
             "this would hang: another rank's communicator is gone");
      auto other = queues.find(get(rank).device);
      if (other != queues.end() && other->second.front().communicator == rank)
        parts.push_back(other->second.front());
    }
    if (parts.size() != ranks.size())
      continue;
    execute(parts);
    for (Handle rank : ranks)
      queues.at(get(rank).device).pop_front();
    std::erase_if(queues,
                  [](const auto &entry) { return entry.second.empty(); });
    return true;
  }
  return false;
}

/// Whether every device that is waited for waits itself, for something else.
bool Network::isDeadlocked() {
  for (const auto &[device, queue] : queues)
    for (Handle rank : getRanks(get(queue.front().communicator)))
      if (!queues.contains(get(rank).device))
        return false;
  return !queues.empty();
}

std::string Network::describeWaits() {
  std::string text;
  for (const auto &[device, queue] : queues)
    text += concat("; device ", device, " waits in ", queue.front().signature,
                   " on communicator ", Hex{queue.front().communicator});
  return text;
}

void Network::run(const std::vector<Collective> &parts) {
  std::vector<unsigned> devices;
  for (const Collective &part : parts)
    devices.push_back(get(part.communicator).device);
  for (unsigned device : devices)
    if (queues.contains(device))
      fail(Status::IllegalState, "another thread is in a collective on device ",
           device, ", so the ranks may see different orders");
  for (size_t index = 0; index < parts.size(); ++index)
    queues[devices[index]].push_back(parts[index]);

  uint64_t earlierCancellations = cancellations;
  auto isDone = [&] {
    while (runNext())
      changed.notify_all();
    if (isDeadlocked())
      fail(Status::IllegalState,
           "this would hang: the ranks issue collectives in different orders",
           describeWaits());
    return std::none_of(devices.begin(), devices.end(), [&](unsigned device) {
      return queues.contains(device);
    });
  };
  try {
    if (!wait(isDone))
      fail(Status::IllegalState,
           "this would hang: not every rank takes part. One thread "
           "must issue several ranks' calls in one group",
           describeWaits());
  } catch (...) {
    queues.clear();
    ++cancellations;
    changed.notify_all();
    throw;
  }
  if (cancellations != earlierCancellations)
    fail(Status::IllegalState, "the collective has failed in another thread");
}

} // namespace partita::sim
