//===- Generation.h - Generates tokens with an engine ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_PARTITA_RUN_GENERATION_H
#define TOOLS_PARTITA_RUN_GENERATION_H

#include "partita-run/Options.h"

namespace partita::tools {

/// Does what --generate asks for, from a saved engine or a program with steps.
void generate(const RunOptions &options);

} // namespace partita::tools

#endif // TOOLS_PARTITA_RUN_GENERATION_H
