//===- CopyChannel.h - Collectives as plain steps -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CHANNELS_COPYCHANNEL_H
#define PARTITA_LIB_RUNTIME_CHANNELS_COPYCHANNEL_H

#include "Runtime/Channels/Channel.h"

namespace partita::runtime {

/// Carries collectives within a process as launches, copies and events, which
/// any runner can make and a graph can hold.
class CopyChannel final : public Channel {
public:
  /// Returns the steps that do what the collective in `step` does. With
  /// `sharedMemory`, kernels read other devices' buffers in place.
  ///
  /// `devices` holds the device of each rank. New expressions are appended to
  /// `exprs`, and new events are numbered from `eventCount` up.
  static std::vector<format::StepT> expand(const format::StepT &step,
                                           const std::vector<uint32_t> &devices,
                                           bool sharedMemory,
                                           std::vector<format::Expr> &exprs,
                                           uint32_t &eventCount);

  bool expands(const format::CollectiveT &) const override { return true; }
  /// The expansion leaves nothing to do.
  void issue(const Invocation &, uint32_t, std::span<void *const>) override {}
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_CHANNELS_COPYCHANNEL_H
