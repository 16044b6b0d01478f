//===- ThreadPool.cpp - The threads that all host devices share -----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Host/ThreadPool.h"

#include "Runtime/Host/Cpu.h"

#include <algorithm>
#include <chrono>
#include <climits>
#include <linux/futex.h>
#include <memory>
#include <pthread.h>
#include <sys/syscall.h>
#include <system_error>
#include <thread>
#include <unistd.h>

namespace partita::runtime {

/// Never destroyed, since other threads may still be running calls at exit.
static std::atomic<ThreadPool *> processPool = nullptr;

/// A forked child has none of the workers, so it starts a pool of its own.
[[maybe_unused]] static const int registration =
    pthread_atfork(nullptr, nullptr, [] { processPool = nullptr; });

ThreadPool &ThreadPool::get() {
  ThreadPool *pool = processPool.load();
  if (pool)
    return *pool;
  std::unique_ptr<ThreadPool> fresh(new ThreadPool(countThreads()));
  if (!processPool.compare_exchange_strong(pool, fresh.get()))
    return *pool;
  fresh->startWorkers();
  return *fresh.release();
}

void ThreadPool::startWorkers() {
  try {
    for (unsigned worker = 1; worker < threadCount; ++worker)
      std::thread([this, worker] { serve(worker); }).detach();
  } catch (const std::exception &) {
    // The system allows no more threads; jobs run on those that there are.
    return;
  }
}

static void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

void ThreadPool::awaitSignal(uint32_t seen) {
  // Waking a sleeper takes longer than many kernels do, so outlast the usual
  // gap between two. Yielding lets a preempted thread finish what we wait for.
  constexpr auto spinTime = std::chrono::microseconds(300);
  constexpr int spinsPerYield = 128;
  auto deadline = std::chrono::steady_clock::now() + spinTime;
  do {
    for (int spin = 0; spin < spinsPerYield; ++spin) {
      if (signals.load(std::memory_order_acquire) != seen)
        return;
      relax();
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);

  ++sleepers;
  syscall(SYS_futex, &signals, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
  --sleepers;
}

void ThreadPool::signal() {
  ++signals;
  if (sleepers)
    syscall(SYS_futex, &signals, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr,
            0);
}

void ThreadPool::serve(unsigned worker) {
  pthread_setname_np(pthread_self(), "partita-worker");
  for (;;) {
    uint32_t seen = signals;
    bool worked = false;
    for (Slot &slot : slots) {
      if (!slot.job)
        continue;
      ++slot.visitors;
      if (Job *job = slot.job)
        worked |= job->work(worker);
      --slot.visitors;
    }
    if (!worked)
      awaitSignal(seen);
  }
}

void ThreadPool::run(Job &job) {
  auto *slot = std::ranges::find_if(
      slots, [](Slot &slot) { return !slot.taken.exchange(true); });
  if (slot != slots.end())
    slot->job = &job;

  for (uint32_t seen = signals; !job.isDone(); seen = signals)
    if (!job.work(0))
      awaitSignal(seen);

  if (slot == slots.end())
    return;
  slot->job = nullptr;
  while (slot->visitors)
    std::this_thread::yield();
  slot->taken = false;
}

} // namespace partita::runtime
