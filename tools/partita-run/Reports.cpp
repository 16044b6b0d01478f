//===- Reports.cpp - Times and describes calls ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita-run/Reports.h"

#include <algorithm>
#include <chrono>
#include <set>

namespace partita::tools {

Benchmark::Benchmark(PartitaSession *session,
                     const PartitaExecutable *executable)
    : session(session) {
  const PartitaSignature &signature =
      *partitaExecutableGetSignature(executable);
  std::set<std::string_view> written;
  for (const PartitaTensorInfo &part :
       std::span(signature.weights, signature.weightCount))
    if (part.mutated)
      written.insert(part.name);
  for (int32_t index = 0;
       const auto *global = partitaSessionGetGlobal(session, index); ++index) {
    if (!written.contains(global->name))
      continue;
    globals.emplace_back(
        global->name,
        Tensor::allocate(global->dtype,
                         {global->shape, global->shape + global->rank}));
    PartitaTensor view = getView(globals.back().second);
    check(partitaSessionReadGlobal(session, global->name, &view));
  }
}

void Benchmark::run(const Arguments &arguments, size_t calls) const {
  using Clock = std::chrono::steady_clock;
  constexpr size_t minCalls = 5;
  Clock::time_point deadline = Clock::now() + std::chrono::seconds(1);
  std::vector<double> times;
  while (calls ? times.size() < calls
               : times.size() < minCalls || Clock::now() < deadline) {
    for (const auto &[name, value] : globals) {
      PartitaTensor view = getView(value);
      check(partitaSessionWriteGlobal(session, name, &view));
    }
    Clock::time_point start = Clock::now();
    arguments.run();
    times.push_back(
        std::chrono::duration<double, std::milli>(Clock::now() - start)
            .count());
  }
  std::sort(times.begin(), times.end());
  auto printTime = [](double time) {
    return printFixed(time, time < 1 ? 4 : 2) + " ms";
  };
  print(concat(times.size(), " calls: median ",
               printTime(times[times.size() / 2]), ", fastest ",
               printTime(times.front()), ", slowest ", printTime(times.back()),
               "\n"));
}

static void printDevices(
    int32_t count,
    const std::function<int64_t(int32_t, PartitaStatistic)> &getStatistic) {
  std::vector<std::vector<std::string>> rows = {
      {"device", "kernels", "weights", "arena", "peak", "transfers in",
       "transferred", "offloaded", "collectives", "streamed"}};
  for (int32_t device = 0; device < count; ++device) {
    auto get = [&](PartitaStatistic statistic) {
      return getStatistic(device, statistic);
    };
    rows.push_back({concat(device), concat(get(PartitaStatisticKernels)),
                    printBytes(get(PartitaStatisticWeightBytes)),
                    printBytes(get(PartitaStatisticArenaBytes)),
                    printBytes(get(PartitaStatisticPeakBytes)),
                    concat(get(PartitaStatisticTransfers)),
                    printBytes(get(PartitaStatisticTransferBytes)),
                    printBytes(get(PartitaStatisticOffloadBytes)),
                    concat(get(PartitaStatisticCollectives)),
                    printBytes(get(PartitaStatisticStreamedBytes))});
  }
  printTable(rows);
}

static void printFallbacks(const PartitaExecutable *executable) {
  Bytes fallbacks = getText(executable, partitaExecutableWriteFallbacks);
  for (std::string_view line : split(fallbacks.view, "\n"))
    print(concat("fallback: ", line, "\n"));
}

void printReport(const PartitaExecutable *executable) {
  printDevices(partitaExecutableGetSignature(executable)->deviceCount,
               std::bind_front(partitaExecutableGetStatistic, executable));
  printFallbacks(executable);
}

void printReport(PartitaEngine *engine) {
  printDevices(partitaEngineGetInfo(engine)->deviceCount,
               std::bind_front(partitaEngineGetStatistic, engine));
  PartitaEngineMetrics metrics;
  check(partitaEngineGetMetrics(engine, &metrics));
  print(concat("steps: ", metrics.steps, ", generated: ",
               metrics.generatedTokens, ", reused: ", metrics.reusedTokens,
               ", right guesses: ", metrics.acceptedTokens, " of ",
               metrics.draftedTokens, "\n"));
  for (int32_t index = 0;
       const auto *executable = partitaEngineGetExecutable(engine, index);
       ++index)
    printFallbacks(executable);
}

Bytes getText(const PartitaExecutable *executable,
              decltype(partitaExecutableWriteTrace) *write) {
  std::string text;
  auto append = [](const char *piece, size_t size, void *text) {
    static_cast<std::string *>(text)->append(piece, size);
  };
  check(write(executable, append, &text));
  return Bytes::own(std::move(text));
}

} // namespace partita::tools
