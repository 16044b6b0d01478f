//===- ProgramTest.cpp - Loading programs and checking calls --------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include <functional>
#include <random>

namespace partita::test {
namespace {
using format::ExprKind;

class ProgramTest : public RuntimeTest {};

std::string load(const std::string &file) {
  PartitaProgram *program = nullptr;
  std::string error =
      consume(partitaProgramLoad(file.data(), file.size(), &program));
  partitaProgramDestroy(program);
  return error;
}

TEST_F(ProgramTest, DescribesItself) {
  ProgramBuilder b = buildTwoStages("sim");
  b.copy({1}, b.weight("tied", 0), b.temporary(1));
  b.function.weights[0]->shape = {
      b.combine(ExprKind::Max, b.constant(2), b.constant(3))};
  std::string file = format::serialize(b.program);
  PartitaProgram *program = nullptr;
  ASSERT_EQ(consume(partitaProgramLoad(file.data(), file.size(), &program)),
            "");
  EXPECT_STREQ(partitaProgramGetTarget(program), "cuda");
  EXPECT_STREQ(partitaProgramGetChip(program), "sm_80");
  EXPECT_STREQ(partitaProgramGetSource(program), "the source");
  EXPECT_EQ(partitaProgramGetSignature(program, 1), nullptr);
  const PartitaSignature &signature = *partitaProgramGetSignature(program, 0);
  EXPECT_EQ(signature.deviceCount, 2);
  EXPECT_STREQ(signature.symbols[0].name, "n");
  EXPECT_EQ(signature.inputs[0].shape[0], PARTITA_DYNAMIC);
  ASSERT_EQ(signature.weightCount, 3);
  EXPECT_EQ(signature.weights[0].shape[0], 3);
  EXPECT_EQ(signature.weights[2].device, 0);
  ASSERT_EQ(signature.weights[2].userCount, 1);
  EXPECT_EQ(signature.weights[2].users[0], 1);
  partitaProgramDestroy(program);
}

TEST_F(ProgramTest, RefusesEveryTruncationAndFlippedByte) {
  std::string file = format::serialize(buildTwoStages("sim").program);
  for (size_t position = 0; position < file.size(); ++position) {
    std::string damaged = file;
    damaged[position] ^= 0x10;
    bool isVersion = position / 4 == offsetof(format::Header, version) / 4;
    ASSERT_TRUE(contains(load(damaged),
                         isVersion ? "format version" : "invalid program: "))
        << position;
    ASSERT_TRUE(contains(load(file.substr(0, position)), "invalid program: "))
        << position;
  }
}

/// With the checksum made right, only the verifier stands in the way.
TEST_F(ProgramTest, SurvivesRandomPayloads) {
  ProgramBuilder b = buildTwoStages("sim");
  b.program.binaries[0]->ptx.clear();
  std::string payload =
      format::serialize(b.program).substr(sizeof(format::Header));
  std::mt19937 random(0);
  int refused = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    std::string damaged = payload;
    for (int change = 0; change <= trial % 3; ++change)
      damaged[random() % damaged.size()] =
          static_cast<char>(random() % (trial % 2 ? 256 : 8));
    refused += !load(format::wrapPayload(damaged)).empty();
  }
  EXPECT_GT(refused, 10000);
}

TEST_F(ProgramTest, AnotherVersionStillGivesItsOrigin) {
  ProgramBuilder b = buildTwoStages("sim");
  b.program.options = {"freeze=true"};
  std::string file = format::serialize(b.program);
  for (char version : {1, 3}) {
    file[offsetof(format::Header, version)] = version;
    PartitaProgram *program = nullptr;
    PartitaError *error =
        partitaProgramLoad(file.data(), file.size(), &program);
    ASSERT_NE(error, nullptr);
    EXPECT_EQ(partitaErrorGetCode(error), PartitaErrorFormatVersion);
    EXPECT_TRUE(
        contains(consume(error), "but this runtime reads 2; compile it again"));

    PartitaOrigin *origin = nullptr;
    ASSERT_EQ(consume(partitaOriginRead(file.data(), file.size(), &origin)),
              "");
    EXPECT_EQ(origin->formatVersion, version);
    EXPECT_STREQ(origin->target, "cuda");
    EXPECT_STREQ(origin->source, "the source");
    EXPECT_EQ(std::vector<std::string>(origin->options,
                                       origin->options + origin->optionCount),
              version == 1 ? std::vector<std::string>() : b.program.options);
    partitaOriginDestroy(origin);
  }
}

TEST_F(ProgramTest, NamesEachMistakeInChannelsAndGlobals) {
  auto check = [](auto damage, const char *message) {
    ProgramBuilder b("sim", 3);
    b.collective(format::CollectiveKind::AllReduce, {b.input(0), b.input(1)},
                 {b.output(0), b.output(1)});
    b.weight("count", 0);
    b.function.weights[0]->global = true;
    format::GlobalT global{
        .name = "count", .dtype = format::DType::F32, .shape = {4}};
    damage(b.function, global);
    b.program.globals.push_back(std::make_unique<format::GlobalT>(global));
    EXPECT_TRUE(contains(load(format::serialize(b.program)), message));
  };
  check([](auto &f, auto &) { f.channels.clear(); }, "channel 0 is out of");
  check([](auto &f, auto &) { f.channels[0]->devices[1] = 0; },
        "a channel lists device 0 twice");
  check([](auto &f, auto &) { f.channels[0]->devices[1] = 2; },
        "a collective on device 2 uses a buffer of device 1");
  check([](auto &f, auto &) { f.channels[0]->spans_processes = true; },
        "a channel has 2 devices");
  check([](auto &f, auto &) { f.steps[0]->device = 2; },
        "a step of device 2, which its channel lacks");
  check([](auto &f,
           auto &) { f.steps[0]->action.AsCollective()->fallback.clear(); },
        "a collective within a process needs a fallback");
  check(
      [](auto &f, auto &) {
        f.steps[0]->action.AsCollective()->fallback[0]->device = 2;
      },
      "only launches, copies and events of its channel's devices");
  check(
      [](auto &f, auto &) {
        f.steps.push_back(std::make_unique<format::StepT>());
        f.steps.back()->action.Set(format::WaitT{});
      },
      "event 0 is awaited before it is recorded");
  check([](auto &f, auto &) { f.inputs[1]->position = 2; },
        "position 2 is out of order");
  check([](auto &, auto &g) { g.name = "other"; },
        "no global of the name and type of 'count'");
  check([](auto &, auto &g) { g.shape = {-1}; }, "has an impossible shape");
  check([](auto &, auto &g) { g.value.resize(8); },
        "has 8 bytes, but its type has 16");
}

TEST_F(ProgramTest, NamesEachMistakeInASchedule) {
  using Change = std::function<void(format::FunctionT &)>;
  std::vector<std::pair<Change, std::string>> cases = {
      {[](auto &f) { std::swap(f.steps[1], f.steps[2]); },
       "event 0 is awaited before it is recorded"},
      {[](auto &f) { f.steps[4]->action.AsRecord()->event = 0; },
       "event 0 is recorded twice"},
      {[](auto &f) { f.steps[0]->device = 1; },
       "a launch of 'add' on device 1 uses a buffer of device 0"},
      {[](auto &f) { f.steps[0]->device = 2; },
       "device 2 is out of range; there are 2"},
      {[](auto &f) { f.steps[0]->action.AsLaunch()->sizes.clear(); },
       "a launch of 'add' passes too few sizes"},
      {[](auto &f) { f.steps[0]->action.Reset(); },
       "a step has no known action"},
      {[](auto &f) { f.steps[3]->action.AsCopy()->destination = 3; },
       "a copy writes to a read-only buffer"},
      {[](auto &f) { f.exprs[0] = {ExprKind::Add, 0, 1, 0}; },
       "expression 0 precedes its operands"},
      {[](auto &f) { f.symbols.clear(); },
       "an expression uses an undeclared symbol"},
      {[](auto &f) { f.prepare = std::move(f.steps); },
       "a step that prepares weights uses an input or output"},
      {[](auto &f) { f.arena_sizes[1] = 0; },
       "buffer 1 is misaligned or outside its arena"},
      {[](auto &f) { f.steps[3]->action.AsCopy()->source_offset = 1; },
       "a copy overruns buffer 0"},
  };
  for (const auto &[change, message] : cases) {
    ProgramBuilder b = buildTwoStages("sim");
    change(b.function);
    EXPECT_EQ(runTwoStages(Loaded(b), 4), "invalid program: " + message);
  }
}

TEST_F(ProgramTest, RefusesAnotherTargetOrFunction) {
  ProgramBuilder b = buildTwoStages("host");
  EXPECT_TRUE(contains(Loaded(b, {.target = "sim"}).error,
                       "compiled for host and cannot run on sim"));
  EXPECT_EQ(Loaded(b, {.target = "tpu"}).error,
            "unknown target 'tpu'; use host, cuda or sim");
  EXPECT_EQ(Loaded(b, {.function = "f"}).error,
            "the program has no function 'f'; it has 'main'");
}

TEST_F(ProgramTest, TakesOptionsThatEndBeforeTheParameters) {
  std::string file = format::serialize(buildTwoStages("host").program);
  PartitaProgram *program = nullptr;
  ASSERT_EQ(consume(partitaProgramLoad(file.data(), file.size(), &program)),
            "");
  PartitaExecutableOptions options{
      .structSize = offsetof(PartitaExecutableOptions, parameters),
      .parameters = reinterpret_cast<PartitaParameters *>(&file)};
  PartitaExecutable *executable = nullptr;
  EXPECT_EQ(consume(partitaExecutableCreate(program, &options, &executable)),
            "");
  partitaExecutableDestroy(executable);
  --options.structSize;
  EXPECT_TRUE(
      contains(consume(partitaExecutableCreate(program, &options, &executable)),
               "the structSize of 'options'"));
  partitaProgramDestroy(program);
}

TEST_F(ProgramTest, NamesEachMistakeInACall) {
  using Change = std::function<void(Call &)>;
  std::vector<std::pair<Change, std::string>> cases = {
      {[](Call &c) { c.call.inputCount = 0; }, "@main has 1 input, but got 0"},
      {[](Call &c) { c.call.weights = nullptr; },
       "@main has 2 weights, but got 0"},
      {[](Call &c) { c.call.structSize = 0; }, "the structSize of 'call' is 0"},
      {[](Call &c) { c.tensors[0].dtype = PartitaI64; },
       "input 0 is 4xi64, but @main expects ?xf32"},
      {[](Call &c) { c.tensors[0].rank = 0; },
       "input 0 is f32, but @main expects ?xf32"},
      {[](Call &c) { c.tensors[0].rank = -1; },
       "input 0 has an invalid element type, rank or shape"},
      {[](Call &c) { c.sizes[0] = 1 << 25; },
       "input 0 makes 'n' 33554432, but @main was compiled for [0, 16777216]"},
      {[](Call &c) { c.sizes[3] = 3; },
       "weight 'b' is 3xf32, but @main expects ?xf32, where dimension 0 is n = "
       "4"},
      {[](Call &c) { c.tensors[1].data = nullptr; }, "output 0 has no data"},
      {[](Call &c) {
         c.tensors[2].data = static_cast<char *>(c.tensors[2].data) + 1;
       },
       "weight 'a' is not aligned to its elements"},
      {[](Call &c) { c.tensors[1].memory = PartitaMemoryMappedFile; },
       "output 0 is written to"},
  };
  Loaded loaded(buildTwoStages("host"));
  for (const auto &[change, message] : cases) {
    Vector x(4), y(4);
    Call call({x}, {y}, {x, x});
    change(call);
    EXPECT_TRUE(contains(loaded.run(call), message));
    EXPECT_EQ(runTwoStages(loaded, 4), "");
  }
}

TEST_F(ProgramTest, ChecksConditionsOnNegativeSymbols) {
  ProgramBuilder b("host", 1);
  b.input(0);
  uint32_t wraps = b.combine(ExprKind::FloorDiv, b.symbol("shift", -9, 9), b.n);
  b.function.conditions.emplace_back(new format::ConditionT{
      {}, b.combine(ExprKind::Add, wraps, b.constant(1)), "it shifts too far"});
  Loaded loaded(b);
  auto run = [&](int64_t size, int64_t shift) {
    Vector x(size);
    Call call({x}, {});
    std::array symbols = {size, shift};
    call.call.symbols = symbols.data();
    return loaded.run(call);
  };
  EXPECT_EQ(run(2, -1), "");
  EXPECT_EQ(run(0, -9), "");
  EXPECT_EQ(run(2, -3), "it shifts too far; in this call n = 2, shift = -3");
}

TEST_F(ProgramTest, SolvesSymbolsFromShapes) {
  ProgramBuilder b("host", 1);
  uint32_t past = b.symbol("past", 0, 100), given = b.symbol("given", 1, 100);
  for (uint32_t size :
       {b.combine(ExprKind::Add, past, b.n),
        b.combine(ExprKind::Add, b.vectorBytes, b.constant(1))}) {
    b.input(0);
    b.function.inputs.back()->shape = {size};
  }
  b.output(0);
  b.function.outputs[0]->shape = {b.n, past,
                                  b.combine(ExprKind::Mul, given, past)};
  Loaded loaded(b);

  Vector total(10), scaled(13);
  Call call({total, scaled}, {});
  std::array<int64_t, 3> shape = {},
                         symbols = {PARTITA_UNKNOWN, PARTITA_UNKNOWN, 2};
  auto infer = [&] {
    return consume(partitaExecutableInferShapes(loaded.executable, &call.call,
                                                shape.data()));
  };
  EXPECT_EQ(
      infer(),
      "the shapes of the inputs do not determine 'given'; give its value");
  call.call.symbols = symbols.data();
  EXPECT_EQ(infer(), "");
  EXPECT_EQ(shape, (std::array<int64_t, 3>{3, 7, 14}));
  call.sizes[1] = 12;
  EXPECT_EQ(infer(), "input 1 is 12xf32, but @main expects ?xf32, where "
                     "dimension 0 is n * 4 + 1");
  symbols[2] = 0;
  EXPECT_EQ(infer(),
            "the call makes 'given' 0, but @main was compiled for [1, 100]");
}

} // namespace
} // namespace partita::test
