//===- Compiler.h - Compiles through the C API ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_COMMON_COMPILER_H
#define TOOLS_COMMON_COMPILER_H

#include "common/Files.h"
#include "common/Tool.h"

#include <map>

namespace partita::tools {

/// The compiler's options by name.
using Settings = std::map<std::string, std::string>;

/// Empty strings and zeros stand for flags that are not given.
struct CompileOptions {
  /// A flag for each option of the compiler. `targetHelp` tells the default.
  std::vector<Flag> getFlags(std::string_view targetHelp);

  Settings getSettings() const;
  /// Whether the map is planned by a strategy, such as auto.
  bool plansMap() const;
  /// Whether any flag is set that only compiling can honour.
  bool needsSource() const;
  /// Returns the limit of each of `count` devices, or fewer.
  std::vector<int64_t> getMemoryLimits(size_t count) const;

  std::string target, chip;
  /// The other options that flags give, but for those of the devices below.
  Settings given;
  /// What a program was compiled with before, which the flags override.
  Settings inherited;

  /// Set by --devices without a value.
  bool listsDevices = false;
  /// 0 if not given.
  int32_t deviceCount = 0;
  /// The GPU of each logical device, if given.
  std::vector<int32_t> gpus;
  /// For each device, or one for all.
  std::vector<int64_t> memoryLimits;

private:
  void parseDevices(std::string_view text);
  void parseMemoryLimits(std::string_view text);
};

struct Compiled {
  /// Prints the warnings, and returns the program.
  Bytes accept() const;

  /// The contents of a .ptta file.
  Bytes program;
  std::string warnings;
};

/// Takes MLIR text or bytecode. The compiler is loaded only now, so that
/// running a .ptta does not need it.
Compiled compile(const Bytes &source, const std::string &name,
                 const CompileOptions &options);

} // namespace partita::tools

#endif // TOOLS_COMMON_COMPILER_H
