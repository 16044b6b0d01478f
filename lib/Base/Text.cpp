//===- Text.cpp - Turns bytes into text -----------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Base/Text.h"

#include <algorithm>
#include <charconv>
#include <iconv.h>

namespace partita_base {

Result<std::string_view> decodeText(std::string_view bytes,
                                    std::string &storage) {
  std::string_view mark = bytes.substr(0, 2);
  if (mark != "\xff\xfe" && mark != "\xfe\xff") {
    consumePrefix(bytes, "\xef\xbb\xbf");
    return bytes;
  }
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (converter == reinterpret_cast<iconv_t>(-1))
    return Failure{"this system cannot convert UTF-16; save it as UTF-8"};
  storage.resize(2 * bytes.size());
  char *input = const_cast<char *>(bytes.data()), *output = storage.data();
  size_t inputLeft = bytes.size(), outputLeft = storage.size();
  iconv(converter, &input, &inputLeft, &output, &outputLeft);
  iconv_close(converter);
  if (inputLeft)
    return Failure{"its UTF-16 is invalid at byte " +
                   std::to_string(bytes.size() - inputLeft)};
  storage.resize(storage.size() - outputLeft);
  return std::string_view(storage);
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

bool consumePrefix(std::string_view &text, std::string_view prefix) {
  bool isThere = text.substr(0, prefix.size()) == prefix;
  text.remove_prefix(isThere ? prefix.size() : 0);
  return isThere;
}

std::optional<int64_t> parseInteger(std::string_view text, int64_t least,
                                    int64_t most) {
  int64_t value = 0;
  const char *end = text.data() + text.size();
  auto [rest, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || rest != end || value < least || value > most)
    return std::nullopt;
  return value;
}

} // namespace partita_base
