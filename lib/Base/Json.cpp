//===- Json.cpp - Parses JSON with limits ---------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Base/Json.h"

#include "Base/Text.h"

#include <nlohmann/json.hpp>

namespace partita_base {

constexpr int kMaxDepth = 128;
constexpr size_t kMaxBytes = 100 << 20, kMaxMessage = 240;

/// Whatever walks the values later may recurse.
static bool isTooDeep(std::string_view text) {
  int depth = 0;
  bool inString = false;
  for (size_t index = 0; index < text.size(); ++index) {
    char character = text[index];
    if (character == '"')
      inString = !inString;
    else if (inString)
      index += character == '\\';
    else if (character == '}' || character == ']')
      --depth;
    else if ((character == '{' || character == '[') && ++depth > kMaxDepth)
      return true;
  }
  return false;
}

template <typename Json>
Result<Json> parseJson(std::string_view bytes) {
  if (bytes.size() > kMaxBytes)
    return Failure{"its JSON is larger than the limit of 100 MiB"};
  std::string storage;
  Result<std::string_view> text = decodeText(bytes, storage);
  if (!text)
    return text.getFailure();
  if (isTooDeep(*text))
    return Failure{"its JSON is nested more than " + std::to_string(kMaxDepth) +
                   " deep"};
  try {
    return Json::parse(*text);
  } catch (const nlohmann::json::exception &error) {
    // Skip the library's identifier, "[json.exception.parse_error.101] ".
    std::string message = error.what();
    return Failure{"invalid JSON: " +
                   message.substr(message.find(' ') + 1, kMaxMessage)};
  }
}

template Result<nlohmann::json> parseJson(std::string_view);
template Result<nlohmann::ordered_json> parseJson(std::string_view);

} // namespace partita_base
