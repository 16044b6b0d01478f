//===- Harness.cpp - Drives the runtime's C API in tests ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include <numeric>

namespace partita::test {

std::string consume(PartitaError *error) {
  std::string message = error ? partitaErrorGetMessage(error) : "";
  partitaErrorDestroy(error);
  return message;
}

Vector count(size_t size, float first) {
  Vector values(size);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Call::Call(const Vectors &inputs, const Vectors &outputs,
           const Vectors &weights, PartitaMemory memory) {
  sizes.reserve(inputs.size() + outputs.size() + weights.size());
  for (const Vectors *list : {&inputs, &outputs, &weights})
    for (std::span<float> values : *list)
      tensors.push_back({values.data(), &sizes.emplace_back(values.size()), 1,
                         PartitaF32, memory});
  call = {.structSize = sizeof(call),
          .inputs = tensors.data(),
          .outputs = tensors.data() + inputs.size(),
          .weights = tensors.data() + inputs.size() + outputs.size(),
          .inputCount = static_cast<int32_t>(inputs.size()),
          .outputCount = static_cast<int32_t>(outputs.size()),
          .weightCount = static_cast<int32_t>(weights.size())};
}

Loaded::Loaded(const ProgramBuilder &builder,
               PartitaExecutableOptions options) {
  std::string file = format::serialize(builder.program);
  PartitaProgram *program = nullptr;
  error = consume(partitaProgramLoad(file.data(), file.size(), &program));
  options.structSize = sizeof(options);
  if (!options.target && !options.parameters &&
      builder.program.target == "cuda")
    options.target = "sim";
  if (program)
    error = consume(partitaExecutableCreate(program, &options, &executable));
  partitaProgramDestroy(program);
}

std::string
Loaded::getText(decltype(partitaExecutableWriteTrace) *write) const {
  std::string text;
  auto append = [](const char *piece, size_t size, void *text) {
    static_cast<std::string *>(text)->append(piece, size);
  };
  EXPECT_EQ(consume(write(executable, append, &text)), "");
  return text;
}

std::string runTwoStages(const Loaded &loaded, size_t size,
                         PartitaMemory memory) {
  // The weights live at reused addresses, so each call is of a new version.
  static std::atomic<uint64_t> version = 0;
  Vector x = count(size), a(size, 10), b(size, 100), y(size);
  Call call({x}, {y}, {a, b}, memory);
  call.call.weightsVersion = ++version;
  std::string error = loaded.run(call);
  if (error.empty())
    EXPECT_TRUE(y == count(size, 110));
  return error;
}

CallCounts takeCalls() {
  CallCounts calls;
  SIM(partitaSimTakeCalls)(
      [](const char *name, uint64_t count, void *calls) {
        (*static_cast<CallCounts *>(calls))[name] = count;
      },
      &calls);
  return calls;
}

Client::Client(int gpuCount) : streams(gpuCount), contexts(gpuCount) {
  callDriver("cuInit", 0);
  for (int gpu = 0; gpu < gpuCount; ++gpu) {
    callDriver("cuDevicePrimaryCtxRetain", &contexts[gpu], gpu);
    callDriver("cuCtxSetCurrent", contexts[gpu]);
    callDriver("cuStreamCreate", &streams[gpu], /*nonBlocking=*/1);
  }
}

Client::~Client() {
  for (float *address : allocations)
    callDriver("cuMemFree_v2", address);
  for (int gpu = 0; gpu < std::ssize(contexts); ++gpu) {
    callDriver("cuStreamDestroy_v2", streams[gpu]);
    callDriver("cuDevicePrimaryCtxRelease_v2", gpu);
  }
  callDriver("cuCtxSetCurrent", nullptr);
}

std::span<float> Client::upload(int gpu, const Vector &values) {
  size_t bytes = values.size() * sizeof(float);
  float *&address = allocations.emplace_back();
  callDriver("cuCtxSetCurrent", contexts[gpu]);
  callDriver("cuMemAlloc_v2", &address, bytes);
  callDriver("cuMemcpyHtoDAsync_v2", address, values.data(), bytes,
             streams[gpu]);
  return {address, values.size()};
}

Vector Client::download(int gpu, std::span<float> values) const {
  Vector result(values.size());
  callDriver("cuCtxSetCurrent", contexts[gpu]);
  callDriver("cuMemcpyDtoHAsync_v2", result.data(), values.data(),
             values.size_bytes(), streams[gpu]);
  callDriver("cuStreamSynchronize", streams[gpu]);
  return result;
}

Owners::Owners(const std::string &target, Client *client,
               const std::vector<int64_t> &limits)
    : client(client) {
  PartitaAllocator allocator{
      this,
      [](void *self, int32_t device, int64_t bytes) {
        return static_cast<Owners *>(self)->allocate(device, bytes);
      },
      [](void *self, int32_t device, void *data) {
        static_cast<Owners *>(self)->deallocate(device, data);
      }};
  PartitaDevicesOptions options{.structSize = sizeof(options),
                                .target = target.c_str(),
                                .memoryLimits = limits.data(),
                                .memoryLimitCount =
                                    static_cast<int32_t>(limits.size()),
                                .allocator = &allocator};
  PartitaDevices *devices = nullptr;
  EXPECT_EQ(consume(partitaDevicesCreate(&options, &devices)), "");
  EXPECT_EQ(consume(partitaParametersCreate(devices, &parameters)), "");
  partitaDevicesDestroy(devices);
}

Owners::~Owners() {
  partitaParametersDestroy(parameters);
  EXPECT_TRUE(loans.empty());
  for (void *block : blocks)
    client ? callDriver("cuMemFree_v2", block) : std::free(block);
}

void Owners::scribble(int32_t device, void *data, int64_t bytes) const {
  if (!client || isQuiet)
    return;
  void *popped = nullptr;
  callDriver("cuCtxPushCurrent_v2", client->contexts[device]);
  callDriver("cuMemsetD8Async", data, 0xff, bytes, client->streams[device]);
  callDriver("cuCtxPopCurrent_v2", &popped);
}

void *Owners::allocate(int32_t device, int64_t bytes) {
  if (onAllocate)
    onAllocate();
  std::lock_guard lock(mutex);
  if (++allocations == failAt)
    return nullptr;
  void *data = nullptr, *popped = nullptr;
  if (client) {
    callDriver("cuCtxPushCurrent_v2", client->contexts[device]);
    callDriver("cuMemAlloc_v2", &data, bytes);
    callDriver("cuCtxPopCurrent_v2", &popped);
  } else {
    data = std::malloc(bytes);
  }
  scribble(device, data, bytes);
  loans[{device, data}] = bytes;
  return blocks.emplace_back(data);
}

void Owners::deallocate(int32_t device, void *data) {
  std::lock_guard lock(mutex);
  auto loan = loans.extract({device, data});
  ASSERT_TRUE(loan);
  scribble(device, data, loan.mapped());
}

int64_t Owners::getLent(int32_t device) const {
  std::lock_guard lock(mutex);
  int64_t total = 0;
  for (const auto &[block, bytes] : loans)
    total += block.first == device ? bytes : 0;
  return total;
}

void RuntimeTest::SetUp() {
  setenv("PARTITA_NUM_THREADS", "4", /*replace=*/1);
  setenv("PARTITA_CUDA_GRAPHS", "strict", /*replace=*/1);
  setenv("PARTITA_CUBLASLT", "strict", /*replace=*/1);
  setenv("PARTITA_NCCL", "strict", /*replace=*/1);
  configure({});
}

void RuntimeTest::configure(
    const std::map<std::string, std::string> &settings) {
  for (std::string name : {"DEVICES", "CHIP", "MEMORY", "PEER", "FAIL_AT",
                           "NCCL", "NCCL_FAIL_AT", "CUBLASLT"})
    unsetenv(("PARTITA_SIM_" + name).c_str());
  for (const auto &[name, value] : settings)
    setenv(("PARTITA_SIM_" + name).c_str(), value.c_str(), /*replace=*/1);
  SIM(partitaSimReset)();
}

void RuntimeTest::expectNothingLive() {
  PartitaSimResources live{};
  SIM(partitaSimLiveResources)(&live);
  EXPECT_EQ(live.contexts, 0U);
  EXPECT_EQ(live.streams, 0U);
  EXPECT_EQ(live.events, 0U);
  EXPECT_EQ(live.modules, 0U);
  EXPECT_EQ(live.deviceAllocations, 0U);
  EXPECT_EQ(live.hostAllocations, 0U);
  EXPECT_EQ(live.adoptions, 0U);
  EXPECT_EQ(live.communicators, 0U);
  EXPECT_EQ(SIM(partitaSimLiveGraphs)(), 0U);
  EXPECT_EQ(SIM(partitaSimLiveBlasLtObjects)(), 0U);
}

testing::AssertionResult contains(const std::string &text,
                                  const std::string &part) {
  if (text.find(part) != std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << '"' << text << "\" lacks \"" << part << '"';
}

} // namespace partita::test
