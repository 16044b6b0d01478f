//===- ArenaFence.h - Orders the calls that share arenas ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_ARENAFENCE_H
#define PARTITA_LIB_RUNTIME_CUDA_ARENAFENCE_H

#include "Runtime/Cuda/Gpu.h"
#include "Runtime/Platform.h"

#include <map>

namespace partita::runtime::cuda {

/// Calls of any executable, on any streams, return with work queued in the same
/// arenas. Each starts and ends in a hub, the first stream of its runner.
class ArenaFence final : public Fence {
public:
  /// Holds `hub` until the last calls on `devices` are done with the arenas.
  void follow(CurrentGpu &current, const Stream &hub,
              std::span<const int32_t> devices) {
    const Event *awaited = nullptr;
    for (int32_t device : devices) {
      const Use &last = lastUses[device];
      if (last.hub && last.hub != &hub && last.end != awaited)
        hub.wait(current, *(awaited = last.end));
    }
  }

  /// Returns the event that ends a call on `devices`.
  const Event &mark(CurrentGpu &current, const Stream &hub,
                    std::span<const int32_t> devices) {
    // The call that recorded it last shares the first device, so is earlier.
    const Event &end = ends.try_emplace(devices.front(), hub.gpu).first->second;
    hub.record(current, end);
    for (int32_t device : devices)
      lastUses[device] = {&hub, &end};
    return end;
  }

private:
  struct Use {
    /// Only compared. A runner waits for its work before it goes.
    const Stream *hub = nullptr;
    const Event *end = nullptr;
  };

  /// Both by device.
  std::map<int32_t, Use> lastUses;
  std::map<int32_t, Event> ends;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_ARENAFENCE_H
