//===- Migration.h - Compiles a program again -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_COMMON_MIGRATION_H
#define TOOLS_COMMON_MIGRATION_H

#include "common/Compiler.h"

namespace partita::tools {

/// What a .ptta of any format version was compiled from.
class Origin {
public:
  /// `name` is that of the file.
  Origin(const Bytes &file, const std::string &name);

  /// Compiles the source with the options that the program had, as far as
  /// `flags` leave them open. The target and the chip are those of `flags`.
  Compiled compile(CompileOptions flags) const;

  std::string target, chip;
  /// Format 1 recorded none, so `compile` tells them from the program.
  Settings settings;

private:
  Bytes file, source;
  std::string name;
};

/// Whether a file is, or by its name should be, a compiled program.
bool isProgramFile(const Bytes &file, const std::string &name);

} // namespace partita::tools

#endif // TOOLS_COMMON_MIGRATION_H
