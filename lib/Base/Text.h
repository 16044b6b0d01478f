//===- Text.h - Turns bytes into text -------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_BASE_TEXT_H
#define PARTITA_LIB_BASE_TEXT_H

#include "Base/Result.h"

#include <string_view>

namespace partita_base {

/// Returns UTF-8 without a byte-order mark. UTF-16, which has one, is converted
/// into `storage`; all else stays where it is.
Result<std::string_view> decodeText(std::string_view bytes,
                                    std::string &storage);

/// Drops the white space at both ends.
std::string_view trim(std::string_view text);

/// Drops `prefix` from `text`, if that starts with it.
bool consumePrefix(std::string_view &text, std::string_view prefix);

/// Reads all of `text` as a whole number from `least` to `most`.
std::optional<int64_t> parseInteger(std::string_view text, int64_t least,
                                    int64_t most);

} // namespace partita_base

#endif // PARTITA_LIB_BASE_TEXT_H
