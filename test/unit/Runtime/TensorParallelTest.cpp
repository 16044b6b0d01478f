//===- TensorParallelTest.cpp - Collectives and split weights -------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

namespace partita::test {
namespace {
using format::CollectiveKind;
using format::ExprKind;

/// One of the ways in which a collective can run.
struct Setting {
  std::string name, target;
  std::vector<int32_t> gpus;
  std::string peerAccess;
};

class CollectiveTest : public RuntimeTest,
                       public testing::WithParamInterface<Setting> {
protected:
  /// Runs a collective over two devices, each of which then overwrites its
  /// input.
  void check(CollectiveKind kind, Vector first, Vector second,
             const Vector &firstResult, const Vector &secondResult) {
    configure({{"PEER", GetParam().peerAccess}});
    ProgramBuilder b(GetParam().target, 2);
    std::vector<uint32_t> inputs, outputs;
    uint32_t twice = b.combine(ExprKind::Mul, b.n, b.constant(2));
    for (int32_t rank : {0, 1}) {
      inputs.push_back(b.input(rank, /*mutated=*/true));
      outputs.push_back(b.output(rank));
      if (kind != CollectiveKind::AllReduce)
        (kind == CollectiveKind::AllGather ? b.function.outputs
                                           : b.function.inputs)
            .back()
            ->shape = {twice};
    }
    b.collective(kind, inputs, outputs);
    for (uint32_t rank : {0, 1})
      b.copy({rank}, outputs[rank], inputs[rank]);

    Loaded loaded(b, {.devices = GetParam().gpus.data(), .deviceCount = 2});
    Vector y0(firstResult.size()), y1(secondResult.size());
    ASSERT_EQ(loaded.run({{first, second}, {y0, y1}}), "");
    EXPECT_EQ(y0, firstResult);
    EXPECT_EQ(y1, secondResult);
    EXPECT_EQ(loaded.get(1, PartitaStatisticCollectives), 1);
    EXPECT_EQ(loaded.get(1, PartitaStatisticTransfers), 0);
    PartitaSimResources live{};
    SIM(partitaSimLiveResources)(&live);
    EXPECT_EQ(live.communicators > 0, GetParam().name.starts_with("Nccl"));
    EXPECT_EQ(loaded.getFallbacks().starts_with("collectives ran as copies"),
              GetParam().name == "BrokenPeers");
  }
};

INSTANTIATE_TEST_SUITE_P(
    Settings, CollectiveTest,
    testing::Values(Setting{"SharedMemory", "host", {0, 1}, "on"},
                    Setting{"Nccl", "sim", {1, 0}, "on"},
                    Setting{"NcclWithoutPeers", "sim", {0, 1}, "off"},
                    Setting{"OneGpu", "sim", {0, 0}, "on"},
                    Setting{"BrokenPeers", "sim", {0, 1}, "corrupt"}),
    [](const auto &info) { return info.param.name; });

TEST_P(CollectiveTest, AllReduce) {
  check(CollectiveKind::AllReduce, {1, 2, 3}, {10, 20, 30}, {11, 22, 33},
        {11, 22, 33});
  check(CollectiveKind::AllReduce, {}, {}, {}, {});
}

TEST_P(CollectiveTest, AllGather) {
  check(CollectiveKind::AllGather, {1, 2, 3}, {4, 5, 6}, count(6, 1),
        count(6, 1));
}

TEST_P(CollectiveTest, ReduceScatter) {
  check(CollectiveKind::ReduceScatter, count(6), Vector(6, 10), {10, 11, 12},
        {13, 14, 15});
}

class NcclTest : public RuntimeTest {};

TEST_F(NcclTest, AbortsACollectiveThatNeverEndsAndGoesOn) {
  configure({{"NCCL_FAIL_AT", "1"}});
  ProgramBuilder b("sim", 2);
  b.collective(CollectiveKind::AllReduce, {b.input(0), b.input(1)},
               {b.output(0), b.output(1)});
  Loaded loaded(b);
  Vector x = {1, 2}, y0(2), y1(2);
  Call call({x, x}, {y0, y1}, {}, PartitaMemoryHost);
  EXPECT_TRUE(
      contains(loaded.run(call), "a queued collective failed with NCCL error"));
  ASSERT_EQ(loaded.run(call), "");
  EXPECT_EQ(y1, Vector({2, 4}));
}

/// Sums over devices 0 and 1, and apart from that over 2 and 3.
ProgramBuilder buildTwoGroups() {
  ProgramBuilder b("sim", 4);
  for (int32_t first : {0, 2})
    b.collective(CollectiveKind::AllReduce,
                 {b.input(first), b.input(first + 1)},
                 {b.output(first), b.output(first + 1)}, first);
  return b;
}

/// Returns the number of calls that NCCL got.
uint64_t runTwoGroups(const Loaded &loaded) {
  std::array<Vector, 4> x = {{{1}, {2}, {10}, {20}}}, y = x;
  takeCalls();
  EXPECT_EQ(loaded.run({{x[0], x[1], x[2], x[3]}, {y[0], y[1], y[2], y[3]}}),
            "");
  EXPECT_EQ(y, (std::array<Vector, 4>{{{3}, {3}, {30}, {30}}}));
  return takeCalls()["ncclAllReduce"];
}

TEST_F(NcclTest, EachGroupHasCommunicatorsThatExecutablesShare) {
  configure({{"DEVICES", "4"}});
  Owners owners("sim");
  EXPECT_EQ(runTwoGroups(Loaded(buildTwoGroups(), owners.getOptions())), 4U);
  Loaded second(buildTwoGroups(), owners.getOptions());
  EXPECT_EQ(takeCalls()["ncclCommInitAll"], 0U);
  EXPECT_EQ(runTwoGroups(second), 4U);
}

TEST_F(NcclTest, WaitsForCallsThatAreStillInProgress) {
  configure({{"DEVICES", "4"}, {"NCCL", "nonblocking"}});
  Loaded loaded(buildTwoGroups());
  for (int repeat = 0; repeat < 2; ++repeat)
    EXPECT_EQ(runTwoGroups(loaded), 4U);
}

TEST_F(NcclTest, StandsAsideForAProcessGroupOnTheGpusOrASetting) {
  configure({{"DEVICES", "4"}});
  PartitaProcessGroup group{.takesGpuMemory = 1};
  Loaded beside(buildTwoGroups(), {.processGroup = &group});
  EXPECT_EQ(runTwoGroups(beside), 0U);
  EXPECT_TRUE(contains(beside.getFallbacks(), "beside the process group's"));
  setenv("PARTITA_NCCL", "off", /*replace=*/1);
  Loaded without(buildTwoGroups());
  EXPECT_EQ(runTwoGroups(without), 0U);
  EXPECT_EQ(without.getFallbacks(), "");
}

class ShardTest : public RuntimeTest {
protected:
  /// Returns the second of two 2x2 shards, cut along `dimension`.
  static ProgramBuilder build(const std::string &target, int32_t dimension,
                              int32_t home) {
    ProgramBuilder b(target, 2);
    b.function.symbols[0]->lower = b.function.symbols[0]->upper = 4;
    b.copy({1}, b.weight("w", home), b.output(1));
    format::TensorT &weight = *b.function.weights[0];
    weight.shape.assign(2, b.constant(2));
    weight.split_dim = dimension;
    weight.split_index = 1;
    weight.split_count = 2;
    return b;
  }

