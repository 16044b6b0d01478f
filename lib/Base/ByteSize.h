//===- ByteSize.h - Reads sizes of memory ---------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_BASE_BYTESIZE_H
#define PARTITA_LIB_BASE_BYTESIZE_H

#include <cstdint>
#include <optional>
#include <string_view>

namespace partita_base {

/// Reads bytes, or a size as accelerate does: "10GiB", "1.5 GB", or "8Gb" for
/// bits. Fractions of a byte are dropped, and no size is more than 2^62.
std::optional<int64_t> parseByteSize(std::string_view text);

} // namespace partita_base

#endif // PARTITA_LIB_BASE_BYTESIZE_H
