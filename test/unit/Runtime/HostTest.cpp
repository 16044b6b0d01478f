//===- HostTest.cpp - The host driver and its thread pool -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include <atomic>
#include <filesystem>
#include <fstream>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

// Sanitizers replace the allocator, and forbid threads in a forked child.
#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED
#endif
#endif

#ifndef SANITIZED
static std::atomic<int64_t> allocationCount = 0;

void *operator new(size_t size) {
  ++allocationCount;
  return std::malloc(size);
}
void operator delete(void *data) noexcept { std::free(data); }
void operator delete(void *data, size_t) noexcept { std::free(data); }
#endif

namespace partita::test {
namespace {

class HostTest : public RuntimeTest {};

/// Launches `meet` on each lane; it fails unless `count` tasks run at once.
ProgramBuilder buildMeeting(const std::vector<ProgramBuilder::Lane> &lanes,
                            int64_t count) {
  ProgramBuilder b("host", 2);
  uint32_t counter = b.input(0, /*mutated=*/true),
           status = b.status(0, "they never met");
  for (ProgramBuilder::Lane lane : lanes)
    b.launch(lane, "meet", {counter, status}, {b.constant(count)});
  return b;
}

TEST_F(HostTest, DevicesAndStreamsOverlap) {
  Vector counter(1);
  EXPECT_EQ(Loaded(buildMeeting({{0}, {1}, {1, 1}}, 3)).run({{counter}, {}}),
            "");
  counter = {0};
  EXPECT_EQ(Loaded(buildMeeting({{0}, {1}}, 2), {.threadsPerDevice = 1})
                .run({{counter}, {}}),
            "");
}

TEST_F(HostTest, ALoneDeviceUsesEveryThread) {
  Vector counter(4);
  EXPECT_EQ(Loaded(buildMeeting({{1}}, 4)).run({{counter}, {}}), "");
}

TEST_F(HostTest, ADeviceKeepsToItsThreadLimit) {
  ProgramBuilder b("host", 1);
  uint32_t counter = b.input(0, /*mutated=*/true),
           status = b.status(0, "it had company");
  for (uint32_t step = 0; step < 9; ++step)
    b.launch({0, step % 3}, "beAlone", {counter, status});
  Vector zeros(16);
  EXPECT_EQ(Loaded(b, {.threadsPerDevice = 1}).run({{zeros}, {}}), "");
}

TEST_F(HostTest, CancellingSkipsTheRestOfOneCall) {
  ProgramBuilder b = buildMeeting({{0}}, 2);
  uint32_t x = b.input(1);
  b.order({0}, {1});
  b.launch({1}, "add", {x, x, b.output(1)});
  Loaded loaded(b);
  Vector counter(1), one = {1}, y(1);
  std::jthread canceller([&] {
    auto *count = reinterpret_cast<int32_t *>(counter.data());
    while (__atomic_load_n(count, __ATOMIC_SEQ_CST) == 0)
      std::this_thread::yield();
    partitaExecutableCancel(loaded.executable);
    __atomic_add_fetch(count, 1, __ATOMIC_SEQ_CST);
  });
  EXPECT_EQ(loaded.run({{counter, one}, {y}}), "the call was cancelled");
  EXPECT_EQ(y[0], 0);
  EXPECT_EQ(loaded.run({{counter, one}, {y}}), "");
  EXPECT_EQ(y[0], 2);
}

TEST_F(HostTest, ACallThatHasWrittenStateIgnoresCancelling) {
  ProgramBuilder b = buildMeeting({{0}}, 2);
  uint32_t x = b.input(1, /*mutated=*/true);
  b.order({0}, {1});
  b.launch({1}, "add", {x, x, x});
  b.function.steps.front()->writes_state = true;
  b.function.steps.back()->writes_state = true;
  Loaded loaded(b);
  Vector counter(1), state = {1};
  std::jthread canceller([&] {
    auto *count = reinterpret_cast<int32_t *>(counter.data());
    while (__atomic_load_n(count, __ATOMIC_SEQ_CST) == 0)
      std::this_thread::yield();
    partitaExecutableCancel(loaded.executable);
    __atomic_add_fetch(count, 1, __ATOMIC_SEQ_CST);
  });
  EXPECT_EQ(loaded.run({{counter, state}, {}}), "");
  EXPECT_EQ(state[0], 2);
}

#ifndef SANITIZED
TEST_F(HostTest, SteadyCallsAllocateNothing) {
  Loaded loaded(buildTwoStages("host"));
  Vector x = count(64), y(64);
  std::span<float> shortX = std::span(x).first(9);
  Call large({x}, {y}, {x, x}),
      small({shortX}, {std::span(y).first(9)}, {shortX, shortX});
  ASSERT_EQ(loaded.run(large), "");
  int64_t before = allocationCount;
  for (int call = 0; call < 10000; ++call)
    ASSERT_EQ(partitaExecutableRun(loaded.executable,
                                   &(call % 3 ? large : small).call),
              nullptr);
  EXPECT_EQ(allocationCount, before);
}

TEST_F(HostTest, AForkedChildGetsThreadsOfItsOwn) {
  Loaded loaded(buildMeeting({{0}, {1}}, 2));
  Vector counter(1), childCounter(1);
  ASSERT_EQ(loaded.run({{counter}, {}}), "");
  pid_t child = fork();
  if (child == 0)
    _exit(loaded.run({{childCounter}, {}}).empty() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}
#endif

size_t countKernelMappings() {
  std::ifstream maps("/proc/self/maps");
  size_t count = 0;
  for (std::string line; std::getline(maps, line);)
    count += line.find("partita-kernels") != std::string::npos;
  return count;
}

TEST_F(HostTest, EachLoadIsDistinctAndLeavesNothing) {
  auto countFiles = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"),
                         {});
  };
  ProgramBuilder b = buildTwoStages("host");
  auto files = countFiles();
  {
    Loaded first(b);
    size_t mappings = countKernelMappings();
    for (int load = 0; load < 200; ++load) {
      Loaded another(b);
      ASSERT_EQ(countKernelMappings(), 2 * mappings);
      ASSERT_EQ(runTwoStages(another, 10), "");
    }
    EXPECT_EQ(countFiles(), files);
  }
  EXPECT_EQ(countKernelMappings(), 0U);
}

#if defined(__x86_64__)
TEST_F(HostTest, NamesTheFeaturesThatTheCpuLacks) {
  ProgramBuilder b = buildTwoStages("host");
  // No CPU has had both of the last two.
  b.program.cpu_features = {"sse2", "xop", "avx512f"};
  EXPECT_TRUE(contains(Loaded(b).error,
                       "compiled for the CPU 'generic', but this one lacks "));
  b.program.cpu_features = {"sse2", "sse4.2"};
  EXPECT_EQ(Loaded(b).error, "");
}
#endif

TEST_F(HostTest, RefusesABinaryThatItCannotUse) {
  ProgramBuilder b = buildTwoStages("host");
  b.function.kernels[1]->variants[0]->symbol = "absent";
  EXPECT_EQ(Loaded(b).error,
            "invalid program: its binary lacks the kernel 'absent'");
  b.program.binaries[0]->object.assign(4096, 0);
  EXPECT_TRUE(contains(Loaded(b).error,
                       "cannot load the program's kernels on this machine"));
}

} // namespace
} // namespace partita::test
