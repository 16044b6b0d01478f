//===- Options.cpp - The command line of partita-run ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita-run/Options.h"

namespace partita::tools {

static constexpr std::string_view usage =
    "usage: partita-run MODEL [flags]\n"
    "       partita-run --devices [--target=sim]\n\n"
    "Runs functions of MODEL, which is a .mlir file, a .ptta file or \"-\".\n"
    "Each further --function starts another call on the same session, with "
    "the\n"
    "--input, --output, --symbol, --draw and --trace flags that follow it.\n"
    "A MAP may be the name of a JSON file.";

static std::vector<Flag> getFlags(RunOptions &options) {
  using Value = const std::string &;
  return {
      {"--function", "NAME", "by default the only function, or else main",
       [&](Value value) {
         if (!options.calls.back().function.empty())
           options.calls.emplace_back();
         options.calls.back().function = value.substr(value.starts_with('@'));
       }},
      {"--input", "TENSOR",
       "the next input: x.npy, x.safetensors[:NAME] or 2x2xf32=1,2,3,4",
       [&](Value value) { options.calls.back().inputs.push_back(value); }},
      {"--output", "FILE",
       "save the next result as .npy or .safetensors, not print it",
       [&](Value value) { options.calls.back().outputs.push_back(value); }},
      {"--weights", "PATH",
       "a safetensors file, a sharded checkpoint's index, or their folder",
       [&](Value value) { options.weights.push_back(value); }},
      {"--symbol", "NAME=SIZE", "a size that the inputs' shapes do not give",
       [&](Value value) {
         size_t equals = value.rfind('=');
         if (equals == std::string::npos)
           failArgument("expected NAME=SIZE");
         options.calls.back().symbols[value.substr(0, equals)] =
             parseAtLeast<int64_t>(value.substr(equals + 1), -INT64_MAX);
       }},
      {"--threads", "COUNT", "the most threads that one host device uses",
       [&](Value value) { options.threadsPerDevice = parseAtLeast(value, 1); }},
      {"--benchmark", "[CALLS]", "time repeated calls",
       [&](Value value) {
         options.benchmark = true;
         options.benchmarkCalls = value.empty() ? 0 : parseAtLeast(value, 1);
       }},
      {"--report", "", "print each device's kernels, memory and transfers",
       [&](Value) { options.report = true; }},
      {"--profile", "",
       "on sim, print each kernel's counters, registers and spills",
       [&](Value) { options.profile = true; }},
      {"--draw", "FILE", "draw the stages, transfers and memory as SVG",
       [&](Value value) { options.calls.back().drawingPath = value; }},
      {"--trace", "FILE", "write a timeline for Perfetto",
       [&](Value value) { options.calls.back().tracePath = value; }},
  };
}

std::optional<RunOptions> RunOptions::parse(std::span<char *const> arguments) {
  RunOptions options;
  std::vector<Flag> flags = getFlags(options);
  for (Flag &flag : options.compile.getFlags(
           "host, cuda or sim; by default cuda if there is a GPU, else host"))
    flags.push_back(std::move(flag));
  std::optional<std::vector<std::string>> paths =
      parseCommandLine(arguments, usage, flags);
  if (!paths)
    return std::nullopt;

  if (options.compile.listsDevices) {
    if (!paths->empty())
      failArgument("--devices alone lists this machine's devices; to bind a "
                   "program's, write "
                   "--devices=0,1");
    return options;
  }
  if (paths->empty())
    failArgument("give a model to run; see --help");
  if (paths->size() > 1)
    failArgument("unexpected argument '", (*paths)[1],
                 "'; give each input with --input");
  options.model = paths->front();

  bool isSimulated = options.compile.target == "sim";
  if (options.profile && !isSimulated)
    failArgument(
        "--profile reads the simulator's counters, so it needs --target=sim");
  if (options.benchmark && isSimulated)
    failArgument("the simulator has no times to --benchmark; use --profile for "
                 "its counts");
  return options;
}

} // namespace partita::tools
