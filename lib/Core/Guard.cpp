//===- Guard.cpp - Ends a process that bad input would crash --------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Core/Guard.h"

#include "Base/Text.h"
#include "Support/Nesting.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/FormatVariadic.h"

#include <csignal>
#include <fstream>
#include <sys/time.h>
#include <unistd.h>

using namespace mlir;
using namespace mlir::partita;

llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
partita::decodeSource(llvm::MemoryBufferRef file) {
  std::string storage;
  auto text = partita_base::decodeText(file.getBuffer(), storage);
  if (!text)
    return llvm::createStringError(text.getFailure().message);
  if (!isBytecode(file))
    if (llvm::Error error = checkNesting(*text))
      return error;
  return llvm::MemoryBuffer::getMemBufferCopy(*text,
                                              file.getBufferIdentifier());
}

constexpr int kCrashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP};
static struct sigaction earlierActions[std::size(kCrashes)];

// A handler can format nothing, so its messages are made beforehand.
static std::string crashMessage, timeMessage, memoryMessage;

[[noreturn]] static void exitWith(StringRef message) {
  [[maybe_unused]] ssize_t written =
      write(STDERR_FILENO, message.data(), message.size());
  _exit(1);
}

[[noreturn]] static void exitForMemory() {
  exitWith(memoryMessage.empty() ? "error: the compiler ran out of memory\n"
                                 : StringRef(memoryMessage));
}

void partita::exitWithoutMemory() {
  std::set_new_handler(exitForMemory);
  llvm::install_bad_alloc_error_handler(
      [](void *, const char *, bool) { exitForMemory(); });
}

static void catchSignal(int signal, struct sigaction *earlier) {
  struct sigaction action = {};
  action.sa_handler = [](int caught) {
    exitWith(caught == SIGPROF ? timeMessage : crashMessage);
  };
  action.sa_flags = SA_ONSTACK;
  sigaction(signal, &action, earlier);
  sigaddset(&action.sa_mask, signal);
  sigprocmask(SIG_UNBLOCK, &action.sa_mask, nullptr);
}

/// Gives handlers a stack of their own, for when the thread's has overflowed.
static void provideSignalStack() {
  static char memory[1 << 16];
  stack_t stack = {};
  if (sigaltstack(nullptr, &stack) == 0 && !(stack.ss_flags & SS_DISABLE))
    return;
  stack = {memory, 0, sizeof(memory)};
  sigaltstack(&stack, nullptr);
}

/// Counts the processor's time, which a busy machine does not stretch.
static void setTimer(time_t seconds) {
  itimerval timer = {{}, {seconds, 0}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

ReadingGuard::ReadingGuard(llvm::MemoryBufferRef file)
    : isBytecode(mlir::isBytecode(file)) {
  // Each MiB of the file adds 4 s and 256 MiB.
  size_t seconds = 2 + (file.getBufferSize() >> 18);
  size_t budget = 512 + (file.getBufferSize() >> 12);
  std::string start = ("error: " + file.getBufferIdentifier() + ": " +
                       (isBytecode ? "the bytecode is damaged or too complex: "
                                   : "the text is too complex: "))
                          .str();
  crashMessage = start + "MLIR crashed on it\n";
  timeMessage =
      start + llvm::formatv("reading it takes over {0} s\n", seconds).str();

  getrlimit(RLIMIT_AS, &addressSpace);
  if (rlim_t pages = 0; std::ifstream("/proc/self/statm") >> pages) {
    rlimit lower = {pages * getpagesize() + (budget << 20),
                    addressSpace.rlim_max};
    if (lower.rlim_cur < addressSpace.rlim_cur &&
        setrlimit(RLIMIT_AS, &lower) == 0)
      memoryMessage =
          start +
          llvm::formatv("reading it takes over {0} MiB\n", budget).str();
  }
  provideSignalStack();
  for (auto [signal, earlier] : llvm::zip_equal(kCrashes, earlierActions))
    catchSignal(signal, &earlier);
  catchSignal(SIGPROF, nullptr);
  setTimer(static_cast<time_t>(seconds));
}

ReadingGuard::~ReadingGuard() {
  setTimer(0);
  setrlimit(RLIMIT_AS, &addressSpace);
  memoryMessage.clear();
  if (!isBytecode)
    for (auto [signal, earlier] : llvm::zip_equal(kCrashes, earlierActions))
      sigaction(signal, &earlier, nullptr);
}
