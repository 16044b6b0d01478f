//===- Network.h - Communicators and their queues ---------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_SIMULATOR_NCCL_NETWORK_H
#define PARTITA_SIMULATOR_NCCL_NETWORK_H

#include "Simulator/Nccl/Collective.h"

#include <condition_variable>
#include <functional>

namespace partita::sim {

class Machine;

struct Communicator {
  /// The unique id that it shares with its other ranks.
  Handle clique;
  unsigned rank;
  unsigned ranks;
  unsigned device;
  /// All its ranks have joined.
  bool isConnected = false;
  /// An injected error has stalled its stream.
  bool hasFailed = false;
  /// How many more polls find its last call in progress.
  unsigned pendingPolls = 0;
};

/// Stands in for NCCL within one process. Like all work, a collective runs
/// inside a call: the last rank's, while any other threads wait in theirs.
/// Where the real library would wait for ever, this throws a Fault.
class Network {
public:
  explicit Network(Machine &machine) : machine(machine) {}

  Communicator &get(Handle handle);
  size_t size() const { return communicators.size(); }

  /// Creates communicators, and waits for all their other ranks.
  std::vector<Handle> connect(const std::vector<Communicator> &joining);
  void destroy(Handle handle);

  /// Checks what can be known of one rank's part alone.
  void check(const Collective &part);
  /// Issues the parts of a group, and waits until they have run.
  void run(const std::vector<Collective> &parts);

private:
  /// Returns the communicators by rank; 0 for any that does not exist.
  std::vector<Handle> getRanks(const Communicator &member) const;
  bool wait(const std::function<bool()> &isDone);
  bool runNext();
  void execute(const std::vector<Collective> &parts);
  bool isDeadlocked();
  std::string describeWaits();

  Machine &machine;
  std::map<Handle, Communicator> communicators;
  /// For each device with parts that have not run: they run in order.
  std::map<unsigned, std::deque<Collective>> queues;
  std::condition_variable_any changed;
  uint64_t collectives = 0;
  /// How often a fault has emptied the queues.
  uint64_t cancellations = 0;
};

} // namespace partita::sim

#endif // PARTITA_SIMULATOR_NCCL_NETWORK_H
