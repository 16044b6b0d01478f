//===- Json.cpp - Parses JSON with limits ---------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Session/Json.h"

#include "Runtime/Error.h"

namespace partita::runtime {

/// Whatever walks the values later may recurse.
static void checkNesting(std::string_view text) {
  constexpr int maxDepth = 128;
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
    else if ((character == '{' || character == '[') && ++depth > maxDepth)
      failArgument("its JSON is nested more than ", maxDepth, " deep");
  }
}

nlohmann::json parseJson(std::string_view text) {
  constexpr size_t maxBytes = 100 << 20, maxMessage = 240;
  if (text.size() > maxBytes)
    failArgument("its JSON is larger than the limit of 100 MiB");
  checkNesting(text);
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception &error) {
    // Skip the library's identifier, "[json.exception.parse_error.101] ".
    std::string_view message = error.what();
    failArgument("invalid JSON: ",
                 message.substr(message.find(' ') + 1, maxMessage));
  }
}

} // namespace partita::runtime
