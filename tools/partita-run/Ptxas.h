//===- Ptxas.h - Asks NVIDIA's assembler ----------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_PARTITA_RUN_PTXAS_H
#define TOOLS_PARTITA_RUN_PTXAS_H

#include <optional>
#include <string>
#include <vector>

namespace partita::tools {

/// The one that the compiler uses.
std::optional<std::string> findPtxas();

/// Runs `ptxas` with `input` on its standard input, and returns what it
/// printed, unless it failed.
std::optional<std::string> runPtxas(const std::string &ptxas,
                                    std::vector<std::string> arguments,
                                    std::string_view input = "");

} // namespace partita::tools

#endif // TOOLS_PARTITA_RUN_PTXAS_H
