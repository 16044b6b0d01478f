//===- Machine.cpp - The state behind the driver API ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Driver/Machine.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace partita::sim {

Machine::Machine(const Config &config) : config(config) {
  for (unsigned device = 0; device < config.devices; ++device) {
    primaries.push_back(newHandle());
    contexts.emplace(primaries.back(), Context{device});
  }
}

Handle Machine::newHandle() {
  // Static, so that a handle from before a reset names nothing after it.
  static Handle last = 0x1000;
  return last += 0x10;
}

unsigned Machine::checkDevice(int device) const {
  if (unsigned(device) >= config.devices)
    fail(Status::InvalidDevice, "there is no device ", device,
         ": PARTITA_SIM_DEVICES is ", config.devices);
  return device;
}

template <typename T>
static T &lookUp(std::map<Handle, T> &objects, Handle handle,
                 const char *what) {
  auto it = objects.find(handle);
  if (it == objects.end())
    fail(Status::InvalidHandle, Hex{handle}, " is not a live ", what);
  return it->second;
}

Event &Machine::getEvent(Handle handle) {
  return lookUp(events, handle, "event");
}
Module &Machine::getModule(Handle handle) {
  return lookUp(modules, handle, "module");
}
Function &Machine::getFunction(Handle handle) {
  return lookUp(functions, handle, "function");
}
Graph &Machine::getGraph(Handle handle) {
  return lookUp(graphs, handle, "graph");
}
ExecutableGraph &Machine::getExecutableGraph(Handle handle) {
  return lookUp(executableGraphs, handle, "executable graph");
}

//===----------------------------------------------------------------------===//
// Contexts
//===----------------------------------------------------------------------===//

std::vector<Handle> &Machine::getContextStack() {
  // Never destroyed: clients call the driver from their own exit handlers.
  static auto *stacks = new std::map<std::thread::id, std::vector<Handle>>;
  thread_local bool isNewThread = true;
  std::vector<Handle> &stack = (*stacks)[std::this_thread::get_id()];
  if (std::exchange(isNewThread, false))
    stack.clear();
  return stack;
}

Context &Machine::getContext(Handle handle) {
  auto it = contexts.find(handle);
  if (it == contexts.end() || it->second.references == 0)
    fail(Status::InvalidContext, Hex{handle}, " is not a live context");
  return it->second;
}

Context &Machine::getHealthyContext(Handle handle) {
  Context &context = getContext(handle);
  if (context.stickyError != Status::Success)
    throw Fault{context.stickyError};
  return context;
}

Handle Machine::getCurrent() {
  if (getContextStack().empty())
    fail(Status::InvalidContext, "this thread has no current context");
  getHealthyContext(getContextStack().back());
  return getContextStack().back();
}

void Machine::requireCurrent(Handle context, std::string_view what) {
  if (context != getCurrent())
    fail(Status::InvalidHandle, what,
         " is used in the wrong context: it belongs to ", Hex{context},
         " on device ", getContext(context).device, ", but ", Hex{getCurrent()},
         " on device ", getCurrentDevice(), " is current");
}

void Machine::retainContext(Handle handle) {
  Context &context = contexts.at(handle);
  if (context.references++ != 0)
    return;
  context.reachable = DeviceSet(1) << context.device;
  streams.emplace(handle, Stream{handle, handle, /*isBlocking=*/true});
}

void Machine::releaseContext(Handle handle) {
  Context &context = getContext(handle);
  if (--context.references != 0)
    return;
  clearContext(handle);
  streams.erase(handle);
}

void Machine::clearContext(Handle handle) {
  timeline.retire(getClock(handle));
  countInto(abandoned, handle);
  for (auto it = modules.begin(); it != modules.end();)
    if (auto module = it++; module->second.context == handle)
      unloadModule(module->first);
  for (const Region &region : memory.list())
    if (region.owner == handle)
      release(region);
  auto isOwned = [&](const auto &entry) {
    return entry.second.context == handle && entry.first != handle;
  };
  std::erase_if(streams, isOwned);
  std::erase_if(events, isOwned);
  Context &context = contexts.at(handle);
  context.stickyError = Status::Success;
  context.reachable = DeviceSet(1) << context.device;
}

//===----------------------------------------------------------------------===//
// Streams
//===----------------------------------------------------------------------===//

Stream &Machine::getStream(Handle handle) {
  return lookUp(streams, isDefaultStream(handle) ? getCurrent() : handle,
                "stream");
}

void Machine::orderAgainstDefaultStream(Stream &stream) {
  if (stream.handle != stream.context) {
    if (stream.isBlocking)
      join(stream.clock, streams.at(stream.context).clock);
    return;
  }
  for (const auto &[handle, other] : streams) {
    if (other.context != stream.context || !other.isBlocking)
      continue;
    captures.forbid(other.point, Status::CaptureImplicit,
                    "the default stream cannot be used while a blocking stream "
                    "is capturing");
    join(stream.clock, other.clock);
  }
}

