//===- Forking.cpp - Locks that a forked child finds open -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Forking.h"

#include <atomic>
#include <chrono>
#include <pthread.h>
#include <thread>

namespace partita::runtime {

/// The threads that delay forks, and those that are forking. No lock of the
/// system's serves, as a child could not open it again.
static std::atomic<unsigned> holders = 0, forkers = 0;
static thread_local unsigned depth = 0;

static void awaitZero(const std::atomic<unsigned> &count) {
  while (count > 0)
    std::this_thread::sleep_for(std::chrono::microseconds(100));
}

void ForkDelay::lock() {
  if (depth++ > 0)
    return;
  // Giving way keeps a stream of calls from holding off a fork for ever.
  for (++holders; forkers > 0; ++holders) {
    --holders;
    awaitZero(forkers);
  }
}

void ForkDelay::unlock() {
  if (--depth == 0)
    --holders;
}

// The forking thread holds the lock itself meanwhile, for the sake of other
// libraries' handlers, and does not wait for itself.
static void beforeFork() {
  ++forkers;
  if (depth++ > 0)
    --holders;
  awaitZero(holders);
}

static void afterForkInParent() {
  if (--depth > 0)
    ++holders;
  --forkers;
}

static void afterForkInChild() {
  holders = --depth > 0;
  forkers = 0;
}

[[maybe_unused]] static const int registration =
    pthread_atfork(beforeFork, afterForkInParent, afterForkInChild);

} // namespace partita::runtime
