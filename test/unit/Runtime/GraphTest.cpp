//===- GraphTest.cpp - Tests of replaying calls as CUDA graphs ------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

namespace partita::test {
namespace {

class GraphTest : public RuntimeTest {};

/// Adds a weight to `value` twice.
uint32_t addTwice(ProgramBuilder &b, uint32_t device, uint32_t value,
                  uint32_t weight, uint32_t result) {
  uint32_t between = b.temporary(device);
  b.launch({device}, "add", {value, weight, between});
  b.launch({device}, "add", {between, weight, result});
  return result;
}

/// Returns x + 2a + 2b, with a stage of two kernels on each device.
ProgramBuilder buildPipeline() {
  ProgramBuilder b("sim", 2);
  uint32_t first = addTwice(b, 0, b.input(0), b.weight("a", 0), b.temporary(0));
  uint32_t arrived = b.temporary(1);
  b.order({0}, {0, 1});
  b.copy({0, 1}, first, arrived);
  b.order({0, 1}, {1});
  uint32_t second = addTwice(b, 1, arrived, b.weight("b", 1), b.temporary(1));
  b.order({1}, {0, 1});
  b.copy({0, 1}, second, b.output(0));
  return b;
}

/// Calls buildPipeline's program on a client's memory and streams.
struct Pipeline {
  static constexpr size_t maxSize = 40;

  /// Returns the driver calls that the call made.
  CallCounts run(size_t size, bool moves = false) {
    if (moves) {
      x = client.upload(0, count(maxSize, ++first));
      y = client.upload(0, Vector(maxSize));
    }
    Call call({x.first(size)}, {y.first(size)}, {a.first(size), b.first(size)});
    call.call.streams = client.streams.data();
    takeCalls();
    EXPECT_EQ(loaded.run(call), "");
    CallCounts calls = takeCalls();
    EXPECT_EQ(client.download(0, y.first(size)), count(size, first + offset));
    return calls;
  }

