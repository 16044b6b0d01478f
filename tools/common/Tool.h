//===- Tool.h - What every command-line tool shares -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_COMMON_TOOL_H
#define TOOLS_COMMON_TOOL_H

#include "Runtime/Error.h"
#include "Runtime/Session/Suggestion.h"
#include "Runtime/Units.h"

#include <charconv>
#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace partita::tools {
using namespace partita::runtime;

/// A flag, given as `--name=value` or `--name value`.
struct Flag {
  std::string name;
  /// Empty if it takes no value; in brackets if the value is optional, and must
  /// then follow "=".
  std::string_view valueName;
  std::string_view help;
  std::function<void(const std::string &)> accept;
};

/// Passes each flag its value, in their order, and returns the other arguments.
/// Returns nothing if it has answered --help or --version.
std::optional<std::vector<std::string>>
parseCommandLine(std::span<char *const> arguments, std::string_view usage,
                 const std::vector<Flag> &flags);

/// The compiler's errors, which start with their place, as editors expect.
struct Diagnostics : Error {
  using Error::Error;
};

/// Runs a tool's body, prints any error, and returns the exit status.
int runTool(std::string_view name, const std::function<void()> &body);

/// Throws an error of the runtime's C API.
void check(PartitaError *error);

void print(std::string_view text);

/// Prints rows in columns: the first to the left, the others to the right.
void printTable(const std::vector<std::vector<std::string>> &rows);

/// Returns the non-empty pieces of `text` between any of `separators`.
std::vector<std::string_view> split(std::string_view text,
                                    std::string_view separators);

/// Parses all of `text`, or returns nothing.
template <typename Number>
std::optional<Number> parseNumber(std::string_view text) {
  if (text.starts_with('+'))
    text.remove_prefix(1);
  Number value{};
  auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size())
    return std::nullopt;
  return value;
}

template <typename Integer>
Integer parseAtLeast(std::string_view text, Integer least) {
  std::optional<Integer> value = parseNumber<Integer>(text);
  if (!value || *value < least)
    failArgument("'", text, "' is not a whole number",
                 least < 0 ? "" : concat(" of at least ", least));
  return *value;
}

} // namespace partita::tools

#endif // TOOLS_COMMON_TOOL_H
