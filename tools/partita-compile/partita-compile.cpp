//===- partita-compile.cpp - Writes a .ptta -------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "common/Migration.h"

using namespace partita::tools;

static constexpr std::string_view usage =
    "usage: partita-compile MODEL -o FILE [flags]\n\n"
    "Compiles MODEL, a .mlir file or \"-\", to a program. Given a .ptta, "
    "compiles\n"
    "its embedded source again, by default with the same target and flags.\n"
    "A MAP may be the name of a JSON file.";

/// A program's target, GPU and flags become the defaults. Its CPU does not.
static void inherit(const Origin &origin, CompileOptions &options) {
  if (options.target.empty())
    options.target = origin.target;
  if (options.chip.empty() && options.target != "host" &&
      origin.target != "host")
    options.chip = origin.chip;
  options.inherited = origin.settings;
}

static void compileFile(std::span<char *const> arguments) {
  CompileOptions options;
  std::string output;
  std::vector<Flag> flags = {
      {"-o", "FILE", "the program to write",
       [&](const std::string &value) { output = value; }}};
  for (Flag &flag : options.getFlags("host (the default), cuda or sim"))
    flags.push_back(std::move(flag));

  std::optional<std::vector<std::string>> paths =
      parseCommandLine(arguments, usage, flags);
  if (!paths)
    return;
  if (paths->size() != 1 || output.empty())
    failArgument("give one model and -o FILE; see --help");
  if (options.listsDevices)
    failArgument("--devices needs a count, as in --devices=2");
  checkWritable(output);

  const std::string &name = paths->front();
  Bytes file = readFile(name);
  std::optional<Origin> origin;
  if (isProgramFile(file, name))
    inherit(origin.emplace(file, name), options);
  if (!options.memoryLimits.empty() && !options.plansMap())
    failArgument("--max-memory guides only a strategy such as "
                 "--device-map=auto; to limit calls, pass it to partita-run");
  Compiled compiled =
      origin ? origin->compile(options) : compile(file, name, options);
  writeFiles({{output, {compiled.accept()}}});
}

int main(int argc, char **argv) {
  return runTool("partita-compile", [&] { compileFile({argv, argv + argc}); });
}
