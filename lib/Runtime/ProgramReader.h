//===- ProgramReader.h - Reads .ptta files --------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_PROGRAMREADER_H
#define PARTITA_LIB_RUNTIME_PROGRAMREADER_H

#include "Runtime/Container.h"

#include <memory>
#include <string_view>

namespace partita::runtime {

/// Whether `file` starts as a .ptta file does, even a damaged one.
bool looksLikeProgram(std::string_view file);

uint32_t readFormatVersion(std::string_view file);

/// Returns the program in `file`, with every index in it checked.
std::unique_ptr<format::ProgramT> readProgram(std::string_view file);

/// Returns what a program of any format version was compiled from.
format::OriginT readOrigin(std::string_view file);

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_PROGRAMREADER_H