  std::string run(const Loaded &loaded, std::array<int64_t, 2> shape,
                  PartitaMemory memory) {
    Call call({}, {result}, {values}, memory);
    call.tensors.back().shape = shape.data();
    call.tensors.back().rank = 2;
    return loaded.run(call);
  }

  Vector values = count(8), result = Vector(4);
};

TEST_F(ShardTest, TakesTheShardOrTheWhole) {
  for (std::string target : {"host", "sim"}) {
    for (int32_t home : {1, PARTITA_OFFLOADED}) {
      Loaded rows(build(target, 0, home)), columns(build(target, 1, home));
      ASSERT_EQ(run(rows, {4, 2}, PartitaMemoryHost), "");
      EXPECT_EQ(result, Vector({4, 5, 6, 7}));
      ASSERT_EQ(run(columns, {2, 4}, PartitaMemoryHost), "");
      EXPECT_EQ(result, Vector({2, 3, 6, 7}));
      ASSERT_EQ(run(columns, {2, 2}, PartitaMemoryDevice), "");
      EXPECT_EQ(result, Vector({0, 1, 2, 3}));
      EXPECT_TRUE(contains(run(columns, {4, 2}, PartitaMemoryHost),
                           "weight 'w' is 4x2xf32"));
      EXPECT_TRUE(contains(run(columns, {1, 4}, PartitaMemoryHost),
                           "weight 'w' is 1x"));
    }
  }
}

TEST_F(ShardTest, RefusesAWholeWeightOnOneGpu) {
  EXPECT_TRUE(
      contains(run(Loaded(build("sim", 1, 1)), {2, 4}, PartitaMemoryDevice),
               "weight 'w' is split over GPUs, so pass each of its shards"));
}

} // namespace
} // namespace partita::test
