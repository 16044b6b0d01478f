//===- ParametersTest.cpp - What executables share ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include <optional>
#include <thread>
#include <utility>

namespace partita::test {
namespace {

class ParametersTest : public RuntimeTest,
                       public testing::WithParamInterface<std::string> {};

INSTANTIATE_TEST_SUITE_P(Targets, ParametersTest,
                         testing::Values("host", "sim"),
                         [](const auto &info) { return info.param; });

/// Returns x + 2a + 2b + c, with the doubles packed under keys if `hasKeys`.
ProgramBuilder buildPacked(const std::string &target, bool hasKeys = true) {
  ProgramBuilder b(target, 1);
  std::vector<uint32_t> terms;
  for (std::string name : {"a", "b"}) {
    uint32_t weight = b.weight(name, 0);
    terms.push_back(b.persistent(0, hasKeys ? "twice " + name : ""));
    b.launch({0}, "add", {weight, weight, terms.back()});
  }
  b.finishPrepare();
  uint32_t first = b.temporary(0), second = b.temporary(0);
  b.launch({0}, "add", {b.input(0), terms[0], first});
  b.launch({0}, "add", {first, terms[1], second});
  b.launch({0}, "add", {second, b.weight("c", 0), b.output(0)});
  return b;
}

/// Calls buildPacked's program with weights in host memory.
struct Packed {
  std::string run(const Loaded &loaded) {
    y.assign(4, 0);
    return loaded.run({{x}, {y}, {a, b, c}, PartitaMemoryHost});
  }
  float get(const Loaded &loaded) {
    EXPECT_EQ(run(loaded), "");
    return y[3];
  }