Stream &Machine::beginWork(Handle handle) {
  Stream &stream = getStream(handle);
  requireCurrent(stream.context, "the stream");
  captures.forbid(stream.point, Status::CaptureUnsupported,
                  "this call cannot be captured");
  orderAgainstDefaultStream(stream);
  return stream;
}

void Machine::issue(Handle handle, Node node) {
  Stream &stream = getStream(handle);
  if (!stream.point.capture)
    return node.work(*this, beginWork(handle));
  requireCurrent(stream.context, "the stream");
  captures.add(stream, std::move(node));
}

void Machine::finishWork(Stream &stream, std::string_view what,
                         Footprint footprint) {
  if (!config.checkRaces)
    return;
  std::string name = stream.handle == stream.context ? "the default stream"
                     : streams.contains(stream.handle)
                         ? concat("stream ", Hex{stream.handle})
                         : "a graph's branch";
  timeline.record(stream.handle, stream.clock,
                  concat(what, " on ", name, " of device ",
                         getContext(stream.context).device),
                  std::move(footprint));
}

void Machine::submit(Stream &stream, std::string_view what,
                     Footprint footprint) {
  for (bool write : {false, true}) {
    for (Span span : write ? footprint.writes : footprint.reads) {
      if (auto race = timeline.findRace(stream.clock, span, write))
        fail(getContext(stream.context).stickyError = Status::LaunchFailed,
             span.size(), "-byte ", write ? "write" : "read", " at ",
             Hex{span.begin}, " ", *race);
    }
  }
  finishWork(stream, what, std::move(footprint));
}

Clock Machine::getClock(Handle context) const {
  Clock clock = contexts.at(context).clock;
  for (const auto &[handle, stream] : streams)
    if (stream.context == context)
      join(clock, stream.clock);
  return clock;
}

void Machine::waitFor(const Clock &clock, bool polls) {
  hostWaits += !polls;
  if (!timeline.isStalled(clock))
    return timeline.retire(clock);
  if (polls)
    throw Fault{Status::NotReady};
  fail(Status::LaunchTimeout,
       "this would hang, behind a collective that has "
       "failed: poll ncclCommGetAsyncError, and abort its communicators");
}

//===----------------------------------------------------------------------===//
// Memory, modules and totals
//===----------------------------------------------------------------------===//

uint64_t Machine::getFreeBytes(unsigned device) const {
  return config.memoryBytes - memory.getBytesInUse(device) -
         virtualMemory.getBytesInUse(device);
}

uint64_t Machine::allocate(uint64_t bytes, Region::Kind kind, Handle owner) {
  unsigned device = getCurrentDevice();
  if (bytes == 0)
    fail(Status::InvalidValue, "cannot allocate 0 bytes");
  if (kind <= Region::Variable && bytes > getFreeBytes(device))
    throw Fault{Status::OutOfMemory};
  return memory.allocate(bytes, kind, device, owner);
}

void Machine::release(Region region) {
  memory.remove(region);
  if (!timeline.empty())
    timeline.forget(
        SpanSet({region.span}).subtract(memory.getReachable({~DeviceSet(0)})));
}

void Machine::unloadModule(Handle handle) {
  for (const auto &[name, function] : getModule(handle).functions)
    functions.erase(function);
  for (const auto &[name, span] : getModule(handle).variables)
    release(*memory.findAt(span.begin, [&](const Region &region) {
      return region.owner == handle;
    }));
  modules.erase(handle);
}

Counters &Machine::getCounters(const std::string &kernel) {
  for (auto &[name, totals] : counters)
    if (name == kernel)
      return totals;
  auto &[name, totals] = counters.emplace_back(kernel, Counters{});
  totals.kernel = name.c_str();
  return totals;
}

void Machine::countInto(PartitaSimResources &total, Handle owner) const {
  auto count = [&](const auto &objects) {
    return std::count_if(
        objects.begin(), objects.end(), [&](const auto &entry) {
          Handle context = entry.second.context;
          return entry.first != context && (!owner || context == owner);
        });
  };
  total.streams += count(streams);
  total.events += count(events);
  total.modules += count(modules);
  for (const Region &region : memory.list()) {
    if (region.kind == Region::Variable || (owner && region.owner != owner))
      continue;
    ++(region.kind == Region::Adopted  ? total.adoptions
       : region.kind >= Region::Pinned ? total.hostAllocations
                                       : total.deviceAllocations);
  }
}

PartitaSimResources Machine::countResources() const {
  PartitaSimResources total = abandoned;
  countInto(total, 0);
  total.communicators = network.size();
  for (const auto &[handle, context] : contexts)
    total.contexts += context.references;
  return total;
}

} // namespace partita::sim
