//===- BlasLtTest.cpp - Tests when cuBLASLt stands in ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include <thread>

namespace partita::test {
namespace {
class BlasLtTest : public RuntimeTest {};

format::LibraryCallT &getCall(ProgramBuilder &b) {
  return *b.function.steps.back()->action.AsLibraryCall();
}

void setArgument(ProgramBuilder &b, const std::string &name,
                 std::vector<uint32_t> integers = {}) {
  auto &arguments = getCall(b).arguments;
  std::erase_if(arguments, [&](auto &known) { return known->name == name; });
  arguments.push_back(std::make_unique<format::ArgumentT>(
      format::ArgumentT{.name = name, .integers = std::move(integers)}));
}

/// Lets the library stand in for the last launch, from 4 elements up, with a
/// batch of 1x1 products. That kernel adds, so results show which of them ran.
void callLibrary(ProgramBuilder &b) {
  constexpr int64_t workspace = 4 << 20;
  format::StepT &step = *b.function.steps.back();
  format::LibraryCallT call;
  call.routine = "cublaslt.matmul";
  call.guard = b.combine(format::ExprKind::FloorDiv, b.n, b.constant(4));
  call.fallback = std::make_unique<format::LaunchT>(*step.action.AsLaunch());
  call.buffers = call.fallback->buffers;
  call.buffers.push_back(
      b.scratch(static_cast<int32_t>(step.device), workspace + 256));
  step.action.Set(std::move(call));

  uint32_t zero = b.constant(0), one = b.constant(1);
  setArgument(b, "extents", {b.n, one, one, one});
  setArgument(b, "workspace", {b.constant(workspace)});
  for (const char *name : {"operand_type", "result_type"})
    setArgument(b, name, {b.constant(PartitaF32)});
  for (const char *name : {"lhs", "rhs", "result"})
    setArgument(b, name, {zero, one, one, one});
}

/// Returns (x + w) * w, or x + 2w without the library, from the last device.
ProgramBuilder build(uint32_t deviceCount = 1) {
  ProgramBuilder b("sim", deviceCount);
  uint32_t last = deviceCount - 1, sum = b.temporary(0),
           arrived = b.temporary(last);
  b.launch({0}, "add", {b.input(0), b.weight("v", 0), sum});
  b.copy({0}, sum, arrived);
  b.order({0}, {last});
  b.launch({last}, "add", {arrived, b.weight("w", last), b.output(last)});
  callLibrary(b);
  return b;
}

/// Returns "library", "kernel" or an error.
std::string findWhoRuns(const Loaded &loaded, size_t size = 4) {
  static Vector w(8, 3);
  std::span<float> weight = std::span(w).first(size);
  Vector x(size, 2), y(size);
  if (std::string error = loaded.run({{x}, {y}, {weight, weight}});
      !error.empty())
    return error;
  EXPECT_TRUE(y == Vector(size, 15) || y == Vector(size, 8));
  return y[0] == 15 ? "library" : "kernel";
}

TEST_F(BlasLtTest, TheGuardDecidesInEachCall) {
  Loaded loaded(build());
  for (size_t size : {4, 3, 8, 4, 3, 8, 4})
    EXPECT_EQ(findWhoRuns(loaded, size), size < 4 ? "kernel" : "library");
}

TEST_F(BlasLtTest, ASteadyCallOnTwoGpusNeitherAllocatesNorWaits) {
  Client client(2);
  Loaded loaded(build(2));
  std::span<float> x = client.upload(0, count(4)),
                   v = client.upload(0, Vector(4, 1)),
                   w = client.upload(1, Vector(4, 2)),
                   y = client.upload(1, Vector(4)),
                   moved = client.upload(1, Vector(4));
  auto run = [&](std::span<float> result) {
    Call call({x}, {result}, {v, w});
    call.call.streams = client.streams.data();
    takeCalls();
    EXPECT_EQ(loaded.run(call), "");
    CallCounts calls = takeCalls();
    EXPECT_EQ(client.download(1, result), Vector({2, 4, 6, 8}));
    std::erase_if(calls, [](const auto &entry) {
      return entry.first.ends_with("Current") ||
             entry.first.ends_with("Current_v2");
    });
    return calls;
  };
  run(y);
  run(y);
  CallCounts steady = {{"cuEventRecord", 3},
                       {"cuStreamWaitEvent", 4},
                       {"cuStreamIsCapturing", 2},
                       {"cuGraphLaunch", 1}};
  EXPECT_EQ(run(y), steady);
  for (const char *name :
       {"cuStreamBeginCapture_v2", "cublasLtMatmul", "cuStreamEndCapture",
        "cuGraphExecChildGraphNodeSetParams", "cuGraphDestroy"})
    steady[name] = 1;
  EXPECT_EQ(run(moved), steady);

  // A product whose result keeps moving leaves the graphs.
  for (std::span<float> result : {y, moved, y})
    run(result);
  CallCounts calls = run(moved);
  EXPECT_EQ(calls["cuStreamBeginCapture_v2"], 0U);
  EXPECT_EQ(calls["cublasLtMatmul"], 1U);
  EXPECT_EQ(calls["cuGraphLaunch"], 1U);
  EXPECT_EQ(loaded.getFallbacks(), "");
}

TEST_F(BlasLtTest, OtherThreadsMayWaitForTheGpuDuringCaptures) {
  ProgramBuilder b = build();
  Loaded loaded(b);
  std::jthread other([&](std::stop_token stop) {
    while (!stop.stop_requested())
      EXPECT_EQ(findWhoRuns(Loaded(b)), "library");
  });
  Vector x(4, 2), w(4, 3);
  for (Vector &y : std::vector(300, Vector(4))) {
    ASSERT_EQ(loaded.run({{x}, {y}, {w, w}}), "");
    ASSERT_EQ(y, Vector(4, 15));
  }
}

TEST_F(BlasLtTest, TheWorkspaceCountsAsMemoryAndBreaksNoLimit) {
  Loaded unlimited(build());
  ASSERT_EQ(findWhoRuns(unlimited), "library");
  int64_t peak = unlimited.get(0, PartitaStatisticPeakBytes);
  EXPECT_GT(peak, 4 << 20);
  for (int64_t limit : {peak, peak - 1}) {
    Loaded loaded(build(), {.memoryLimits = &limit, .memoryLimitCount = 1});
    EXPECT_EQ(findWhoRuns(loaded), limit == peak ? "library" : "kernel");
    EXPECT_LE(loaded.get(0, PartitaStatisticPeakBytes), limit);
    EXPECT_EQ(loaded.getFallbacks(),
              limit == peak
                  ? ""
                  : "generated kernels ran in place of cuBLASLt: the memory "
                    "limit of device 0 leaves no room for its workspace\n");
  }
}

TEST_F(BlasLtTest, CanBeTurnedOff) {
  setenv("PARTITA_CUBLASLT", "off", /*replace=*/1);
  EXPECT_EQ(findWhoRuns(Loaded(build())), "kernel");
  EXPECT_EQ(takeCalls()["cublasLtCreate"], 0U);
}

TEST_F(BlasLtTest, TheKernelRunsIfThereIsNoAlgorithm) {
  configure({{"CUBLASLT", "refusing"}});
  EXPECT_EQ(findWhoRuns(Loaded(build())),
            "PARTITA_CUBLASLT is strict, and cuBLASLt has no algorithm for a "
            "product of 1x1 by 1x1");
  setenv("PARTITA_CUBLASLT", "on", /*replace=*/1);
  Loaded loaded(build());
  takeCalls();
  for (int repeat = 0; repeat < 3; ++repeat)
    EXPECT_EQ(findWhoRuns(loaded), "kernel");
  CallCounts calls = takeCalls();
  EXPECT_EQ(calls["cublasLtMatmulAlgoGetHeuristic"], 1U);
  EXPECT_EQ(calls["cuGraphLaunch"], 2U);
  EXPECT_TRUE(contains(loaded.getFallbacks(), "has no algorithm"));
}

TEST_F(BlasLtTest, AMissingLibraryIsAFallbackOnlyForLargeProducts) {
  setenv("PARTITA_CUBLASLT", "on", /*replace=*/1);
  ASSERT_EQ(Loaded(build()).error, "");
  bool hasFailed = false;
  for (uint64_t failing = SIM(partitaSimCallCount)(); failing > 0 && !hasFailed;
       --failing) {
    configure({{"FAIL_AT", std::to_string(failing)}});
    Loaded loaded(build());
    std::array<char, 256> fault = {};
    SIM(partitaSimLastFault)(fault.data(), fault.size());
    hasFailed = std::string_view(fault.data()).starts_with("cublasLtCreate");
    if (!hasFailed)
      continue;
    EXPECT_EQ(findWhoRuns(loaded, 4), "kernel");
    EXPECT_TRUE(contains(loaded.getFallbacks(), "on GPU 0, cublasLtCreate"));
    EXPECT_EQ(findWhoRuns(loaded, 3), "kernel");
    EXPECT_EQ(loaded.getFallbacks(), "");
  }
  EXPECT_TRUE(hasFailed);
}

TEST_F(BlasLtTest, ExecutablesShareOneWorkspace) {
  Owners owners("sim");
  Loaded first(build(), owners.getOptions()),
      second(build(), owners.getOptions());
  EXPECT_EQ(findWhoRuns(first), "library");
  EXPECT_EQ(findWhoRuns(second), "library");
  EXPECT_EQ(owners.allocations, 1);
  EXPECT_EQ(takeCalls()["cublasLtCreate"], 1U);
}

TEST_F(BlasLtTest, AnActivationIsUsedOnlyIfItProvesExact) {
  for (const char *activation : {"relu", "gelu"}) {
    ProgramBuilder b = build();
    setArgument(b, activation);
    for (std::string quality : {"exact", "sloppy"}) {
      configure({{"CUBLASLT", quality}});
      Loaded loaded(b);
      EXPECT_EQ(findWhoRuns(loaded), quality == "exact" ? "library" : "kernel");
      EXPECT_EQ(loaded.getFallbacks().ends_with(" in a test\n"),
                quality == "sloppy");
    }
  }
}

TEST_F(BlasLtTest, TheFallbackRunsForAnUnknownRoutine) {
  ProgramBuilder b = build();
  getCall(b).routine = "cudnn.attention";
  Loaded loaded(b);
  EXPECT_EQ(findWhoRuns(loaded), "kernel");
  EXPECT_EQ(loaded.getFallbacks(),
            "generated kernels ran in place of cudnn.attention: this runtime "
            "has no such routine\n");
}

TEST_F(BlasLtTest, NamesEachMistakeInACall) {
  auto check = [](auto damage, const char *message) {
    ProgramBuilder b = build();
    damage(b);
    EXPECT_TRUE(contains(findWhoRuns(Loaded(b)), message));
  };
  check([](auto &b) { getCall(b).fallback.reset(); }, "needs a fallback");
  check([](auto &b) { getCall(b).guard = 999; }, "expression 999 is out of");
  check([](auto &b) { getCall(b).buffers[0] = 0; },
        "uses buffer 0, which its fallback does not");
  check(
      [](auto &b) {
        getCall(b).fallback->buffers.push_back(getCall(b).buffers.back());
      },
      "is only for libraries");
  check(
      [](auto &b) {
        getCall(b).finish =
            std::make_unique<format::LaunchT>(format::LaunchT{.kernel = 7});
      },
      "kernel 7 is out of range");
  check([](auto &b) { b.function.buffers.back()->offset = b.constant(0); },
        "inside its arena");

  check([](auto &b) { setArgument(b, "extents", {b.n}); },
        "a product's 'extents' is malformed");
  check([](auto &b) { setArgument(b, "result_type", {b.constant(99)}); },
        "a product's 'result_type' is malformed");
  check([](auto &b) { setArgument(b, "bias"); }, "a product is malformed");
  check([](auto &b) { setArgument(b, "workspace", {b.constant(8 << 20)}); },
        "a product's workspace overruns its buffer");
  check(
      [](auto &b) { setArgument(b, "result", std::vector(4, b.constant(1))); },
      "a product's 'result' overruns its buffer");
}

/// Fails each call in turn, from loading to the update of a graph.
TEST_F(BlasLtTest, SurvivesEveryFailure) {
  setenv("PARTITA_CUBLASLT", "on", /*replace=*/1);
  setenv("PARTITA_CUDA_GRAPHS", "on", /*replace=*/1);
  ProgramBuilder b = build();
  setArgument(b, "relu");
  auto run = [&] {
    Loaded loaded(b);
    Vector x(4, 2), w(4, 3);
    std::string errors;
    for (Vector &y : std::vector(3, Vector(4))) {
      std::string error = loaded.run({{x}, {y}, {w, w}});
      EXPECT_TRUE(!error.empty() || y == Vector(4, 15) || y == Vector(4, 8));
      errors += error;
    }
    return errors;
  };
  ASSERT_EQ(run(), "");
  for (uint64_t failing = SIM(partitaSimCallCount)();
       failing > 0 && !HasFailure(); --failing) {
    configure({{"FAIL_AT", std::to_string(failing)}});
    std::string errors = run();
    std::array<char, 256> text;
    SIM(partitaSimLastFault)(text.data(), text.size());
    std::string_view fault = text.data();
    if (fault.starts_with("cublasLt") || fault.starts_with("cuGraph") ||
        fault.find("Capture") != fault.npos)
      EXPECT_EQ(errors, "") << fault;
    expectNothingLive();
  }
}

} // namespace
} // namespace partita::test
