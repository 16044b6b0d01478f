//===- ExecutionTest.cpp - What both drivers must do ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include <cstdio>
#include <fcntl.h>
#include <random>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

namespace partita::test {
namespace {
using format::ExprKind;

class ExecutionTest : public RuntimeTest,
                      public testing::WithParamInterface<std::string> {};

INSTANTIATE_TEST_SUITE_P(Targets, ExecutionTest, testing::Values("host", "sim"),
                         [](const auto &info) { return info.param; });

TEST_P(ExecutionTest, ServesAnySizeFromAnyMemory) {
  Loaded loaded(buildTwoStages(GetParam()));
  for (PartitaMemory memory : {PartitaMemoryDevice, PartitaMemoryHost})
    for (size_t size : {5, 0, 1, 1000, 70001, 5})
      EXPECT_EQ(runTwoStages(loaded, size, memory), "") << size;
}

TEST_P(ExecutionTest, ReportsTheLastCall) {
  Loaded loaded(buildTwoStages(GetParam()));
  EXPECT_EQ(loaded.get(0, PartitaStatisticKernels), 0);
  ASSERT_EQ(runTwoStages(loaded, 8), "");
  for (int32_t device : {0, 1}) {
    EXPECT_EQ(loaded.get(device, PartitaStatisticKernels), 1);
    EXPECT_EQ(loaded.get(device, PartitaStatisticWeightBytes), 32);
    EXPECT_EQ(loaded.get(device, PartitaStatisticTransfers), 1);
    EXPECT_EQ(loaded.get(device, PartitaStatisticTransferBytes), 32);
  }
  EXPECT_EQ(loaded.get(1, PartitaStatisticArenaBytes), 64);
  EXPECT_EQ(loaded.get(0, PartitaStatisticPeakBytes), 128);
  EXPECT_EQ(loaded.get(2, PartitaStatisticKernels), 0);
  ASSERT_EQ(runTwoStages(loaded, 0), "");
  EXPECT_EQ(loaded.get(0, PartitaStatisticKernels), 0);
}

TEST_P(ExecutionTest, SeesTheCurrentWeights) {
  Loaded loaded(buildTwoStages(GetParam()));
  Vector x = {1}, a = {2}, b = {3}, other = {30}, y(1);
  ASSERT_EQ(loaded.run({{x}, {y}, {a, b}}), "");
  a[0] = 20;
  ASSERT_EQ(loaded.run({{x}, {y}, {a, other}}), "");
  EXPECT_EQ(y[0], 51);
  ASSERT_EQ(loaded.run({{x}, {y}, {x, x}}), "");
  EXPECT_EQ(y[0], 3);
}

TEST_P(ExecutionTest, PreparesOnceForEachSetOfWeights) {
  ProgramBuilder b(GetParam(), 1);
  uint32_t w = b.weight("w", 0), doubled = b.persistent(0);
  b.launch({0}, "add", {w, w, doubled});
  b.finishPrepare();
  b.launch({0}, "add", {b.input(0), doubled, b.output(0)});

  for (PartitaMemory memory : {PartitaMemoryDevice, PartitaMemoryHost}) {
    Loaded loaded(b);
    Vector x = {1}, weight = {10}, other = {1000}, y(1);
    Call call({x}, {y}, {weight}, memory);
    ASSERT_EQ(loaded.run(call), "");
    weight[0] = 100;
    ASSERT_EQ(loaded.run(call), "");
    EXPECT_EQ(y[0], 21);
    ++call.call.weightsVersion;
    ASSERT_EQ(loaded.run(call), "");
    EXPECT_EQ(y[0], 201);
    call.tensors.back().data = other.data();
    ASSERT_EQ(loaded.run(call), "");
    EXPECT_EQ(y[0], 2001);
    EXPECT_EQ(loaded.get(0, PartitaStatisticWeightBytes), 4);
  }
}

TEST_P(ExecutionTest, MutatesUnalignedTensorsInPlace) {
  ProgramBuilder b(GetParam(), 1);
  uint32_t state = b.input(0, /*mutated=*/true), sum = b.output(0);
  b.launch({0}, "add", {state, b.constantVector(0, {1, 2, 3}), sum});
  b.copy({0}, sum, state);
  Loaded loaded(b);
  for (PartitaMemory memory : {PartitaMemoryDevice, PartitaMemoryHost}) {
    Vector x = {7, 10, 10, 10}, y = {7, 0, 0, 0};
    Call call({std::span(x).subspan(1)}, {std::span(y).subspan(1)}, {}, memory);
    ASSERT_EQ(loaded.run(call), "");
    ASSERT_EQ(loaded.run(call), "");
    EXPECT_EQ(x, Vector({7, 12, 14, 16}));
    EXPECT_EQ(y, x);
  }
}

TEST_P(ExecutionTest, AStatusFailsOnlyItsOwnCall) {
  ProgramBuilder b(GetParam(), 2);
  b.launch({0}, "rejectNegative",
           {b.input(0), b.status(0, "the first is negative")});
  b.launch({1, 1}, "rejectNegative",
           {b.input(1), b.status(1, "the second is negative")});
  Loaded loaded(b);
  Vector good = {1, 2}, bad = {1, -2};
  EXPECT_EQ(loaded.run({{good, bad}, {}}), "the second is negative");
  EXPECT_EQ(loaded.run({{bad, good}, {}}), "the first is negative");
  EXPECT_EQ(loaded.run({{good, good}, {}}), "");
}

TEST_P(ExecutionTest, RunsTheFirstVariantWhoseGuardHolds) {
  ProgramBuilder b(GetParam(), 1);
  uint32_t x = b.input(0);
  b.launch({0}, "add", {x, x, b.output(0)});
  format::KernelT &kernel = *b.function.kernels[0];
  // Ahead of the usual variant, one that does nothing when n is 4 or more.
  uint32_t guard = kernel.exprs.size();
  kernel.exprs.emplace_back(ExprKind::FloorDiv, 0, 5, 0);
  kernel.exprs.emplace_back(ExprKind::Constant, 0, 0, 0);
  kernel.variants.push_back(
      std::make_unique<format::VariantT>(*kernel.variants[0]));
  kernel.variants[0]->guard = guard;
  kernel.variants[0]->grid = {guard + 1};

  Loaded loaded(b);
  Vector small(3, 1), large(4, 1), y(3), z(4);
  ASSERT_EQ(loaded.run({{small}, {y}}), "");
  ASSERT_EQ(loaded.run({{large}, {z}}), "");
  EXPECT_EQ(y, Vector(3, 2));
  EXPECT_EQ(z, Vector(4, 0));
}

TEST_P(ExecutionTest, RefusesACallOverTheMemoryLimit) {
  std::vector<int64_t> limits = {0, 96};
  Loaded loaded(buildTwoStages(GetParam()),
                {.memoryLimits = limits.data(), .memoryLimitCount = 2});
  EXPECT_TRUE(contains(
      runTwoStages(loaded, 12),
      "device 1 needs 144 bytes for this call (48 of them for weights), "
      "which is 48 over its limit of 96"));
  EXPECT_EQ(runTwoStages(loaded, 8), "");
}

/// Counts the pages of `data` that are in this process's resident set.
size_t countResidentPages(const void *data, size_t bytes) {
  size_t pageSize = sysconf(_SC_PAGESIZE);
  std::vector<uint64_t> entries(bytes / pageSize);
  int map = open("/proc/self/pagemap", O_RDONLY);
  ssize_t size = entries.size() * sizeof(uint64_t);
  EXPECT_EQ(
      pread(map, entries.data(), size,
            reinterpret_cast<uintptr_t>(data) / pageSize * sizeof(uint64_t)),
      size);
  close(map);
  return std::ranges::count_if(entries,
                               [](uint64_t entry) { return entry >> 63; });
}

TEST_P(ExecutionTest, StreamsOffloadedWeightsAndDropsTheirPages) {
  // More than a ring of pinned chunks, and not a whole number of them.
  Vector values = count(2300001), y(values.size());
  size_t bytes = values.size() * sizeof(float);
  FILE *file = std::tmpfile();
  ASSERT_EQ(write(fileno(file), values.data(), bytes),
            static_cast<ssize_t>(bytes));
  auto *mapped = static_cast<float *>(
      mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, fileno(file), 0));

