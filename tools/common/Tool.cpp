//===- Tool.cpp - What every command-line tool shares ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "common/Tool.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>

namespace partita::tools {

void print(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
}

static void addFlag(CLI::App &app, const Flag &flag) {
  std::string help(flag.help);
  bool needsValue = !flag.valueName.empty() && !flag.valueName.starts_with('[');
  CLI::Option *option =
      needsValue ? app.add_option(flag.name) : app.add_flag(flag.name);
  option->description(help)->type_name("value")->trigger_on_parse();
  option->option_text(flag.valueName.starts_with('[')
                          ? concat("[=", flag.valueName.substr(1))
                          : std::string(flag.valueName));
  option->each([&flag, needsValue](const std::string &given) {
    // That is the library's value for a flag that has none.
    std::string value = !needsValue && given == "true" ? "" : given;
    if (needsValue && (value.empty() || value.starts_with("--")))
      failArgument(flag.name, " needs a value: ", flag.valueName);
    if (flag.valueName.empty() && !value.empty())
      failArgument(flag.name, " takes no value");
    if (!flag.name.starts_with("--") && value.starts_with('='))
      value.erase(0, 1);
    withPlace(flag.name, [&] { flag.accept(value); });
  });
}

std::optional<std::vector<std::string>>
parseCommandLine(std::span<char *const> arguments, std::string_view usage,
                 const std::vector<Flag> &flags) {
  CLI::App app;
  app.allow_extras();
  app.set_version_flag("--version", "Partita " PARTITA_VERSION);
  std::vector<std::string_view> names;
  for (const Flag &flag : flags) {
    addFlag(app, flag);
    names.push_back(flag.name);
  }
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::CallForHelp &) {
    print(concat(usage, "\n", CLI::Formatter().make_groups(&app, {})));
    return std::nullopt;
  } catch (const CLI::CallForVersion &version) {
    print(concat(version.what(), "\n"));
    return std::nullopt;
  }

  std::vector<std::string> others = app.remaining();
  for (const std::string &other : others)
    if (other.starts_with('-') && other != "-") {
      std::string name = other.substr(0, other.find('='));
      std::string suggestion = suggest(name, names);
      failArgument("unknown flag '", name, "'",
                   suggestion.empty() ? "; see --help" : suggestion);
    }
  return others;
}

int runTool(std::string_view name, const std::function<void()> &body) {
  std::string message = concat(name, ": error: ");
  try {
    body();
    if (std::fflush(stdout) == 0 && !std::ferror(stdout))
      return 0;
    message +=
        concat("cannot write to standard output: ", std::strerror(errno));
  } catch (const Diagnostics &diagnostics) {
    message = diagnostics.what();
  } catch (const std::bad_alloc &) {
    message += "out of memory";
  } catch (const std::exception &error) {
    message += error.what();
  }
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
