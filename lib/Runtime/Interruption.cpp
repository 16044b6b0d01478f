//===- Interruption.cpp - Holds back Ctrl-C -------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Interruption.h"

#include "Runtime/Forking.h"

#include <csignal>
#include <pthread.h>

namespace partita::runtime {

/// Whether some thread owns the variables below, and whether this one does.
static std::atomic<bool> isTaken = false;
static thread_local bool isOwner = false;
static std::atomic<bool> isHolding = false, isInterrupted = false;
/// The process's handler.
static struct sigaction previous;
/// Code that replaces our handler may keep it, and call or restore it at any
/// later time. From then on it stands for the one that it had replaced.
static struct sigaction represented;
static std::atomic<bool> hasEscaped = false;

static void onInterrupt(int signal, siginfo_t *info, void *context) {
  if (isHolding) {
    isInterrupted = true;
    // Unless the owner has just left, it will see the flag.
    if (isHolding || !isInterrupted.exchange(false))
      return;
  }
  const struct sigaction &action = hasEscaped ? represented : previous;
  if (action.sa_flags & SA_SIGINFO)
    action.sa_sigaction(signal, info, context);
  else
    action.sa_handler(signal);
}

static bool isOurs(const struct sigaction &action) {
  return (action.sa_flags & SA_SIGINFO) && action.sa_sigaction == onInterrupt;
}

bool holdInterrupts() {
  std::lock_guard delay(forkDelay);
  if (isTaken.exchange(true))
    return false;
  struct sigaction action = {};
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
    isTaken = false;
    return false;
  }
  previous = isOurs(action) ? represented : action;
  isHolding = isOwner = true;
  action.sa_flags = (action.sa_flags | SA_SIGINFO) & ~SA_RESETHAND;
  action.sa_sigaction = onInterrupt;
  sigaction(SIGINT, &action, nullptr);
  return true;
}

/// Returns whether a SIGINT has come.
static bool restoreHandler() {
  struct sigaction found = {};
  sigaction(SIGINT, &previous, &found);
  if (!isOurs(found)) {
    sigaction(SIGINT, &found, nullptr);
    if (!hasEscaped)
      represented = previous;
    hasEscaped = true;
  }
  isHolding = isOwner = false;
  bool hasCome = isInterrupted.exchange(false);
  isTaken = false;
  return hasCome;
}

void releaseInterrupts() {
  if (!isOwner)
    return;
  std::unique_lock delay(forkDelay);
  bool hasCome = restoreHandler();
  delay.unlock();
  if (hasCome)
    raise(SIGINT);
}

const std::atomic<bool> *getInterruptFlag() {
  return isOwner ? &isInterrupted : nullptr;
}

/// A child inherits neither a pending signal nor another thread's hold.
[[maybe_unused]] static const int registration =
    pthread_atfork(nullptr, nullptr, [] {
      isInterrupted = false;
      if (isTaken && !isOwner)
        restoreHandler();
    });

} // namespace partita::runtime
