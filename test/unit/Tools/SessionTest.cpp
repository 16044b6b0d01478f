//===- SessionTest.cpp - Sessions, through the C API ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita-c/session.h"
#include "Runtime/Session/Part.h"
#include "Runtime/Session/Safetensors.h"
#include "common/Compiler.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <thread>
#include <unistd.h>

namespace partita::tools {
namespace {
using Vector = std::vector<float>;

/// `total += x * scale` across two devices, which also counts its calls.
constexpr std::string_view accumulator = R"(
!rows = tensor<?x4xf32, #partita.sizes<n>>
!row = tensor<4xf32>
place.device_map ["scale" = 0, "total" = 1, "" = 0]
partita.global @total from_weights : !row
partita.global @calls = dense<10.0> : !row
partita.global @listed = dense<[1.0, 2.0, 3.0, 4.0]> : !row
func.func @add(%x: !rows) -> !rows
    attributes {partita.symbols = #partita.symbols<n in [1, 1000000]>} {
  %scale = partita.weight "scale" : !row
  %scales = partita.broadcast %scale dims [1] : !row to !rows
  %scaled = partita.mul %x, %scales : !rows loc("scale")
  %total = partita.read @total : !row
  %totals = partita.broadcast %total dims [1] : !row to !rows
  %y = partita.add %scaled, %totals : !rows loc("total")
  %new = partita.reduce max %y dims [0] : !rows to !row loc("total")
  partita.update %total with %new : !row, !row
  %calls = partita.read @calls : !row
  %one = partita.full(1.0 : f32) : !row
  %more = partita.add %calls, %one : !row
  partita.update %calls with %more : !row, !row
  return %y : !rows
}
func.func @double(%x: tensor<1x4xf32>) -> tensor<1x4xf32> {
  %own = partita.weight "own" : !row
  %twice = partita.add %own, %own : !row
  partita.update %own with %twice : !row, !row
  %y = partita.reshape %twice : !row to tensor<1x4xf32>
  return %y : tensor<1x4xf32>
})";

/// With two devices for each, every tensor here has two parts.
constexpr std::string_view sharded = R"(
!rows = tensor<?x4xf32, #partita.sizes<n>>
!pair = tensor<2x4xf32>
partita.global @columns from_weights {place.split = 1} : !pair
func.func @add(%x: !pair {place.split = 1}) -> (!pair {place.split = 0}) {
  %old = partita.read @columns : !pair
  %new = partita.add %old, %x : !pair
  partita.update %old with %new : !pair, !pair
  partita.update %x with %old : !pair, !pair
  return %new : !pair
}
func.func @square(%x: !rows {place.split = -1}) -> (!rows {place.split = -1})
    attributes {partita.symbols = #partita.symbols<n>} {
  %y = partita.mul %x, %x : !rows
  partita.update %x with %y : !rows, !rows
  return %y : !rows
})";

std::string consume(PartitaError *error) {
  std::string message = error ? partitaErrorGetMessage(error) : "";
  partitaErrorDestroy(error);
  return message;
}

#define EXPECT_ERROR(call, part)                                               \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, part, consume(call))

/// A tensor of floats with rows of four, or one such row.
struct Rows {
  explicit Rows(Vector values, bool isMatrix = true)
      : values(std::move(values)), shape{std::ssize(this->values) / 4, 4},
        view{this->values.data(), shape.data() + !isMatrix, 1 + isMatrix,
             PartitaF32, PartitaMemoryHost} {}
  Rows(const Rows &) = delete;

  Vector values;
  std::array<int64_t, 2> shape;
  PartitaTensor view;
};

using Session = std::shared_ptr<PartitaSession>;

PartitaError *tryRun(const Session &session, const char *function, Rows &input,
                     Rows &output) {
  PartitaCall call = {.structSize = sizeof(call),
                      .inputs = &input.view,
                      .outputs = &output.view,
                      .inputCount = 1,
                      .outputCount = 1};
  return partitaSessionRun(session.get(), function, &call);
}

Vector run(const Session &session, const char *function, const Vector &values) {
  Rows input(values), output(Vector(values.size()));
  check(tryRun(session, function, input, output));
  return output.values;
}

Vector readGlobal(const Session &session, const char *name, size_t rows = 1) {
  Rows tensor(Vector(4 * rows), rows > 1);
  check(partitaSessionReadGlobal(session.get(), name, &tensor.view));
  return tensor.values;
}

