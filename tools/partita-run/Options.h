//===- Options.h - The command line of partita-run ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_PARTITA_RUN_OPTIONS_H
#define TOOLS_PARTITA_RUN_OPTIONS_H

#include "common/Compiler.h"
#include "partita-c/engine.h"

#include <map>

namespace partita::tools {

/// The flags that belong to one --function.
struct CallOptions {
  /// Null for the default, as the C API takes it.
  const char *getFunction() const {
    return function.empty() ? nullptr : function.c_str();
  }

  std::string function;
  std::vector<std::string> inputs, outputs;
  std::map<std::string, int64_t> symbols;
  std::string drawingPath, tracePath;
};

/// --generate, and the flags that go with it.
struct GenerationOptions {
  GenerationOptions() { partitaRequestOptionsInit(&request); }

  std::optional<int64_t> newTokens;
  /// By default those of a saved engine.
  std::optional<std::vector<int64_t>> stopTokens;
  /// Holds the settings of sampling.
  PartitaRequestOptions request;
  /// One of the flags that have set these, if any has.
  std::string givenFlag;
};

struct RunOptions {
  /// Returns nothing if it has answered --help or --version.
  static std::optional<RunOptions> parse(std::span<char *const> arguments);

  std::string model;
  CompileOptions compile;
  /// In the order in which they run; never empty.
  std::vector<CallOptions> calls = {{}};
  std::vector<std::string> weights;
  GenerationOptions generation;

  int32_t threadsPerDevice = 0;

  bool benchmark = false;
  /// 0 runs for about a second.
  int32_t benchmarkCalls = 0;
  bool report = false, profile = false;
};

} // namespace partita::tools

#endif // TOOLS_PARTITA_RUN_OPTIONS_H
