//===- Interruption.h - Holds back Ctrl-C ---------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_INTERRUPTION_H
#define PARTITA_LIB_RUNTIME_INTERRUPTION_H

#include <atomic>

namespace partita::runtime {

/// Keeps SIGINT from the process's own handler until this thread releases it.
/// Does nothing, and returns false, if there is no handler or any thread holds
/// it already.
bool holdInterrupts();

/// Does nothing unless this thread holds SIGINT. Raises one that has come.
void releaseInterrupts();

/// Returns whether a SIGINT has come, or null unless this thread holds it.
const std::atomic<bool> *getInterruptFlag();

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_INTERRUPTION_H