class SessionTest : public testing::TestWithParam<const char *> {
protected:
  void load(std::string_view source, int64_t limit = 0,
            const PartitaAllocator *allocator = nullptr) {
    CompileOptions options;
    options.target = GetParam();
    options.given = {{"tensor-parallel", source == sharded ? "2" : "1"},
                     {"freeze", "true"}};
    Bytes file = compile({nullptr, source}, "test", options).program;
    check(partitaProgramLoad(file.view.data(), file.view.size(), &program));
    std::array limits = {limit, limit};
    PartitaDevicesOptions settings = {.structSize = sizeof(settings),
                                      .target = GetParam(),
                                      .memoryLimits = limits.data(),
                                      .memoryLimitCount = 2,
                                      .allocator = allocator};
    PartitaDevices *devices = nullptr;
    check(partitaDevicesCreate(&settings, &devices));
    check(partitaParametersCreate(devices, &parameters));
    partitaDevicesDestroy(devices);

    auto make = [](const Vector &values, std::vector<int64_t> shape) {
      Tensor tensor = Tensor::allocate(PartitaF32, std::move(shape));
      std::memcpy(tensor.getData(), values.data(), tensor.bytes.view.size());
      return tensor;
    };
    writeFiles(
        {{path, printSafetensors(
                    {{"scale", make({1, 2, 3, 4}, {4})},
                     {"total", make({1, 1, 1, 1}, {4})},
                     {"own", make({1, 2, 3, 4}, {4})},
                     {"columns", make({1, 2, 3, 4, 5, 6, 7, 8}, {2, 4})}})}});
    checkpoint = readFile(path).view;
    check(partitaParametersLoad(parameters, path.c_str()));
  }

  Session open() const {
    PartitaSession *session = nullptr;
    check(partitaSessionCreate(program, parameters, nullptr, &session));
    return {session, partitaSessionDestroy};
  }

  void TearDown() override {
    partitaParametersDestroy(parameters);
    partitaProgramDestroy(program);
    if (checkpoint.empty())
      return;
    EXPECT_EQ(readFile(path).view, checkpoint);
    unlink(path.c_str());
  }

  PartitaProgram *program = nullptr;
  PartitaParameters *parameters = nullptr;
  std::string path =
      concat(testing::TempDir(), "session-", getpid(), ".safetensors");
  std::string checkpoint;
};

TEST_P(SessionTest, KeepsAndResetsItsGlobals) {
  load(accumulator);
  Session session = open();
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(readGlobal(session, "listed"), Vector({1, 2, 3, 4}));
    EXPECT_EQ(run(session, "add", {1, 1, 1, 1}), Vector({2, 3, 4, 5}));
    EXPECT_EQ(run(session, "add", {1, 1, 1, 1}), Vector({3, 5, 7, 9}));
    EXPECT_EQ(run(session, "double", Vector(4)), Vector({2, 4, 6, 8}));
    EXPECT_EQ(run(session, "double", Vector(4)), Vector({4, 8, 12, 16}));
    EXPECT_EQ(readGlobal(session, "calls"), Vector(4, 12));
    Rows value({7, 7, 7, 7}, false);
    check(partitaSessionWriteGlobal(session.get(), "total", &value.view));
    check(partitaSessionWriteGlobal(session.get(), "listed", &value.view));
    EXPECT_EQ(run(session, "add", Vector(4)), value.values);
    check(partitaSessionReset(session.get()));
  }
  EXPECT_STREQ(partitaSessionGetGlobal(session.get(), 0)->name, "total");
  EXPECT_EQ(partitaSessionGetGlobal(session.get(), 3), nullptr);
}