  Vector x = Vector(4, 1), a = Vector(4, 10), b = Vector(4, 100),
         c = Vector(4, 1000), y;
};

/// Returns 3x, by way of `count` vectors of the arena.
ProgramBuilder buildTriple(const std::string &target, int64_t count = 1) {
  ProgramBuilder b(target, 1);
  uint32_t x = b.input(0), twice = b.temporary(0, count);
  b.launch({0}, "add", {x, x, twice});
  b.launch({0}, "add", {twice, x, b.output(0)});
  return b;
}

TEST_P(ParametersTest, EachFormIsMadeOnceAndLastsAsLongAsItsUsers) {
  Owners owners(GetParam());
  Packed call;
  std::optional<Loaded> first, second;
  first.emplace(buildPacked(GetParam()), owners.getOptions());
  second.emplace(buildPacked(GetParam()), owners.getOptions());
  EXPECT_EQ(call.get(*first), 1221);
  EXPECT_EQ(first->get(0, PartitaStatisticStreamedBytes),
            GetParam() == "sim" ? 48 : 0);
  int allocations = owners.allocations;
  // Only packing again would see this.
  call.a.assign(4, 20);
  for (const Loaded *loaded : {&*second, &*first}) {
    EXPECT_EQ(call.get(*loaded), 1221);
    EXPECT_EQ(loaded->get(0, PartitaStatisticStreamedBytes), 0);
    EXPECT_EQ(loaded->getFallbacks(), "");
  }
  EXPECT_EQ(owners.allocations, allocations);
  EXPECT_EQ(owners.getBytes(0), 48);

  Loaded unkeyed(buildPacked(GetParam(), /*hasKeys=*/false),
                 owners.getOptions());
  EXPECT_EQ(call.get(unkeyed), 1241);
  EXPECT_EQ(owners.getBytes(0), 80);
  first.reset();
  EXPECT_EQ(call.get(*second), 1221);
  int64_t lent = owners.getLent(0);
  second.reset();
  EXPECT_EQ(owners.getBytes(0), 48);
  EXPECT_EQ(owners.getLent(0), lent - 32);
}

TEST_P(ParametersTest, AChangeRemakesOnlyItsOwnFormsForEveryExecutable) {
  Owners owners(GetParam());
  Packed call;
  Loaded first(buildPacked(GetParam()), owners.getOptions()),
      second(buildPacked(GetParam()), owners.getOptions());
  EXPECT_EQ(call.get(first) + call.get(second), 2 * 1221);
  int64_t lent = owners.getLent(0);
  call.a.assign(4, 20);
  call.b.assign(4, 200);
  partitaParametersInvalidate(owners.parameters, "a");
  EXPECT_EQ(owners.getLent(0), lent - 16);
  EXPECT_EQ(call.get(second), 1241);
  EXPECT_EQ(call.get(first), 1241);
  partitaParametersInvalidate(owners.parameters, nullptr);
  EXPECT_EQ(call.get(first), 1441);

  // A new address frees the old form, although another executable had it too.
  EXPECT_EQ(call.get(second), 1441);
  call.b = Vector(4, 300);
  EXPECT_EQ(call.get(first), 1641);
  EXPECT_EQ(owners.getLent(0), lent);
  EXPECT_EQ(call.get(second), 1641);
}

TEST_P(ParametersTest, AWeightMayMoveToTheHostAndBack) {
  Loaded loaded(buildTwoStages(GetParam()));
  Vector x = {1}, a = {2}, y(1);
  for (PartitaMemory memory :
       {PartitaMemoryDevice, PartitaMemoryHost, PartitaMemoryDevice}) {
    ++a[0];
    ASSERT_EQ(loaded.run({{x}, {y}, {a, a}, memory}), "");
    EXPECT_EQ(y[0], 1 + 2 * a[0]);
  }
}

TEST_P(ParametersTest, TheLimitCountsEveryExecutableAndShrinksTheArena) {
  Owners owners(GetParam(), nullptr, {200});
  Loaded wide(buildTriple(GetParam(), 10), owners.getOptions()),
      narrow(buildTriple(GetParam()), owners.getOptions());
  Vector x(4, 1), y(4);
  for (const Loaded *loaded : {&wide, &narrow, &wide})
    ASSERT_EQ(loaded->run({{x}, {y}}), "");
  EXPECT_EQ(owners.allocations, 1);
  EXPECT_EQ(owners.getLent(0), 160);
  {
    Loaded packed(buildPacked(GetParam()), owners.getOptions());
    ASSERT_EQ(packed.run({{x}, {y}, {x, x, x}}), "");
    EXPECT_EQ(owners.getLent(0), 32 + 32);
    // A GPU also holds the originals of the two packed weights.
    int held = 48 + (std::string(GetParam()) == "host" ? 0 : 32);
    EXPECT_TRUE(contains(wide.run({{x}, {y}}),
                         "needs " + std::to_string(held + 192) +
                             " bytes for this call (" + std::to_string(held) +
                             " of them for weights)"));
    ASSERT_EQ(narrow.run({{x}, {y}}), "");
    EXPECT_EQ(narrow.get(0, PartitaStatisticPeakBytes), held + 16 + 32);

    // The weights of a refused call count for nothing.
    Vector large(16);
    Loaded refused(buildPacked(GetParam(), /*hasKeys=*/false),
                   owners.getOptions());
    EXPECT_TRUE(contains(refused.run({{large}, {large}, {large, large, large}}),
                         "over its limit"));
    EXPECT_EQ(owners.getBytes(0), held);
  }
  EXPECT_EQ(wide.run({{x}, {y}}), "");
}

TEST_P(ParametersTest, SurvivesTheFailureOfEachAllocation) {
  int failures = 0;
  for (int failing = 1; failures == failing - 1; ++failing) {
    SCOPED_TRACE(failing);
    Owners owners(GetParam());
    Packed call;
    Loaded other(buildPacked(GetParam()), owners.getOptions()),
        loaded(buildPacked(GetParam(), /*hasKeys=*/false), owners.getOptions());
    owners.failAt = failing;
    for (const Loaded *turn : {&other, &loaded}) {
      int64_t held = owners.getBytes(0);
      std::string error = call.run(*turn);
      if (error.empty())
        continue;
      ++failures;
      EXPECT_TRUE(contains(error, "device 0 has no room for"));
      EXPECT_EQ(call.y, Vector(4, 0));
      EXPECT_EQ(owners.getBytes(0), held);
      EXPECT_LE(owners.getLent(0), held);
    }
    EXPECT_EQ(call.get(other), 1221);
    EXPECT_EQ(call.get(loaded), 1221);
  }
  EXPECT_GE(failures, 5);
}

TEST_P(ParametersTest, AnAllocatorMayDestroyAnExecutable) {
  Owners owners(GetParam());
  Packed call;
  std::optional<Loaded> garbage;
  garbage.emplace(buildPacked(GetParam()), owners.getOptions());
  EXPECT_EQ(call.get(*garbage), 1221);
  owners.onAllocate = [&] {
    garbage.reset();
    partitaParametersInvalidate(owners.parameters, "other");
  };
  Loaded loaded(buildPacked(GetParam(), /*hasKeys=*/false),
                owners.getOptions());
  EXPECT_EQ(call.get(loaded), 1221);
  EXPECT_EQ(owners.getBytes(0), 48);
  // The executable keeps its parameters and devices alive.
  partitaParametersDestroy(std::exchange(owners.parameters, nullptr));
  EXPECT_EQ(call.get(loaded), 1221);
}

TEST_P(ParametersTest, ThreadsShareFormsAndGetArenasOfTheirOwn) {
  Owners owners(GetParam());
  Packed weights;
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread)
    threads.emplace_back([&, thread] {
      Loaded loaded(buildPacked(GetParam()), owners.getOptions());
      Vector x(4, thread), y(4);
      for (int call = 0; call < 30; ++call) {
        if (call % 7 == thread)
          partitaParametersInvalidate(owners.parameters, "b");
        EXPECT_EQ(loaded.run({{x},
                              {y},
                              {weights.a, weights.b, weights.c},
                              PartitaMemoryHost}),
                  "");
        EXPECT_EQ(y, Vector(4, 1220 + thread));
      }
    });
}

TEST_P(ParametersTest, RefusesOptionsThatItWouldIgnore) {
  Owners owners(GetParam());
  int64_t limit = 1;
  EXPECT_TRUE(contains(
      Loaded(buildTriple(GetParam()), {.memoryLimits = &limit,
                                       .memoryLimitCount = 1,
                                       .parameters = owners.parameters})
          .error,
      "to partitaDevicesCreate instead"));
  EXPECT_TRUE(contains(Loaded(buildTriple(GetParam() == "sim" ? "host" : "sim"),
                              owners.getOptions())
                           .error,
                       "cannot run on"));
}

class DevicesTest : public RuntimeTest {};

/// The simulator faults if two calls, or a call and the allocator, race.
TEST_F(DevicesTest, CallsOnUnrelatedStreamsTakeTurnsWithTheArena) {
  Client client(1), stranger(1);
  Owners owners("sim", &client);
  Loaded first(buildTriple("sim"), owners.getOptions()),
      second(buildTriple("sim", 2), owners.getOptions());
  struct Turn {
    Client &client;
    const Loaded &loaded;
    std::span<float> x = client.upload(0, Vector(8, 1)),
                     y = client.upload(0, Vector(8));
  };
  std::array turns = {Turn{client, first}, Turn{stranger, second},
                      Turn{stranger, first}};
  for (size_t size : {4, 4, 4, 8, 8, 8}) {
    for (Turn &turn : turns) {
      Call call({turn.x.first(size)}, {turn.y.first(size)});
      call.call.streams = turn.client.streams.data();
      ASSERT_EQ(turn.loaded.run(call), "");
    }
  }
  for (Turn &turn : turns)
    EXPECT_EQ(turn.client.download(0, turn.y), Vector(8, 3));
  EXPECT_EQ(owners.getLent(0), 64);
}

TEST_F(DevicesTest, UploadsAndPackingFollowTheAllocatorsLastUser) {
  Client client(1);
  Owners owners("sim", &client);
  Loaded loaded(buildPacked("sim"), owners.getOptions());
  Packed call;
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_EQ(call.get(loaded), 1221);
    partitaParametersInvalidate(owners.parameters, nullptr);
  }
}

