//===- Forking.h - Locks that a forked child finds open -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_FORKING_H
#define PARTITA_LIB_RUNTIME_FORKING_H

#include <mutex>

namespace partita::runtime {

/// While a thread holds this, `fork` on any other waits. So a child, which has
/// only the thread that forked, finds nothing half changed. It is shared, and a
/// thread may take it again.
struct ForkDelay {
  static void lock();
  static void unlock();
};
inline ForkDelay forkDelay;

/// A mutex that delays forks, and so is never locked in a child.
template <typename Base>
class ForkSafe {
public:
  /// Pass false for one that is held while waiting for a GPU or for its
  /// allocator, which may need what the forking thread holds. A child cannot
  /// use the GPUs anyway.
  explicit ForkSafe(bool delaysForks = true) : delaysForks(delaysForks) {}

  void lock() {
    if (delaysForks)
      ForkDelay::lock();
    base.lock();
  }
  void unlock() {
    bool wasDelaying = delaysForks;
    base.unlock();
    if (wasDelaying)
      ForkDelay::unlock();
  }

private:
  const bool delaysForks;
  Base base;
};

using Mutex = ForkSafe<std::mutex>;
using RecursiveMutex = ForkSafe<std::recursive_mutex>;

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_FORKING_H