TEST_P(SessionTest, SessionsShareWeightsAndNothingElse) {
  load(accumulator);
  std::array sessions = {open(), open()};
  run(sessions[0], "add", Vector(4));
  run(sessions[1], "add", Vector(4));
  PartitaExecutable *second = nullptr;
  check(partitaSessionGetExecutable(sessions[1].get(), "add", &second));
  EXPECT_EQ(
      partitaExecutableGetStatistic(second, 0, PartitaStatisticStreamedBytes),
      0);
  EXPECT_EQ(partitaParametersGetBytes(parameters, 1), 2 * 16);

  // The sessions are all that is left.
  partitaParametersDestroy(std::exchange(parameters, nullptr));
  partitaProgramDestroy(std::exchange(program, nullptr));
  auto accumulate = [&](int index) {
    for (int step = 0; step < 20; ++step)
      run(sessions[index], "add", Vector(4, index + 1.0F));
    EXPECT_EQ(run(sessions[index], "double", Vector(4)), Vector({2, 4, 6, 8}));
  };
  std::thread other(accumulate, 1);
  accumulate(0);
  other.join();
  EXPECT_EQ(readGlobal(sessions[0], "total"), Vector({21, 41, 61, 81}));
  EXPECT_EQ(readGlobal(sessions[1], "total"), Vector({41, 81, 121, 161}));
}

TEST_P(SessionTest, TakesTheCallersWeights) {
  load(accumulator);
  Session session = open();
  EXPECT_EQ(run(session, "add", Vector(4, 1)), Vector({2, 3, 4, 5}));
  Rows scale(Vector(4, 10), false);
  check(partitaParametersSet(parameters, "scale", &scale.view));
  EXPECT_EQ(run(session, "add", Vector(4, 1)), Vector({12, 13, 14, 15}));
  scale.values[0] = 100;
  check(partitaParametersSet(parameters, "scale", &scale.view));
  EXPECT_EQ(run(session, "add", Vector(4, 1)), Vector({112, 23, 24, 25}));

  check(partitaParametersSet(parameters, "own", &scale.view));
  EXPECT_EQ(run(session, "double", Vector(4)), Vector({200, 20, 20, 20}));
  EXPECT_EQ(scale.values, Vector({100, 10, 10, 10}));
}

TEST_P(SessionTest, TakesWholeTensorsForParts) {
  load(sharded);
  const PartitaSignature *whole = nullptr;
  Session session = open();
  for (int32_t index : {0, 1}) {
    const PartitaSignature *parts = partitaProgramGetSignature(program, index);
    check(partitaSessionGetSignature(session.get(), parts->name, &whole));
    EXPECT_EQ(parts->inputCount + parts->outputCount, 4);
    EXPECT_EQ(whole->inputCount + whole->outputCount, 2);
    EXPECT_EQ(whole->inputs[0].shape[1], 4);
  }

  Rows input({10, 20, 30, 40, 50, 60, 70, 80}), output{Vector(8)};
  PartitaCall call = {
      .structSize = sizeof(call), .inputs = &input.view, .inputCount = 1};
  std::array<int64_t, 2> sizes{};
  check(partitaSessionInferShapes(session.get(), "add", &call, sizes.data()));
  EXPECT_EQ(sizes, output.shape);
  check(tryRun(session, "add", input, output));
  EXPECT_EQ(output.values, Vector({11, 22, 33, 44, 55, 66, 77, 88}));
  EXPECT_EQ(readGlobal(session, "columns", 2), output.values);
  EXPECT_EQ(input.values, Vector({1, 2, 3, 4, 5, 6, 7, 8}));

  check(tryRun(session, "square", input, output));
  EXPECT_EQ(output.values, Vector({1, 4, 9, 16, 25, 36, 49, 64}));
  EXPECT_EQ(input.values, output.values);
  Rows small{Vector(4)};
  EXPECT_ERROR(tryRun(session, "add", small, output),
               "input 0 is 1x4xf32, but the program expects 2x4xf32");
}

/// Expects that the session has seen nothing but one call with zeros.
void expectUntouched(const Session &session) {
  EXPECT_EQ(readGlobal(session, "calls"), Vector(4, 11));
  EXPECT_EQ(run(session, "add", Vector(4, 1)), Vector({2, 3, 4, 5}));
}

TEST_P(SessionTest, SurvivesACallOverTheLimit) {
  load(accumulator, 4096);
  Session session = open();
  run(session, "add", Vector(4));
  Rows input{Vector(4000, 1)}, output{Vector(4000)};
  EXPECT_ERROR(tryRun(session, "add", input, output), "over its limit of 4096");
  expectUntouched(session);
}