  Client client{2};
  Loaded loaded{buildPipeline()};
  float first = 0, offset = 220;
  std::span<float> x = client.upload(0, count(maxSize)),
                   y = client.upload(0, Vector(maxSize)),
                   a = client.upload(0, Vector(maxSize, 10)),
                   b = client.upload(1, Vector(maxSize, 100));
};

CallCounts withoutContextCalls(CallCounts calls) {
  for (const char *name :
       {"cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuCtxSetCurrent"})
    calls.erase(name);
  return calls;
}

TEST_F(GraphTest, ASteadyCallOnTwoGpusIsOneLaunchAndNeitherAllocatesNorWaits) {
  Pipeline pipeline;
  CallCounts first = pipeline.run(10);
  EXPECT_EQ(first["cuLaunchKernel"], 4U);
  EXPECT_EQ(first["cuGraphCreate"], 0U);
  EXPECT_EQ(pipeline.run(10)["cuGraphInstantiateWithFlags"], 1U);

  CallCounts steady = {{"cuEventRecord", 3},
                       {"cuStreamWaitEvent", 4},
                       {"cuStreamIsCapturing", 2},
                       {"cuGraphLaunch", 1}};
  EXPECT_EQ(withoutContextCalls(pipeline.run(10)), steady);
  steady["cuGraphExecKernelNodeSetParams_v2"] = 1;
  steady["cuGraphExecMemcpyNodeSetParams"] = 1;
  steady["cuPointerGetAttributes"] = 2;
  EXPECT_EQ(withoutContextCalls(pipeline.run(10, /*moves=*/true)), steady);
}

/// The simulator faults if a download is not ordered after the graph.
TEST_F(GraphTest, FollowsTheCallerFromStreamToStream) {
  Pipeline pipeline;
  pipeline.run(10);
  pipeline.run(10);
  std::vector<void *> own = pipeline.client.streams;
  // PyTorch's current stream is usually the default one.
  for (const std::vector<void *> &streams : {std::vector<void *>(2), own}) {
    pipeline.client.streams = streams;
    EXPECT_EQ(pipeline.run(10, /*moves=*/true)["cuGraphLaunch"], 1U);
  }
}

TEST_F(GraphTest, OtherWeightsGetOtherGraphs) {
  Pipeline pipeline;
  for (float value : {100, 200}) {
    pipeline.b = pipeline.client.upload(1, Vector(10, value));
    pipeline.offset = 20 + 2 * value;
    EXPECT_EQ(pipeline.run(10)["cuGraphLaunch"], 0U);
    EXPECT_EQ(pipeline.run(10)["cuGraphLaunch"], 1U);
  }
}

TEST_F(GraphTest, ALargerArenaRetiresOldGraphs) {
  Pipeline pipeline;
  for (size_t size : {4, 4, 40})
    pipeline.run(size);
  EXPECT_EQ(pipeline.run(4)["cuGraphLaunch"], 0U);
}

TEST_F(GraphTest, KeepsABoundedNumber) {
  Pipeline pipeline;
  for (size_t size = 40; size > 20; --size) {
    pipeline.run(size);
    pipeline.run(size);
  }
  // Each is a graph and its instantiation.
  EXPECT_EQ(SIM(partitaSimLiveGraphs)(), 2U * 16);

  // A long cycle of sizes neither gets graphs nor evicts any.
  for (size_t step = 0; step < 60; ++step)
    EXPECT_EQ(pipeline.run(1 + step % 20)["cuGraphLaunch"], 0U);
  CallCounts kept = pipeline.run(21);
  EXPECT_EQ(kept["cuGraphLaunch"], 1U);
  EXPECT_EQ(kept["cuGraphCreate"], 0U);
}

TEST_F(GraphTest, EachStageIsAGraphWithoutPeerAccess) {
  for (std::string peer : {"off", "corrupt"}) {
    configure({{"PEER", peer}});
    Pipeline pipeline;
    pipeline.run(10);
    pipeline.run(10);
    CallCounts calls = pipeline.run(10, /*moves=*/true);
    EXPECT_EQ(calls["cuGraphLaunch"], 2U);
    EXPECT_EQ(calls["cuLaunchKernel"], 0U);
    EXPECT_EQ(calls["cuStreamSynchronize"] + calls["cuEventSynchronize"], 0U);
  }
}

TEST_F(GraphTest, CollectivesAreInGraphsOnlyWithoutNccl) {
  ProgramBuilder b("sim", 2);
  std::vector<uint32_t> weights, parts, sums;
  for (uint32_t rank : {0, 1}) {
    weights.push_back(b.weight(runtime::concat("w", rank), rank));
    parts.push_back(
        addTwice(b, rank, b.input(rank), weights[rank], b.temporary(rank)));
    sums.push_back(b.temporary(rank));
  }
  b.collective(format::CollectiveKind::AllReduce, parts, sums);
  for (uint32_t rank : {0, 1})
    addTwice(b, rank, sums[rank], weights[rank], b.output(rank));

  for (bool usesNccl : {true, false}) {
    std::vector<int32_t> gpus = {0, usesNccl};
    Loaded loaded(b, {.devices = gpus.data(), .deviceCount = 2});
    Vector x = {1, 2}, w = {10, 10}, y0(2), y1(2);
    ASSERT_EQ(loaded.run({{x, x}, {y0, y1}, {w, w}}), "");
    takeCalls();
    x[0] = 3;
    ASSERT_EQ(loaded.run({{x, x}, {y0, y1}, {w, w}}), "");
    CallCounts calls = takeCalls();
    EXPECT_EQ(y1, Vector({66, 64}));
    EXPECT_EQ(calls["cuGraphLaunch"], usesNccl ? 4U : 1U);
    EXPECT_EQ(calls["ncclAllReduce"], usesNccl ? 2U : 0U);
    EXPECT_EQ(calls["cuLaunchKernel"], 0U);
  }
}

TEST_F(GraphTest, OffloadedWeightsAreCopiedBetweenGraphs) {
  ProgramBuilder b("sim", 1);
  uint32_t streamed = b.temporary(0);
  b.copy({0, 1}, b.weight("w", PARTITA_OFFLOADED), streamed);
  b.order({0, 1}, {0});
  addTwice(b, 0, b.input(0), streamed, b.output(0));
  Loaded loaded(b);
  Vector x = {1}, w(1), y(1);
  for (float value : {10, 20, 30}) {
    w[0] = value;
    takeCalls();
    ASSERT_EQ(loaded.run({{x}, {y}, {w}}), "");
    EXPECT_EQ(y[0], 1 + 2 * value);
  }
  EXPECT_EQ(takeCalls()["cuGraphLaunch"], 1U);
}

TEST_F(GraphTest, ACallWaitsOnlyForItsChecks) {
  ProgramBuilder b("sim", 1);
  uint32_t x = b.input(0);
  b.launch({0}, "rejectNegative", {x, b.status(0, "negative")});
  addTwice(b, 0, x, x, b.output(0));
  for (const char *setting : {"off", "strict"}) {
    setenv("PARTITA_CUDA_GRAPHS", setting, /*replace=*/1);
    configure({});
    Client client(1);
    Loaded loaded(b);
    std::span<float> good = client.upload(0, {1}), bad = client.upload(0, {-1}),
                     y = client.upload(0, {0});
    auto run = [&](std::span<float> input) {
      Call call({input}, {y});
      call.call.streams = client.streams.data();
      return loaded.run(call);
    };
    for (int repeat = 0; repeat < 2; ++repeat) {
      EXPECT_EQ(run(bad), "negative");
      takeCalls();
      EXPECT_EQ(run(good), "");
    }
    CallCounts calls = takeCalls();
    EXPECT_EQ(calls["cuEventSynchronize"], 1U);
    EXPECT_EQ(calls["cuStreamSynchronize"] + calls["cuCtxSynchronize_v2"], 0U);

    // The last kernel is still taken to be running, so an unordered read races.
    auto *read = reinterpret_cast<int (*)(void *, const void *, size_t)>(
        dlsym(runtime::openSimulator(), "cuMemcpyDtoH_v2"));
    float result = 0;
    EXPECT_NE(read(&result, y.data(), sizeof(result)), 0);
  }
}

/// Pinned memory stands for any that enabling peer access does not cover.
TEST_F(GraphTest, CopiesOfOtherKindsOfMemoryStayOutsideGraphs) {
  Pipeline pipeline;
  for (int repeat = 0; repeat < 3; ++repeat)
    pipeline.run(10);
  EXPECT_EQ(pipeline.loaded.getFallbacks(), "");
  float *pinned = nullptr;
  callDriver("cuMemHostAlloc", &pinned, 10 * sizeof(float),
             /*portable and mapped=*/3);
  Call call({pipeline.x.first(10)}, {{pinned, 10}},
            {pipeline.a.first(10), pipeline.b.first(10)});
  for (int repeat = 0; repeat < 2; ++repeat) {
    takeCalls();
    ASSERT_EQ(pipeline.loaded.run(call), "");
    CallCounts calls = takeCalls();
    EXPECT_EQ(calls["cuGraphLaunch"], 2U);
    EXPECT_EQ(calls["cuMemcpyPeerAsync"], 2U);
  }
  EXPECT_EQ(Vector(pinned, pinned + 10), count(10, 220));
  EXPECT_TRUE(contains(pipeline.loaded.getFallbacks(), "not from cuMemAlloc"));
  callDriver("cuMemFreeHost", pinned);
}

TEST_F(GraphTest, CanBeTurnedOff) {
  setenv("PARTITA_CUDA_GRAPHS", "maybe", /*replace=*/1);
  EXPECT_EQ(Loaded(buildPipeline()).error,
            "PARTITA_CUDA_GRAPHS is 'maybe', but must be on, off or strict");
  setenv("PARTITA_CUDA_GRAPHS", "off", /*replace=*/1);
  Pipeline pipeline;
  for (int repeat = 0; repeat < 3; ++repeat)
    EXPECT_EQ(pipeline.run(10)["cuLaunchKernel"], 4U);
}

/// Fails each driver call in turn, in the calls that build and update graphs.
TEST_F(GraphTest, FallsBackIfTheDriverRefusesAGraph) {
  Vector a(3, 10), b(3, 100);
  std::array<Vector, 2> x = {count(3), count(3, 1)}, y;
  auto run = [&](const Loaded &loaded, int turn) {
    y[turn].assign(3, 0);
    std::string error = loaded.run({{x[turn]}, {y[turn]}, {a, b}});
    if (error.empty())
      EXPECT_EQ(y[turn], count(3, 220 + turn));
    return error;
  };
  uint64_t first = 0, last = 0;
  {
    Loaded loaded(buildPipeline());
    ASSERT_EQ(run(loaded, 0), "");
    first = SIM(partitaSimCallCount)() + 1;
    ASSERT_EQ(run(loaded, 0) + run(loaded, 1), "");
    last = SIM(partitaSimCallCount)();
  }
  for (std::string setting : {"on", "strict"}) {
    setenv("PARTITA_CUDA_GRAPHS", setting.c_str(), /*replace=*/1);
    for (uint64_t failing = first; failing <= last && !HasFailure();
         ++failing) {
      configure({{"FAIL_AT", std::to_string(failing)}});
      {
        Loaded loaded(buildPipeline());
        std::string errors;
        for (int turn : {0, 0, 1})
          errors += run(loaded, turn);
        std::array<char, 256> text;
        SIM(partitaSimLastFault)(text.data(), text.size());
        std::string_view fault = text.data();
        if (fault.starts_with("cuGraph"))
          EXPECT_EQ(errors.empty(), setting == "on") << fault << errors;
        if (fault.starts_with("cuGraph") && setting == "on")
          EXPECT_TRUE(contains(loaded.getFallbacks(),
                               "smaller CUDA graphs or in none: cuGraph"));
        EXPECT_EQ(run(loaded, 0) + run(loaded, 1), "") << fault;
      }
      expectNothingLive();
    }
  }
}

} // namespace
} // namespace partita::test
