//===- ProgramBuilder.cpp - Programs written by hand ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ProgramBuilder.h"

#include <fstream>
#include <iterator>

namespace partita::test {
using namespace format;

static constexpr int64_t threadsPerBlock = 64;

/// `add` traps unless its buffers are aligned as kernels may expect.
static constexpr const char *ptx = R"(
.version 7.0
.target sm_80
.address_size 64
.visible .entry add(.param .u64 a, .param .u64 b, .param .u64 sum, .param .u64 n) {
  .reg .pred %p; .reg .b32 %r<3>; .reg .b64 %d<6>; .reg .f32 %f<2>;
  mov.u32 %r0, %ctaid.x; mov.u32 %r1, %tid.x; mad.lo.u32 %r2, %r0, 64, %r1;
  cvt.u64.u32 %d0, %r2; ld.param.u64 %d1, [n]; setp.ge.u64 %p, %d0, %d1;
  @%p ret;
  ld.param.u64 %d2, [a]; ld.param.u64 %d3, [b]; ld.param.u64 %d4, [sum];
  or.b64 %d5, %d2, %d3; or.b64 %d5, %d5, %d4; and.b64 %d5, %d5, 15;
  setp.ne.u64 %p, %d5, 0;
  @%p trap;
  shl.b64 %d0, %d0, 2;
  add.u64 %d2, %d2, %d0; add.u64 %d3, %d3, %d0; add.u64 %d4, %d4, %d0;
  ld.global.f32 %f0, [%d2]; ld.global.f32 %f1, [%d3]; add.f32 %f0, %f0, %f1;
  st.global.f32 [%d4], %f0;
  ret;
}
.visible .entry rejectNegative(.param .u64 a, .param .u64 status, .param .u64 n) {
  .reg .pred %p; .reg .b32 %r<3>; .reg .b64 %d<4>; .reg .f32 %f;
  mov.u32 %r0, %ctaid.x; mov.u32 %r1, %tid.x; mad.lo.u32 %r2, %r0, 64, %r1;
  cvt.u64.u32 %d0, %r2; ld.param.u64 %d1, [n]; setp.ge.u64 %p, %d0, %d1;
  @%p ret;
  ld.param.u64 %d2, [a]; ld.param.u64 %d3, [status];
  shl.b64 %d0, %d0, 2; add.u64 %d2, %d2, %d0; ld.global.f32 %f, [%d2];
  setp.lt.f32 %p, %f, 0f00000000; mov.u32 %r0, 1;
  @%p st.global.u32 [%d3], %r0;
  ret;
}
)";

template <typename T>
static T &append(std::vector<std::unique_ptr<T>> &list) {
  return *list.emplace_back(std::make_unique<T>());
}

ProgramBuilder::ProgramBuilder(const std::string &target, uint32_t deviceCount)
    : function(append(program.functions)) {
  program.source = "the source";
  BinaryT &binary = append(program.binaries);
  if (target == "host") {
    program.target = "host";
    program.chip = "generic";
    std::ifstream file(PARTITA_TEST_KERNELS, std::ios::binary);
    binary.object.assign(std::istreambuf_iterator<char>(file), {});
  } else {
    program.target = "cuda";
    program.chip = "sm_80";
    binary.ptx = ptx;
  }
  function.name = "main";
  function.device_count = deviceCount;
  function.arena_sizes.assign(deviceCount, constant(0));
  n = symbol("n", 0, 1 << 24);
  vectorBytes = combine(ExprKind::Mul, n, constant(sizeof(float)));
}

uint32_t ProgramBuilder::constant(int64_t value) {
  function.exprs.emplace_back(ExprKind::Constant, 0, 0, value);
  return function.exprs.size() - 1;
}

uint32_t ProgramBuilder::symbol(const std::string &name, int64_t lower,
                                int64_t upper) {
  function.exprs.emplace_back(ExprKind::Symbol, 0, 0, function.symbols.size());
  append(function.symbols) = {{}, name, lower, upper};
  return function.exprs.size() - 1;
}

uint32_t ProgramBuilder::combine(ExprKind kind, uint32_t lhs, uint32_t rhs) {
  function.exprs.emplace_back(kind, lhs, rhs, 0);
  return function.exprs.size() - 1;
}

uint32_t ProgramBuilder::addBuffer(BufferT buffer) {
  append(function.buffers) = std::move(buffer);
  return function.buffers.size() - 1;
}

uint32_t ProgramBuilder::addTensor(BufferKind kind,
                                   std::vector<std::unique_ptr<TensorT>> &list,
                                   int32_t device) {
  uint32_t index = list.size();
  append(list) = {
      .dtype = DType::F32, .shape = {n}, .device = device, .position = index};
  return addBuffer({.kind = kind, .index = index});
}

uint32_t ProgramBuilder::input(int32_t device, bool mutated) {
  uint32_t buffer = addTensor(BufferKind::Input, function.inputs, device);
  function.inputs.back()->mutated = mutated;
  return buffer;
}

uint32_t ProgramBuilder::output(int32_t device) {
  return addTensor(BufferKind::Output, function.outputs, device);
}

uint32_t ProgramBuilder::weight(const std::string &name, int32_t device) {
  uint32_t buffer = addTensor(BufferKind::Weight, function.weights, device);
  function.weights.back()->name = name;
  return buffer;
}

uint32_t ProgramBuilder::temporary(int32_t device, int64_t count) {
  uint32_t offset = function.arena_sizes[device];
  uint32_t units = combine(ExprKind::FloorDiv,
                           combine(ExprKind::Add, n, constant(3)), constant(4));
  uint32_t padded = combine(ExprKind::Mul, units, constant(16 * count));
  function.arena_sizes[device] = combine(ExprKind::Add, offset, padded);
  return addBuffer({.kind = BufferKind::Arena,
                    .device = device,
                    .offset = offset,
                    .size = count == 1 ? vectorBytes : padded});
}