TEST_P(SessionTest, CountsEachSessionAgainstTheLimit) {
  load(accumulator, 40);
  std::array sessions = {open(), open()};
  PartitaSession *third = nullptr;
  EXPECT_ERROR(partitaSessionCreate(program, parameters, nullptr, &third),
               "for the session's globals");
  sessions[0].reset();
  EXPECT_EQ(readGlobal(open(), "total"), Vector(4, 1));
}

TEST_P(SessionTest, SurvivesEveryFailedAllocation) {
  if (std::string_view(GetParam()) != "host")
    GTEST_SKIP() << "the allocator gives host memory";
  static int left = 0, live = 0;
  PartitaAllocator allocator = {
      .allocate = [](void *, int32_t, int64_t bytes) -> void * {
        return left-- <= 0 ? nullptr : (++live, std::malloc(bytes));
      },
      .deallocate = [](void *, int32_t,
                       void *data) { --live, std::free(data); }};
  load(accumulator, 0, &allocator);
  Session session;
  Rows zeros{Vector(4000)}, output{Vector(4000)};
  int failures = 0;
  for (bool isDone = false; !isDone; ++failures) {
    left = failures;
    try {
      session.reset();
      session = open();
      check(tryRun(session, "add", zeros, output));
      isDone = true;
    } catch (const Error &error) {
      ASSERT_EQ(error.code, PartitaErrorOutOfMemory);
    }
    left = INT32_MAX;
    if (session && !isDone)
      run(session, "add", Vector(4));
    if (session)
      expectUntouched(session);
  }
  EXPECT_GT(failures, 3);
  session.reset();
  partitaParametersDestroy(std::exchange(parameters, nullptr));
  EXPECT_EQ(live, 0);
}

TEST_P(SessionTest, NamesMistakesAndGoesOn) {
  load(accumulator);
  Session session = open();
  run(session, "add", Vector(4));
  Rows matrix{Vector(4)}, row(Vector(4), false), large{Vector(8)};
  EXPECT_ERROR(tryRun(session, nullptr, matrix, matrix),
               "no function 'main'; it has 'add', 'double'");
  EXPECT_ERROR(tryRun(session, "add", row, matrix), "input 0 is 4xf32");
  EXPECT_ERROR(tryRun(session, "add", matrix, large), "output 0 is 2x4xf32");
  EXPECT_ERROR(partitaSessionReadGlobal(session.get(), "totl", &row.view),
               "did you mean 'total'?");
  EXPECT_ERROR(partitaSessionWriteGlobal(session.get(), "total", &large.view),
               "is 2x4xf32, but the program expects 4xf32");
  EXPECT_ERROR(partitaParametersLoad(parameters, "absent"),
               "absent: cannot open it");
  EXPECT_ERROR(partitaParametersSet(parameters, nullptr, &row.view),
               "'name' is null");
  check(partitaParametersSet(parameters, "own", &matrix.view));
  EXPECT_ERROR(tryRun(session, "double", matrix, matrix),
               "weight 'own' is 1x4xf32");
  expectUntouched(session);
}

INSTANTIATE_TEST_SUITE_P(Targets, SessionTest, testing::Values("host", "sim"));

/// Each element goes to the one shard that its index names, and comes back.
TEST(Part, ShardsCoverTheWhole) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<int64_t> shape(1 + random() % 3);
    for (int64_t &size : shape)
      size = random() % 4;
    PartitaTensorInfo info = {
        .dtype = PartitaU8,
        .splitDimension = static_cast<int32_t>(random() % shape.size()),
        .splitCount = static_cast<int32_t>(1 + random() % 3)};
    int64_t each = shape[info.splitDimension];
    shape[info.splitDimension] *= info.splitCount;
    int64_t stride = std::reduce(shape.begin() + info.splitDimension + 1,
                                 shape.end(), int64_t{1}, std::multiplies());
    std::vector<char> whole(getByteSize(shape, PartitaU8).value_or(0)),
        joined(whole.size());
    std::iota(whole.begin(), whole.end(), 0);
    for (; info.splitIndex < info.splitCount; ++info.splitIndex) {
      Part part(info, shape);
      std::vector<char> shard(part.getBytes());
      part.gather(whole.data(), shard.data());
      for (char index : shard)
        ASSERT_EQ(index / stride / each % info.splitCount, info.splitIndex);
      part.scatter(shard.data(), joined.data());
    }
    ASSERT_EQ(joined, whole);
  }
}

} // namespace
} // namespace partita::tools
