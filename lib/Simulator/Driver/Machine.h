//===- Machine.h - The state behind the driver API --------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_SIMULATOR_DRIVER_MACHINE_H
#define PARTITA_SIMULATOR_DRIVER_MACHINE_H

#include "Simulator/BlasLt/Descriptors.h"
#include "Simulator/Driver/Captures.h"
#include "Simulator/Driver/VirtualMemory.h"
#include "Simulator/Execution/Launch.h"
#include "Simulator/Nccl/Network.h"

#include <list>
#include <memory>

namespace partita::sim {

struct Context {
  Reach getReach() const { return {DeviceSet(1) << device, reachable}; }

  unsigned device;
  /// A primary context outlives its last release, but cannot be used then.
  unsigned references = 0;
  /// Itself, and the peers that have been enabled.
  DeviceSet reachable = 0;
  /// The fault that has made it unusable.
  Status stickyError = Status::Success;
  /// Covers the work of its streams that have been destroyed.
  Clock clock = {};
};

/// A context's default stream has the context's own handle.
struct Stream {
  Handle handle;
  Handle context;
  /// Whether it is ordered against the default stream.
  bool isBlocking;
  Clock clock = {};
  CapturePoint point = {};
};

struct Event {
  Handle context;
  bool canTime;
  Clock clock = {};
  bool wasRecorded = false;
  CapturePoint point = {};
};

struct Module {
  Handle context;
  std::map<std::string, Handle, std::less<>> functions = {};
  std::map<std::string, Span, std::less<>> variables = {};
};

struct Function {
  Handle context;
  Kernel kernel;
  unsigned maxDynamicSharedBytes;
};

/// The virtual GPUs. Lookups throw a Fault for a handle that is not live.
class Machine {
public:
  explicit Machine(const Config &config);

  Handle newHandle();
  unsigned checkDevice(int device) const;

  // Contexts. The stack of current ones belongs to the calling thread.

  static std::vector<Handle> &getContextStack();
  Handle getPrimaryContext(int device) const {
    return primaries[checkDevice(device)];
  }
  Context &getContext(Handle handle);
  /// These also throw the context's sticky error.
  Context &getHealthyContext(Handle handle);
  Handle getCurrent();
  unsigned getCurrentDevice() { return getContext(getCurrent()).device; }
  const Chip &getChip(Handle context) {
    return config.chips[getContext(context).device];
  }
  void requireCurrent(Handle context, std::string_view what);

  void retainContext(Handle handle);
  void releaseContext(Handle handle);
  /// Destroys what the context owns, and counts that as leaked.
  void clearContext(Handle handle);

  // Streams and events.

  /// 0, CU_STREAM_LEGACY or CU_STREAM_PER_THREAD.
  static bool isDefaultStream(Handle handle) { return handle <= 2; }
  /// Accepts the names of the current context's default stream.
  Stream &getStream(Handle handle);
  Event &getEvent(Handle handle);
  /// Applies the implicit waits that come before any work on `stream`.
  void orderAgainstDefaultStream(Stream &stream);
  /// Returns a stream of the current context, ready for work that cannot be
  /// captured.
  Stream &beginWork(Handle handle);
  /// Runs the node's work on a stream of the current context, or captures it.
  void issue(Handle handle, Node node);
  void finishWork(Stream &stream, std::string_view what, Footprint footprint);
  /// For work whose footprint is known beforehand. Faults if that races.
  void submit(Stream &stream, std::string_view what, Footprint footprint);
  /// Covers all the work that has been issued in a context.
  Clock getClock(Handle context) const;
  /// The host waits for `clock`, or with `polls` only asks if it has passed.
  void waitFor(const Clock &clock, bool polls = false);

  Graph &getGraph(Handle handle);
  ExecutableGraph &getExecutableGraph(Handle handle);

  // Memory and modules.

  uint64_t getFreeBytes(unsigned device) const;
  uint64_t allocate(uint64_t bytes, Region::Kind kind, Handle owner);
  void release(Region region);
  Module &getModule(Handle handle);
  Function &getFunction(Handle handle);
  void unloadModule(Handle handle);

  Counters &getCounters(const std::string &kernel);
  /// Includes what was left for a context's end to destroy.
  PartitaSimResources countResources() const;
  size_t countGraphs() const {
    return graphs.size() + executableGraphs.size() + captures.size();
  }

  const Config config;
  AddressSpace memory;
  VirtualMemory virtualMemory{*this};
  Timeline timeline;
  Network network{*this};
  Captures captures{*this};
  blas::Objects blasLt;
  std::map<Handle, Context> contexts;
  std::map<Handle, Stream> streams;
  std::map<Handle, Event> events;
  std::map<Handle, Module> modules;
  std::map<Handle, Function> functions;
  std::map<Handle, Graph> graphs;
  std::map<Handle, ExecutableGraph> executableGraphs;
  /// In order of first launch.
  std::list<std::pair<std::string, Counters>> counters;
  uint64_t hostWaits = 0;

private:
  /// Adds what `owner` has, or everything if it is 0.
  void countInto(PartitaSimResources &total, Handle owner) const;

  std::vector<Handle> primaries;
  PartitaSimResources abandoned = {};
};

} // namespace partita::sim

#endif // PARTITA_SIMULATOR_DRIVER_MACHINE_H
