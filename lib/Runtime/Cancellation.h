//===- Cancellation.h - Stops a call, unless it has committed -------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CANCELLATION_H
#define PARTITA_LIB_RUNTIME_CANCELLATION_H

#include <atomic>
#include <cstdint>

namespace partita::runtime {

/// Decides, once for all of a call's threads, whether it stops before its first
/// change of state or runs to its end.
class Cancellation {
public:
  /// Any change of `requests` asks for it, as does a set `interrupted`.
  Cancellation(const std::atomic<uint32_t> &requests,
               const std::atomic<bool> *interrupted)
      : requests(requests), requestsAtStart(requests),
        interrupted(interrupted) {}

  bool isCancelled() {
    if (requests != requestsAtStart || (interrupted && *interrupted))
      decide(State::Cancelled);
    return state == State::Cancelled;
  }

  /// Returns false if the call has been cancelled. Otherwise it never will be.
  bool commit() {
    if (!isCancelled())
      decide(State::Committed);
    return state == State::Committed;
  }

private:
  enum class State { Open, Cancelled, Committed };

  void decide(State outcome) {
    if (State open = State::Open; state == open)
      state.compare_exchange_strong(open, outcome);
  }

  const std::atomic<uint32_t> &requests;
  const uint32_t requestsAtStart;
  const std::atomic<bool> *interrupted;
  std::atomic<State> state = State::Open;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_CANCELLATION_H
