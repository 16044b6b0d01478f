//===- Captures.h - Streams that record a graph ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_SIMULATOR_DRIVER_CAPTURES_H
#define PARTITA_SIMULATOR_DRIVER_CAPTURES_H

#include "Simulator/Driver/Graph.h"

#include <thread>

namespace partita::sim {

struct Event;

/// Where a stream or an event stands in a capture.
struct CapturePoint {
  /// 0 outside any capture.
  Handle capture = 0;
  /// The nodes that later work depends on.
  std::set<size_t> nodes = {};
};

/// The captures in progress. A call that breaks their rules faults, and spoils
/// the capture, which must still be ended.
class Captures {
public:
  /// As in CUstreamCaptureMode and CUstreamCaptureStatus.
  enum Mode { Global, ThreadLocal, Relaxed };
  enum State { None, Active, Invalidated };

  explicit Captures(Machine &machine) : machine(machine) {}

  /// Which captures keep the calling thread from allocating.
  static Mode &getThreadMode();

  void begin(Stream &stream, Mode mode);
  Graph end(Stream &stream);
  State getState(const Stream &stream) const;
  size_t size() const { return captures.size(); }

  /// These are for a stream that is capturing.
  void add(Stream &stream, Node node);
  CapturePoint getPoint(const Stream &stream);
  std::vector<Handle> getDependencies(const Stream &stream);
  /// For a stream that is capturing, or an event that was captured.
  void wait(Stream &stream, const Event &event);

  /// Each of these faults if a capture forbids the call.
  void forbid(const CapturePoint &point, Status status, std::string_view why);
  void checkAllocation();
  void checkSynchronization(Handle context);

private:
  struct Capture {
    Handle origin;
    Mode mode;
    std::thread::id thread;
    Graph graph = {};
    bool isSpoilt = false;
  };

  Capture &getIntact(Handle capture);

  Machine &machine;
  std::map<Handle, Capture> captures;
};

} // namespace partita::sim

#endif // PARTITA_SIMULATOR_DRIVER_CAPTURES_H
