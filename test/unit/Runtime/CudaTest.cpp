//===- CudaTest.cpp - The CUDA driver, on the simulator -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include <cstring>
#include <regex>

namespace partita::test {
namespace {

class CudaTest : public RuntimeTest {};

PartitaSimResources getLiveResources() {
  PartitaSimResources live{};
  SIM(partitaSimLiveResources)(&live);
  return live;
}

TEST_F(CudaTest, CopiesThroughTheHostUnlessPeerAccessWorks) {
  for (std::string peer : {"on", "off", "corrupt"}) {
    configure({{"PEER", peer}});
    ProgramBuilder b("sim", 3);
    uint32_t there = b.temporary(1);
    // One copy is driven by its destination, and one by a third device.
    b.copy({1}, b.input(0), there);
    b.order({1}, {2});
    b.copy({2}, there, b.output(0));
    std::vector<int32_t> devices = {0, 1, 0};
    Loaded loaded(b, {.devices = devices.data(), .deviceCount = 3});
    for (size_t size : {3, 1200001, 5}) {
      Vector x = count(size, 1), y(size);
      ASSERT_EQ(loaded.run({{x}, {y}}), "") << peer;
      EXPECT_TRUE(x == y) << peer;
    }
    EXPECT_EQ(getLiveResources().hostAllocations > 0, peer != "on");
    if (peer == "on")
      EXPECT_EQ(loaded.getFallbacks(), "");
    else
      EXPECT_TRUE(contains(
          loaded.getFallbacks(),
          runtime::concat("copies from GPU 1 to GPU 0 went through the host: ",
                          peer == "off" ? "they have no peer access"
                                        : "a direct test copy")));
  }
}

TEST_F(CudaTest, StreamsPinnedWeightsDirectlyAndWaitsUntilTheyAreRead) {
  constexpr size_t size = 1200001;
  ProgramBuilder b("sim", 1);
  b.copy({0, 1}, b.weight("w", PARTITA_OFFLOADED), b.output(0));
  Client client(1);
  Loaded loaded(b);
  float *pinned = nullptr;
  callDriver("cuMemHostAlloc", &pinned, size * sizeof(float), /*flags=*/0);
  std::ranges::copy(count(size), pinned);
  std::span<float> y = client.upload(0, Vector(size));
  Call call({}, {y}, {{pinned, size}});
  call.call.symbols = call.sizes.data();
  call.call.streams = client.streams.data();
  takeCalls();
  ASSERT_EQ(loaded.run(call), "");
  CallCounts calls = takeCalls();
  EXPECT_EQ(calls["cuMemcpyHtoDAsync_v2"], 1U);
  EXPECT_EQ(calls["cuEventSynchronize"], 1U);
  EXPECT_TRUE(client.download(0, y) == count(size));
  callDriver("cuMemFreeHost", pinned);
}

TEST_F(CudaTest, ReportsTheUnalignedTensorsOfTheLastCall) {
  Loaded loaded(buildTwoStages("sim"));
  Vector x(2), y(1);
  std::span<float> aligned = std::span(x).first(1);
  ASSERT_EQ(loaded.run({{aligned}, {y}, {aligned, std::span(x).last(1)}}), "");
  EXPECT_EQ(loaded.getFallbacks(),
            "weight 'b' went through a copy: it is not aligned to 16 bytes\n");
  ASSERT_EQ(loaded.run({{aligned}, {y}, {aligned, aligned}}), "");
  EXPECT_EQ(loaded.getFallbacks(), "");
}

TEST_F(CudaTest, BindsSeveralLogicalDevicesToOneGpu) {
  configure({{"DEVICES", "1"}});
  ProgramBuilder b = buildTwoStages("sim");
  EXPECT_TRUE(
      contains(Loaded(b).error,
               "logical device 1 is bound to GPU 1, but there is only 1"));
  std::vector<int32_t> devices = {0, 0};
  EXPECT_EQ(Loaded(b, {.devices = devices.data(), .deviceCount = 1}).error,
            "@main uses 2 logical devices, but the binding lists 1");
  EXPECT_EQ(runTwoStages(
                Loaded(b, {.devices = devices.data(), .deviceCount = 2}), 100),
            "");
}

TEST_F(CudaTest, FallsBackFromACubinToPtx) {
  ProgramBuilder b = buildTwoStages("sim");
  b.program.binaries[0]->object = {0x7f, 'E', 'L', 'F'};
  b.program.binaries[0]->object.resize(128);
  EXPECT_EQ(runTwoStages(Loaded(b), 10), "");
}

TEST_F(CudaTest, RefusesAProgramForANewerChip) {
  configure({{"CHIP", "sm_86"}});
  ProgramBuilder b = buildTwoStages("sim");
  b.program.chip = "sm_90";
  EXPECT_TRUE(
      contains(Loaded(b).error, "compiled for sm_90, but GPU 0 is sm_86"));
}

TEST_F(CudaTest, GoesOnAfterRunningOutOfMemory) {
  configure({{"MEMORY", "1MiB"}});
  Loaded loaded(buildTwoStages("sim"));
  for (PartitaMemory memory : {PartitaMemoryHost, PartitaMemoryDevice}) {
    EXPECT_TRUE(
        contains(runTwoStages(loaded, 200000, memory), "has no room for"));
    EXPECT_EQ(runTwoStages(loaded, 100, memory), "");
  }
}

TEST_F(CudaTest, NamesTheKernelThatFaults) {
  ProgramBuilder b("sim", 1);
  b.launch({0}, "add", {b.input(0), b.constantVector(0, {1}), b.output(0)});
  Vector x(2), y(2);
  EXPECT_TRUE(contains(Loaded(b).run({{x}, {y}}),
                       "launching kernel 'add' on device 0"));
  EXPECT_EQ(runTwoStages(Loaded(buildTwoStages("sim")), 10), "");
}

TEST_F(CudaTest, SteadyCallsCreateNothing) {
  configure({{"PEER", "off"}});
  Loaded loaded(buildTwoStages("sim"));
  Vector x = count(10), y(10);
  Call call({x}, {y}, {x, x}, PartitaMemoryHost);
  ASSERT_EQ(loaded.run(call), "");
  ASSERT_EQ(loaded.run(call), "");
  PartitaSimResources before = getLiveResources();
  for (int repeat = 0; repeat < 100; ++repeat)
    ASSERT_EQ(loaded.run(call), "");
  PartitaSimResources after = getLiveResources();
  EXPECT_EQ(std::memcmp(&before, &after, sizeof(before)), 0);
}

/// The simulator faults on any access that is not ordered after the last write.
TEST_F(CudaTest, OrdersItsWorkAgainstTheCallersStreams) {
  Loaded loaded(buildTwoStages("sim"));
  Client client(2);
  Vector ones(100, 1);
  std::span<float> x = client.upload(0, ones), y = client.upload(0, ones);
  Call call({x}, {y}, {client.upload(0, ones), client.upload(1, ones)});
  call.call.streams = client.streams.data();
  EXPECT_EQ(loaded.run(call), "");
  EXPECT_EQ(loaded.run(call), "");

  void *current = nullptr;
  callDriver("cuCtxGetCurrent", &current);
  EXPECT_EQ(current, client.contexts[1]);
  EXPECT_EQ(client.download(0, y), Vector(100, 3));
}

/// Fails each driver call in turn, in a run that uses every kind of buffer.
TEST_F(CudaTest, SurvivesAFailureOfAnyDriverCall) {
  ProgramBuilder b("sim", 2);
  uint32_t frozen = b.weight("frozen", 0), packed = b.persistent(0);
  b.launch({0}, "add", {frozen, b.constantVector(0, {1, 1, 1}), packed});
  b.finishPrepare();
  uint32_t sum = b.temporary(0), arrived = b.temporary(1),
           streamed = b.temporary(1), partial = b.temporary(1);
  b.launch({0}, "add", {b.input(0), packed, sum});
  b.order({0}, {1, 1});
  b.copy({1, 1}, sum, arrived);
  b.copy({1, 1}, b.weight("offloaded", PARTITA_OFFLOADED), streamed);
  b.order({1, 1}, {1});
  b.launch({1}, "rejectNegative", {arrived, b.status(1, "negative")});
  b.launch({1}, "add", {arrived, streamed, partial});
  uint32_t last = b.temporary(1);
  b.launch({1}, "add", {partial, b.weight("uploaded", 1), last});
  b.collective(format::CollectiveKind::AllReduce, {sum, last},
               {b.temporary(0), b.output(1)});

  auto run = [](const Loaded &loaded) {
    Vector x = {1, 2, 3}, y(3);
    Call call({x}, {y}, {x, x, x}, PartitaMemoryHost);
    call.tensors.front().memory = PartitaMemoryDevice;
    std::string error = loaded.run(call);
    if (error.empty())
      EXPECT_EQ(y, Vector({8, 14, 20}));
    return error;
  };

  // Destructors make most of these calls, and have no one to report to. The
  // rest only ask whether a faster way is open.
  std::regex cleanUp(
      "Destroy|Free|Unload|Release|CtxSynchronize|CtxP(ush|op)|GetAsyncError|"
      "Graph|CtxSetCurrent|PointerGetAttributes");
  for (std::string peer : {"on", "off"}) {
    configure({{"PEER", peer}});
    ASSERT_EQ(run(Loaded(b)), "");
    uint64_t calls = SIM(partitaSimCallCount)();
    for (uint64_t failing = 1; failing <= calls && !HasFailure(); ++failing) {
      SCOPED_TRACE(runtime::concat("peer access ", peer, ", call ", failing));
      configure({{"PEER", peer}, {"FAIL_AT", std::to_string(failing)}});
      bool failed = false;
      {
        Loaded loaded(b);
        if (std::string error = run(loaded); !error.empty()) {

          EXPECT_TRUE(contains(error, "failed with CUDA_ERROR_UNKNOWN") ||
                      contains(error, "failed with NCCL error"))
              << error;
          EXPECT_EQ(loaded.executable ? run(loaded) : run(Loaded(b)), "");
          failed = true;
        }
      }
      std::array<char, 256> fault;
      SIM(partitaSimLastFault)(fault.data(), fault.size());
      EXPECT_TRUE(failed || std::regex_search(fault.data(), cleanUp))
          << fault.data();
      expectNothingLive();
    }
  }
}

TEST_F(CudaTest, ListsGpus) {
  configure({{"DEVICES", "3"}, {"CHIP", "sm_89"}, {"MEMORY", "2GiB"}});
  std::array<PartitaGpuInfo, 2> gpus;
  int32_t found = 0;
  ASSERT_EQ(consume(partitaListGpus("sim", gpus.data(), gpus.size(), &found)),
            "");
  EXPECT_EQ(found, 3);
  EXPECT_STREQ(gpus[1].chip, "sm_89");
  EXPECT_EQ(gpus[1].memoryBytes, int64_t{2} << 30);
  EXPECT_EQ(gpus[1].peers, 0b101U);
}

} // namespace
} // namespace partita::test