uint32_t ProgramBuilder::scratch(int32_t device, int64_t bytes) {
  return addBuffer({.kind = BufferKind::Scratch,
                    .device = device,
                    .offset = function.arena_sizes[device],
                    .size = constant(bytes)});
}

uint32_t ProgramBuilder::persistent(int32_t device, const std::string &key) {
  return addBuffer({.kind = BufferKind::Persistent,
                    .device = device,
                    .size = vectorBytes,
                    .key = key});
}

uint32_t ProgramBuilder::constantVector(int32_t device,
                                        const std::vector<float> &values) {
  const auto *bytes = reinterpret_cast<const uint8_t *>(values.data());
  return addBuffer({.kind = BufferKind::Constant,
                    .device = device,
                    .data = {bytes, bytes + values.size() * sizeof(float)}});
}

uint32_t ProgramBuilder::status(int32_t device, const std::string &message) {
  return addBuffer(
      {.kind = BufferKind::Status, .device = device, .message = message});
}

template <typename Action>
void ProgramBuilder::addStep(Lane lane, Action action) {
  StepT &step = append(function.steps);
  step.device = lane.device;
  step.stream = lane.stream;
  step.action.Set(std::move(action));
}

uint32_t ProgramBuilder::addKernel(const std::string &name) {
  int64_t perBlock = program.target == "host" ? 1 : threadsPerBlock;
  KernelT &kernel = append(function.kernels);
  kernel.name = name;
  kernel.exprs = {
      {ExprKind::Symbol, 0, 0, 0},   {ExprKind::Constant, 0, 0, perBlock - 1},
      {ExprKind::Add, 0, 1, 0},      {ExprKind::Constant, 0, 0, perBlock},
      {ExprKind::FloorDiv, 2, 3, 0}, {ExprKind::Constant, 0, 0, 4}};
  append(kernel.variants) = {.guard = 5,
                             .symbol = name,
                             .grid = {4},
                             .block = {threadsPerBlock},
                             .scratch = 5};

  return function.kernels.size() - 1;
}

void ProgramBuilder::collective(CollectiveKind kind,
                                const std::vector<uint32_t> &inputs,
                                const std::vector<uint32_t> &outputs,
                                int32_t firstDevice) {
  CollectiveT action;
  action.channel = function.channels.size();
  action.kind = kind;
  action.dtype = DType::F32;
  action.counts = {n};
  action.inputs = inputs;
  action.outputs = outputs;
  std::vector<uint32_t> &devices = append(function.channels).devices;
  for (int32_t rank = 0; rank < std::ssize(inputs); ++rank)
    devices.push_back(firstDevice + rank);

  // The steps between the two swaps are the fallback's.
  action.fallback.swap(function.steps);
  auto meet = [&] {
    order({devices[0]}, {devices[1]});
    order({devices[1]}, {devices[0]});
  };
  auto getOffset = [&](bool isPart, int64_t rank) {
    return combine(ExprKind::Mul, vectorBytes, constant(isPart ? rank : 0));
  };
  bool gathers = kind == CollectiveKind::AllGather;
  meet();
  for (int rank : {0, 1}) {
    std::vector<uint32_t> parts;
    for (int peer : {0, 1}) {
      parts.push_back(gathers ? outputs[rank] : temporary(firstDevice + rank));
      addStep({devices[rank]},
              CopyT{{},
                    inputs[peer],
                    getOffset(kind == CollectiveKind::ReduceScatter, rank),
                    parts.back(),
                    getOffset(gathers, peer),
                    vectorBytes});
    }
    if (!gathers)
      launch({devices[rank]}, "add", {parts[0], parts[1], outputs[rank]});
  }
  meet();
  action.fallback.swap(function.steps);
  addStep({devices.front()}, std::move(action));
}

void ProgramBuilder::launch(Lane lane, const std::string &kernel,
                            std::vector<uint32_t> buffers,
                            const std::vector<uint32_t> &sizes) {
  LaunchT launch{
      .kernel = addKernel(kernel), .buffers = std::move(buffers), .sizes = {n}};
  launch.sizes.insert(launch.sizes.end(), sizes.begin(), sizes.end());
  addStep(lane, std::move(launch));
}

void ProgramBuilder::copy(Lane lane, uint32_t source, uint32_t destination) {
  uint32_t zero = constant(0);
  addStep(lane, CopyT{{}, source, zero, destination, zero, vectorBytes});
}

void ProgramBuilder::sumOverProcesses(Lane lane,
                                      const std::vector<uint32_t> &buffers) {
  CollectiveT action;
  action.channel = function.channels.size();
  action.dtype = DType::F32;
  action.counts.assign(buffers.size(), n);
  action.inputs = action.outputs = buffers;
  addStep(lane, std::move(action));
  append(function.channels) = {.devices = {lane.device},
                               .spans_processes = true};
}

void ProgramBuilder::order(Lane earlier, Lane later) {
  addStep(earlier, RecordT{{}, eventCount});
  addStep(later, WaitT{{}, eventCount++});
}

ProgramBuilder buildTwoStages(const std::string &target) {
  ProgramBuilder b(target, 2);
  uint32_t first = b.temporary(0), arrived = b.temporary(1),
           second = b.temporary(1);
  b.launch({0}, "add", {b.input(0), b.weight("a", 0), first});
  b.order({0}, {0, 1});
  b.copy({0, 1}, first, arrived);
  b.order({0, 1}, {1});
  b.launch({1}, "add", {arrived, b.weight("b", 1), second});
  b.order({1}, {0, 1});
  b.copy({0, 1}, second, b.output(0));
  return b;
}

} // namespace partita::test
