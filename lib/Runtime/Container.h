//===- Container.h - The envelope of a .ptta file ---------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_RUNTIME_CONTAINER_H
#define PARTITA_RUNTIME_CONTAINER_H

#include "Runtime/Program_generated.h"

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace partita::format {

inline constexpr uint32_t formatVersion = 2;

/// As in PNG, the line endings expose a transfer that treated the file as text.
inline constexpr std::array<char, 8> magic = {'\x89', 'P',  'T',  'T',
                                              'A',    '\r', '\n', '\n'};

/// Starts the file, little-endian. The `Program` FlatBuffer follows.
struct Header {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t checksum;
  uint64_t payloadSize;
};

/// Returns the CRC-32 of `payload`.
uint32_t computeChecksum(std::string_view payload);

/// Returns the contents of a .ptta file for a finished FlatBuffer.
std::string wrapPayload(std::string_view payload);

/// Returns the contents of a .ptta file for `program`.
std::string serialize(const ProgramT &program);

} // namespace partita::format

#endif // PARTITA_RUNTIME_CONTAINER_H
