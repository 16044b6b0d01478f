//===- Tool.cpp - What every command-line tool shares ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "common/Tool.h"

#include <algorithm>

#include <cstdio>
#include <cstring>
#include <memory>

namespace partita::tools {

void print(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
}

static void printHelp(std::string_view usage, const std::vector<Flag> &flags) {
  constexpr size_t helpColumn = 26;
  print(concat(usage, "\n\n"));
  for (const Flag &flag : flags) {
    std::string line = concat("  ", flag.name);
    if (flag.valueName.starts_with('['))
      line += concat("[=", flag.valueName.substr(1));
    else if (!flag.valueName.empty())
      line += concat(flag.name.starts_with("--") ? "=" : " ", flag.valueName);
    line.resize(std::max(line.size() + 1, helpColumn), ' ');
    print(concat(line, flag.help, "\n"));
  }
}

static const Flag &findFlag(std::string_view name,
                            const std::vector<Flag> &flags) {
  std::vector<std::string_view> names;
  for (const Flag &flag : flags) {
    if (flag.name == name)
      return flag;
    names.push_back(flag.name);
  }
  std::string suggestion = suggest(name, names);
  failArgument("unknown flag '", name, "'",
               suggestion.empty() ? "; see --help" : suggestion);
}

std::optional<std::vector<std::string>>
parseCommandLine(std::span<char *const> arguments, std::string_view usage,
                 const std::vector<Flag> &flags) {
  std::vector<std::string> others;
  for (size_t index = 1; index < arguments.size(); ++index) {
    std::string_view argument = arguments[index];
    if (argument == "--help" || argument == "-h") {
      printHelp(usage, flags);
      return std::nullopt;
    }
    if (argument == "--version") {
      print("Partita " PARTITA_VERSION "\n");
      return std::nullopt;
    }
    if (!argument.starts_with('-') || argument == "-") {
      others.emplace_back(argument);
      continue;
    }

    size_t equals = argument.find('=');
    const Flag &flag = findFlag(argument.substr(0, equals), flags);
    bool needsValue =
        !flag.valueName.empty() && !flag.valueName.starts_with('[');
    std::string value;
    if (equals != std::string_view::npos)
      value = argument.substr(equals + 1);
    else if (needsValue && index + 1 < arguments.size())
      value = arguments[++index];
    if (needsValue && value.empty())
      failArgument(flag.name, " needs a value: ", flag.valueName);
    if (flag.valueName.empty() && !value.empty())
      failArgument(flag.name, " takes no value");
    withPlace(flag.name, [&] { flag.accept(value); });
  }
  return others;
}

int runTool(std::string_view name, const std::function<void()> &body) {
  std::string message;
  try {
    body();
    if (std::fflush(stdout) == 0 && !std::ferror(stdout))
      return 0;
    message = concat("cannot write to standard output: ", std::strerror(errno));
  } catch (const std::bad_alloc &) {
    message = "out of memory";
  } catch (const std::exception &error) {
    message = error.what();
  }
  // The compiler's diagnostics start with their place, where editors expect it.
  if (message.find("error: ") == std::string::npos)
    message = concat(name, ": error: ", message);
  if (!message.ends_with('\n'))
    message += '\n';
  std::fflush(stdout);
  std::fputs(message.c_str(), stderr);
  return 1;
}

void check(PartitaError *error) {
  std::unique_ptr<PartitaError, void (*)(PartitaError *)> owner(
      error, partitaErrorDestroy);
  if (error)
    fail(partitaErrorGetCode(error), partitaErrorGetMessage(error));
}

void printTable(const std::vector<std::vector<std::string>> &rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto &row : rows)
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  for (const auto &row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      std::string padding(widths[column] - row[column].size(), ' ');
      print(column == 0 ? row[column] + padding
                        : concat("  ", padding, row[column]));
    }
    print("\n");
  }
}

std::vector<std::string_view> split(std::string_view text,
                                    std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (size_t end = 0, start = 0;
       (start = text.find_first_not_of(separators, end)) !=
       std::string_view::npos;) {
    end = text.find_first_of(separators, start);
    pieces.push_back(text.substr(start, end - start));
  }
  return pieces;
}

} // namespace partita::tools