/// Each step in the GPU's size lets the call get one allocation further.
TEST_F(DevicesTest, SurvivesTheDriverRunningOutAtAnyAllocation) {
  constexpr size_t size = 1024;
  int failures = 0;
  for (int kibibytes = 4; failures == kibibytes / 4 - 1; kibibytes += 4) {
    configure({{"MEMORY", runtime::concat(kibibytes, "KiB")}});
    Loaded loaded(buildPacked("sim"));
    Vector x(size, 1), y(size);
    std::string error = loaded.run({{x}, {y}, {x, x, x}, PartitaMemoryHost});
    failures += !error.empty();
    EXPECT_TRUE(error.empty() || contains(error, "GPU 0 has no room for"));
    EXPECT_EQ(y, Vector(size, error.empty() ? 6 : 0));
    EXPECT_EQ(Packed().get(loaded), 1221);
  }
  EXPECT_GE(failures, 7);
}

TEST_F(DevicesTest, OpensOnlyTheGpusInUse) {
  configure({{"DEVICES", "4"}});
  ProgramBuilder b("sim", 4);
  uint32_t x = b.input(3), twice = b.temporary(3);
  b.launch({3}, "add", {x, x, twice});
  b.launch({3}, "add", {twice, x, b.output(3)});
  std::array<int32_t, 4> binding = {-1, 99, 0, 2};
  Loaded loaded(b, {.devices = binding.data(), .deviceCount = 4});
  const PartitaSignature &signature =
      *partitaExecutableGetSignature(loaded.executable);
  ASSERT_EQ(signature.usedDeviceCount, 1);
  EXPECT_EQ(signature.usedDevices[0], 3);

  Vector input = {1}, y(1);
  Call call({input}, {y});
  std::array<void *, 4> streams = {&b, &b, &b, nullptr};
  call.call.streams = streams.data();
  for (int repeat = 0; repeat < 3; ++repeat)
    ASSERT_EQ(loaded.run(call), "");
  EXPECT_EQ(y[0], 3);
  for (int gpu = 0; gpu < 4; ++gpu) {
    unsigned flags = 0;
    int isActive = 0;
    callDriver("cuDevicePrimaryCtxGetState", gpu, &flags, &isActive);
    EXPECT_EQ(isActive, gpu == 2);
  }
}

} // namespace
} // namespace partita::test
