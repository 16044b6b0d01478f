//===- CaptureTest.cpp - Calls in the caller's graphs ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

namespace partita::test {
namespace {

class CaptureTest : public RuntimeTest {};

/// One call, captured on the client's first stream in the strictest mode.
class Captured {
public:
  Captured(Client &client, const Loaded &loaded, Call &&call) : client(client) {
    call.call.streams = client.streams.data();
    callDriver("cuCtxSetCurrent", client.contexts[0]);
    callDriver("cuStreamBeginCapture_v2", client.streams[0], /*global=*/0);
    error = loaded.run(call);
    callDriver("cuStreamEndCapture", client.streams[0], &graph);
    callDriver("cuGraphInstantiateWithFlags", &executable, graph, uint64_t{0});
  }
  Captured(const Captured &) = delete;
  ~Captured() {
    callDriver("cuGraphExecDestroy", executable);
    callDriver("cuGraphDestroy", graph);
  }

  Vector replay(std::span<float> result) const {
    callDriver("cuCtxSetCurrent", client.contexts[0]);
    callDriver("cuGraphLaunch", executable, client.streams[0]);
    return client.download(0, result);
  }

  std::string error;

private:
  Client &client;
  void *graph = nullptr, *executable = nullptr;
};

/// Returns 3x, and checks that x is not negative.
ProgramBuilder buildChecked() {
  ProgramBuilder b("sim", 1);
  uint32_t x = b.input(0), twice = b.temporary(0);
  b.launch({0}, "rejectNegative", {x, b.status(0, "negative")});
  b.launch({0}, "add", {x, x, twice});
  b.launch({0}, "add", {twice, x, b.output(0)});
  return b;
}

std::string runOnStreams(Client &client, const Loaded &loaded, Call &&call) {
  call.call.streams = client.streams.data();
  return loaded.run(call);
}

TEST_F(CaptureTest, ALaterLargerCallFreesNothingOfTheGraphs) {
  for (bool hasAllocator : {false, true}) {
    Client client(1);
    Owners owners("sim", &client);
    Loaded loaded(buildChecked(), hasAllocator ? owners.getOptions()
                                               : PartitaExecutableOptions{});
    std::span<float> x = client.upload(0, count(100)),
                     y = client.upload(0, Vector(100));
    ASSERT_EQ(runOnStreams(client, loaded, {{x.first(2)}, {y.first(2)}}), "");
    int64_t lent = owners.getLent(0);
    int allocations = owners.allocations;
    owners.isQuiet = true;
    // The input is unaligned, so the graph uses a copy too.
    Captured captured(client, loaded, {{x.subspan(1, 2)}, {y.first(2)}});
    owners.isQuiet = false;
    ASSERT_EQ(captured.error, "");
    EXPECT_EQ(owners.allocations, allocations + hasAllocator);
    EXPECT_EQ(owners.getLent(0), lent);
    ASSERT_EQ(runOnStreams(client, loaded, {{x.subspan(1)}, {y.first(99)}}),
              "");
    ASSERT_EQ(runOnStreams(client, loaded, {{x}, {y}}), "");
    EXPECT_EQ(captured.replay(y.first(2)), Vector({3, 6}));
  }
}

TEST_F(CaptureTest, ALaterCallReportsAFailedCheckOnce) {
  Client client(1);
  Loaded loaded(buildChecked());
  std::span<float> good = client.upload(0, {1}), bad = client.upload(0, {-1}),
                   y = client.upload(0, {0});
  Captured fine(client, loaded, {{good}, {y}}),
      failing(client, loaded, {{bad}, {y}});
  ASSERT_EQ(fine.error + failing.error, "");
  EXPECT_EQ(fine.replay(y), Vector{3});
  EXPECT_EQ(runOnStreams(client, loaded, {{good}, {y}}), "");
  failing.replay(y);
  fine.replay(y);
  EXPECT_EQ(runOnStreams(client, loaded, {{good}, {y}}),
            "in an earlier replay of a captured call: negative");
  EXPECT_EQ(runOnStreams(client, loaded, {{good}, {y}}), "");
}

TEST_F(CaptureTest, SpansGpusFromOneCapturingStream) {
  ProgramBuilder b("sim", 2);
  uint32_t x = b.input(0), there = b.temporary(1);
  b.copy({1}, x, there);
  b.collective(format::CollectiveKind::AllReduce, {x, there},
               {b.output(0), b.temporary(1)});
  for (std::string peer : {"on", "off"}) {
    configure({{"PEER", peer}});
    Client client(2);
    Owners owners("sim", &client);
    owners.isQuiet = true;
    Loaded loaded(b, owners.getOptions());
    std::span<float> input = client.upload(0, count(9000)),
                     y = client.upload(0, Vector(9000));
    Captured small(client, loaded, {{input.first(2)}, {y.first(2)}}),
        large(client, loaded, {{input}, {y}});
    ASSERT_EQ(small.error + large.error, "");
    // No pool keeps the memory of a stream that does not capture.
    EXPECT_EQ(owners.getLent(0), 0);
    EXPECT_GT(owners.getLent(1), 0);
    EXPECT_EQ(small.replay(y.first(2)), Vector({0, 2}));
    EXPECT_EQ(large.replay(y).back(), 2 * 8999);
    EXPECT_TRUE(contains(loaded.getFallbacks(), "in place of NCCL"));
  }
}

TEST_F(CaptureTest, KeepsThePackedWeightsThatItRead) {
  ProgramBuilder b("sim", 1);
  uint32_t weight = b.weight("w", 0), packed = b.persistent(0);
  b.launch({0}, "add", {weight, weight, packed});
  b.finishPrepare();
  b.launch({0}, "add", {b.input(0), packed, b.output(0)});
  Client client(1);
  Owners owners("sim", &client);
  Loaded loaded(b, owners.getOptions());
  std::span<float> x = client.upload(0, {1}), y = client.upload(0, {0});
  EXPECT_TRUE(contains(Captured(client, loaded, {{x}, {y}, {x}}).error,
                       "make the same call once before capturing it"));
  ASSERT_EQ(runOnStreams(client, loaded, {{x}, {y}, {x}}), "");
  Captured captured(client, loaded, {{x}, {y}, {x}});
  ASSERT_EQ(captured.error, "");
  partitaParametersInvalidate(owners.parameters, nullptr);
  EXPECT_EQ(captured.replay(y), Vector{3});
}

TEST_F(CaptureTest, RefusesHostMemoryWithoutSpoilingTheCapture) {
  Client client(1);
  Vector onHost = {1};
  std::span<float> y = client.upload(0, {0});
  EXPECT_TRUE(
      contains(Captured(client, Loaded(buildChecked()), {{onHost}, {y}}).error,
               "while it has tensors in host memory"));
  ProgramBuilder b("sim", 1);
  b.input(0);
  b.copy({0, 1}, b.weight("w", PARTITA_OFFLOADED), b.output(0));
  EXPECT_TRUE(contains(Captured(client, Loaded(b), {{y}, {y}, {onHost}}).error,
                       "while weight 'w' is offloaded"));
}

} // namespace
} // namespace partita::test
