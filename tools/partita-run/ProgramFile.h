//===- ProgramFile.h - Gets a program for this machine --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_PARTITA_RUN_PROGRAMFILE_H
#define TOOLS_PARTITA_RUN_PROGRAMFILE_H

#include "partita-run/Options.h"

namespace partita::tools {

/// Returns the model as a .ptta of the current format, compiling it if need be.
Bytes readProgramFile(const RunOptions &options);

} // namespace partita::tools

#endif // TOOLS_PARTITA_RUN_PROGRAMFILE_H
