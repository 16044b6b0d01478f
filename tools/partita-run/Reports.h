//===- Reports.h - Times and describes calls ------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_PARTITA_RUN_REPORTS_H
#define TOOLS_PARTITA_RUN_REPORTS_H

#include "partita-run/Arguments.h"

namespace partita::tools {

/// Repeats a call from the state that it first had, which leaves the session as
/// one call does.
class Benchmark {
public:
  /// Saves the globals that the function writes to, ahead of its first call.
  Benchmark(PartitaSession *session, const PartitaExecutable *executable);

  /// Times `calls` calls, or with none as many as fit a second.
  void run(const Arguments &arguments, size_t calls) const;

private:
  PartitaSession *session;
  std::vector<std::pair<const char *, Tensor>> globals;
};

/// Prints each device's figures for the last call, and any fallbacks.
void printReport(const PartitaExecutable *executable);
/// The same for all steps so far, and what the requests came to.
void printReport(PartitaEngine *engine);

Bytes getText(const PartitaExecutable *executable,
              decltype(partitaExecutableWriteTrace) *write);

} // namespace partita::tools

#endif // TOOLS_PARTITA_RUN_REPORTS_H
