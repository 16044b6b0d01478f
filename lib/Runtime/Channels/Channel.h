//===- Channel.h - What carries collectives -------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CHANNELS_CHANNEL_H
#define PARTITA_LIB_RUNTIME_CHANNELS_CHANNEL_H

#include "Runtime/Container.h"

#include <memory>
#include <span>

namespace partita::runtime {

struct Invocation;

/// Carries the collectives of one of a function's channels, for one runner.
class Channel {
public:
  virtual ~Channel() = default;

  /// If so, the runner calls `issue`, and skips the collective's fallback.
  virtual bool carries(const format::CollectiveT &) const { return true; }

  /// Takes the memory for a step's collective, before the call does any work.
  virtual void reserve(const Invocation &, uint32_t /*step*/) {}

  /// Queues a step's collective on `streams`, one for each of the channel's
  /// devices, with the last one's GPU current. The host has no streams, and the
  /// work is done on return.
  virtual void issue(const Invocation &invocation, uint32_t step,
                     std::span<void *const> streams) = 0;
};

/// In the order of the function's channels. Null where only fallbacks run.
using Channels = std::vector<std::unique_ptr<Channel>>;

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_CHANNELS_CHANNEL_H
