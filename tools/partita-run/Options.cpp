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
    "       partita-run FOLDER --generate=COUNT --input=PROMPT [flags]\n"
    "       partita-run --devices [--target=sim]\n\n"
    "Runs functions of MODEL, which is a .mlir file, a .ptta file or \"-\".\n"
    "Each further --function starts another call on the same session, with "
    "the\n"
    "--input, --output, --symbol, --draw and --trace flags that follow it.\n"
    "With --generate, it continues each input with a saved engine, or a "
    "program\n"
    "that has steps.\n"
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

static std::vector<Flag> getGenerationFlags(GenerationOptions &options) {
  using Value = const std::string &;
  PartitaRequestOptions &request = options.request;
  auto number = [](double &setting) {
    return [&setting](Value value) {
      std::optional<double> parsed = parseNumber<double>(value);
      if (!parsed)
        failArgument("'", value, "' is not a number");
      setting = *parsed;
    };
  };
  std::vector<Flag> flags = {
      {"--generate", "COUNT", "generate up to this many tokens for each input",
       [&](Value value) {
         options.newTokens = parseAtLeast<int64_t>(value, 0);
       }},
      {"--stop-tokens", "ID,...|none",
       "end after one of these; by default the saved engine's",
       [&](Value value) {
         options.stopTokens.emplace();
         if (value != "none")
           for (std::string_view token : split(value, "[], "))
             options.stopTokens->push_back(parseAtLeast<int64_t>(token, 0));
       }},
      {"--temperature", "X", "0, the default, takes the likeliest token",
       number(request.temperature)},
      {"--top-k", "COUNT", "draw among this many likeliest tokens",
       [&](Value value) { request.topK = parseAtLeast<int64_t>(value, 0); }},
      {"--top-p", "X", "draw among the likeliest that reach this probability",
       number(request.topP)},
      {"--min-p", "X", "draw among those with this share of the greatest",
       number(request.minP)},
      {"--repetition-penalty", "X", "divides the logits of earlier tokens",
       number(request.repetitionPenalty)},
      {"--seed", "NUMBER", "makes the draws repeatable", [&](Value value) {
         request.seed = parseAtLeast<int64_t>(value, -INT64_MAX);
         request.hasSeed = true;
       }}};
  for (Flag &flag : flags)
    flag.accept = [&options, flag](Value value) {
      options.givenFlag = flag.name;
      flag.accept(value);
    };
  return flags;
}

static void checkGeneration(const RunOptions &options) {
  const CallOptions &call = options.calls.front();
  if (!options.generation.newTokens)
    failArgument(options.generation.givenFlag, " needs --generate=COUNT");
  for (auto [isGiven, flag] : {std::pair(!call.function.empty(), "--function"),
                               std::pair(!call.symbols.empty(), "--symbol"),
                               std::pair(!call.drawingPath.empty(), "--draw"),
                               std::pair(!call.tracePath.empty(), "--trace"),
                               std::pair(options.benchmark, "--benchmark"),
                               std::pair(options.profile, "--profile")})
    if (isGiven)
      failArgument(flag, " is for calls of functions, not for --generate");
  if (call.inputs.empty())
    failArgument("--generate needs a prompt of token ids, as in "
                 "--input=prompt.npy or --input=3xi64=1,2,3");
  if (!call.outputs.empty() && call.outputs.size() != call.inputs.size())
    failArgument("got ", call.inputs.size(), " --input and ",
                 call.outputs.size(), " --output; give one for each prompt");
}

std::optional<RunOptions> RunOptions::parse(std::span<char *const> arguments) {
  RunOptions options;
  std::vector<Flag> flags = getFlags(options);
  for (Flag &flag : getGenerationFlags(options.generation))
    flags.push_back(std::move(flag));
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
  if (!options.generation.givenFlag.empty())
    checkGeneration(options);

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
