//===- partita-run.cpp - Runs a model -------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Session/Checkpoint.h"
#include "partita-run/Generation.h"
#include "partita-run/Loading.h"
#include "partita-run/Machine.h"
#include "partita-run/Profile.h"
#include "partita-run/ProgramFile.h"
#include "partita-run/Reports.h"
#include "partita-run/SavedEngine.h"

#include <algorithm>
#include <filesystem>
#include <list>

using namespace partita::tools;

static std::shared_ptr<PartitaSession>
createSession(const Bytes &file, const RunOptions &options) {
  auto [program, parameters] = loadModel(file, options);
  PartitaSessionOptions settings = {
      .structSize = sizeof(settings),
      .trace = std::ranges::any_of(options.calls, [](const CallOptions &call) {
        return !call.tracePath.empty();
      })};
  return make(partitaSessionCreate, partitaSessionDestroy, program.get(),
              parameters.get(), &settings);
}

static void checkOutputs(const RunOptions &options) {
  std::vector<std::string> paths;
  for (const CallOptions &call : options.calls) {
    paths.insert(paths.end(), call.outputs.begin(), call.outputs.end());
    paths.insert(paths.end(), {call.drawingPath, call.tracePath});
  }
  std::erase(paths, "");
  std::set<std::filesystem::path> seen;
  for (const std::string &path : paths) {
    checkWritable(path);
    if (!seen.insert(std::filesystem::path(path).lexically_normal()).second &&
        path != "/dev/null")
      failArgument(path, ": it is named for two outputs");
  }
  for (const std::string &weights : options.weights)
    for (const std::string &file : Checkpoint::listFiles(weights))
      for (const std::string &path : paths)
        if (isSameFile(path, file))
          failArgument(path,
                       ": it is named for an output, but --weights=", weights,
                       " reads it");
}

static PartitaExecutable *getExecutable(PartitaSession *session,
                                        const CallOptions &call) {
  PartitaExecutable *executable = nullptr;
  check(partitaSessionGetExecutable(session, call.getFunction(), &executable));
  return executable;
}

/// Adds the call's results, picture and trace to `files`.
static void runCall(PartitaSession *session, Arguments &arguments,
                    const CallOptions &call, const RunOptions &options,
                    std::vector<OutputFile> &files) {
  PartitaExecutable *executable = getExecutable(session, call);
  arguments.read(files);
  std::optional<Benchmark> benchmark;
  if (options.benchmark)
    benchmark.emplace(session, executable);
  arguments.run();
  if (options.calls.size() > 1 && (options.benchmark || options.report))
    print(concat("@", call.function, "\n"));
  arguments.printResults();
  for (OutputFile &file : arguments.getOutputFiles()) {
    // Calls may change their inputs, but the results saved are the first's.
    if (benchmark)
      for (Bytes &piece : file.pieces)
        piece = Bytes::own(std::string(piece.view));
    files.push_back(std::move(file));
  }
  if (benchmark)
    benchmark->run(arguments, options.benchmarkCalls);
  if (options.report)
    printReport(executable);
  if (!call.drawingPath.empty())
    files.push_back({call.drawingPath,
                     {getText(executable, partitaExecutableWriteDrawing)}});
  if (!call.tracePath.empty())
    files.push_back(
        {call.tracePath, {getText(executable, partitaExecutableWriteTrace)}});
}

static void run(const RunOptions &options) {
  checkOutputs(options);
  if (options.generation.newTokens)
    return generate(options);
  if (SavedEngine::isIn(options.model))
    failArgument(options.model, " is a saved engine; pass --generate=COUNT");
  Bytes program = readProgramFile(options);
  std::shared_ptr<PartitaSession> session = createSession(program, options);
  std::list<Arguments> waiting;
  for (const CallOptions &call : options.calls) {
    withPlace(options.model,
              [&] { return getExecutable(session.get(), call); });
    waiting.emplace_back(session.get(), call);
  }

  std::vector<OutputFile> files;
  for (const CallOptions &call : options.calls) {
    auto body = [&] {
      runCall(session.get(), waiting.front(), call, options, files);
    };
    if (options.calls.size() == 1)
      body();
    else
      withPlace(concat("call ", &call - options.calls.data() + 1, " (@",
                       call.function, ")"),
                body);
    waiting.pop_front();
  }
  if (options.profile)
    printProfile(program.view);
  writeFiles(files);
}

int main(int argc, char **argv) {
  return runTool("partita-run", [&] {
    std::optional<RunOptions> options = RunOptions::parse({argv, argv + argc});
    if (options && options->compile.listsDevices)
      printMachine(options->compile.target);
    else if (options)
      run(*options);
  });
}