  ProgramBuilder b(GetParam(), 2);
  b.copy({1, 1}, b.weight("w", PARTITA_OFFLOADED), b.output(1));
  Loaded loaded(b);
  Call call({}, {y}, {{mapped, values.size()}});
  call.tensors.back().memory = PartitaMemoryMappedFile;
  call.call.symbols = call.sizes.data();
  ASSERT_EQ(loaded.run(call), "");
  EXPECT_TRUE(y == values);
  EXPECT_EQ(countResidentPages(mapped, bytes), 0U);
  EXPECT_EQ(loaded.get(1, PartitaStatisticOffloadBytes),
            static_cast<int64_t>(bytes));
  EXPECT_EQ(loaded.get(1, PartitaStatisticStreamedBytes),
            static_cast<int64_t>(bytes));
  EXPECT_EQ(loaded.get(1, PartitaStatisticWeightBytes), 0);
  EXPECT_EQ(loaded.get(1, PartitaStatisticTransfers), 0);
  munmap(mapped, bytes);
  std::fclose(file);
}

/// The system maps the neighbours of each page that is read, if it may.
TEST_P(ExecutionTest, LeavesNoPageOfAWritablePrivateMappingResident) {
  constexpr size_t size = 5000, weightCount = 20;
  Vector values = count(size * (2 * weightCount + 1)), y(size);
  size_t bytes = values.size() * sizeof(float);
  FILE *file = std::tmpfile();
  ASSERT_EQ(write(fileno(file), values.data(), bytes),
            static_cast<ssize_t>(bytes));
  auto *mapped = static_cast<float *>(mmap(
      nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, fileno(file), 0));

  ProgramBuilder b(GetParam(), 1);
  uint32_t output = b.output(0);
  Call::Vectors weights;
  for (size_t weight = 0; weight < weightCount; ++weight) {
    b.copy({0}, b.weight(std::to_string(weight), PARTITA_OFFLOADED), output);
    weights.emplace_back(mapped + (2 * weight + 1) * size, size);
  }
  Call call({}, {y}, weights, PartitaMemoryMappedFile);
  call.tensors.front().memory = PartitaMemoryDevice;
  call.call.symbols = call.sizes.data();
  ASSERT_EQ(Loaded(b).run(call), "");
  EXPECT_TRUE(y == count(size, (2 * weightCount - 1) * size));
  EXPECT_EQ(countResidentPages(mapped, bytes), 0U);
  munmap(mapped, bytes);
  std::fclose(file);
}

TEST_P(ExecutionTest, ServesEightThreadsAtOnce) {
  Loaded loaded(buildTwoStages(GetParam()));
  std::vector<std::jthread> threads;
  for (size_t thread = 0; thread < 8; ++thread)
    threads.emplace_back([&, thread] {
      for (size_t call = 0; call < 25; ++call)
        EXPECT_EQ(
            runTwoStages(loaded, 100 * thread + call,
                         call % 2 ? PartitaMemoryHost : PartitaMemoryDevice),
            "");
    });
}

/// Adds and moves values at random over four devices of two streams each.
TEST_P(ExecutionTest, KeepsTheOrderOfRandomSchedules) {
  configure({{"DEVICES", "4"}});
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    auto pick = [&](size_t count) {
      return static_cast<uint32_t>(random() % count);
    };
    struct Value {
      uint32_t buffer;
      ProgramBuilder::Lane lane;
      float multiple;
    };
    ProgramBuilder b(GetParam(), 4);
    std::vector<Value> values = {{b.input(0), {0}, 1}};
    auto fetch = [&](Value value, ProgramBuilder::Lane lane) {
      b.order(value.lane, lane);
      uint32_t local = b.temporary(lane.device);
      b.copy(lane, value.buffer, local);
      return local;
    };
    for (int step = 0; step < 20; ++step) {
      ProgramBuilder::Lane lane = {pick(4), pick(2)};
      Value lhs = values[pick(values.size())], rhs = values.back();
      values.push_back(
          {b.temporary(lane.device), lane, lhs.multiple + rhs.multiple});
      b.launch(lane, "add",
               {fetch(lhs, lane), fetch(rhs, lane), values.back().buffer});
    }
    b.copy(values.back().lane, values.back().buffer, b.output(0));

    Loaded loaded(b, {.threadsPerDevice = static_cast<int32_t>(seed % 3)});
    for (float scale : {1, 2}) {
      Vector x(1 + pick(300), scale), y(x.size());
      ASSERT_EQ(loaded.run({{x}, {y}}), "") << seed;
      EXPECT_EQ(y, Vector(x.size(), scale * values.back().multiple)) << seed;
    }
  }
}

