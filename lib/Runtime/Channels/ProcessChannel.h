//===- ProcessChannel.h - Collectives through the caller's group ----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CHANNELS_PROCESSCHANNEL_H
#define PARTITA_LIB_RUNTIME_CHANNELS_PROCESSCHANNEL_H

#include "Runtime/Channels/Channel.h"
#include "partita-c/runtime.h"

namespace partita::runtime {

/// Hands each collective to the process group, as a bucket.
class ProcessChannel : public Channel {
public:
  explicit ProcessChannel(const PartitaProcessGroup &group) : group(group) {}

  void issue(const Invocation &invocation, uint32_t step,
             std::span<void *const> streams) override;

protected:
  /// Returns a step's bucket, whose data is `tensors`.
  PartitaBucket describe(const Invocation &invocation, uint32_t step);
  /// Throws if the process group fails.
  void sum(const PartitaBucket &bucket) const;

  std::vector<void *> tensors;

private:
  const PartitaProcessGroup &group;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_CHANNELS_PROCESSCHANNEL_H