TEST_P(ExecutionTest, TracesStepsWithTheirLabelsAsText) {
  ProgramBuilder b = buildTwoStages(GetParam());
  b.function.steps[0]->label = R"(layer "0"\)";
  Loaded loaded(b, {.trace = 1});
  ASSERT_EQ(runTwoStages(loaded, 1000), "");
  std::string trace = loaded.getText(partitaExecutableWriteTrace);
  EXPECT_TRUE(contains(trace, R"("name":"layer \"0\"\\")"));
  EXPECT_TRUE(contains(trace, R"("name":"transfer 1 to 0")"));
  EXPECT_EQ(static_cast<bool>(contains(trace, "order only")),
            GetParam() == "sim");
}

TEST_P(ExecutionTest, DrawsStagesWithTheirLabelsAsText) {
  ProgramBuilder b = buildTwoStages(GetParam());
  b.function.steps[0]->label = "<b>&";
  Loaded loaded(b);
  ASSERT_EQ(runTwoStages(loaded, 8), "");
  std::string drawing = loaded.getText(partitaExecutableWriteDrawing);
  EXPECT_TRUE(contains(drawing, ">&#60;b&#62;&#38;</text>"));
  EXPECT_TRUE(contains(drawing, ">peak 128 B, weights 32 B</text>"));
  EXPECT_TRUE(contains(drawing, R"(<path class="transfer")"));
}

} // namespace
} // namespace partita::test
