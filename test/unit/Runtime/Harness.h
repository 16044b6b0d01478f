//===- Harness.h - Drives the runtime's C API in tests --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TEST_UNIT_RUNTIME_HARNESS_H
#define TEST_UNIT_RUNTIME_HARNESS_H

#include "ProgramBuilder.h"
#include "Runtime/Installation.h"
#include "Simulator/Extensions.h"

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <mutex>
#include <span>

namespace partita::test {

using Vector = std::vector<float>;

#define SIM(name)                                                              \
  reinterpret_cast<decltype(&name)>(dlsym(runtime::openSimulator(), #name))

/// Returns the message of an error, or "" for none.
std::string consume(PartitaError *error);

/// Returns first, first + 1, and so on.
Vector count(size_t size, float first = 0);

/// The arguments of a call on vectors that the test owns.
class Call {
public:
  using Vectors = std::vector<std::span<float>>;
  Call(const Vectors &inputs, const Vectors &outputs,
       const Vectors &weights = {}, PartitaMemory memory = PartitaMemoryDevice);
  Call(const Call &) = delete;

  /// Inputs, then outputs, then weights.
  std::vector<PartitaTensor> tensors;
  std::vector<int64_t> sizes;
  PartitaCall call;
};

/// A program loaded onto its target, which for CUDA is the simulator.
class Loaded {
public:
  explicit Loaded(const ProgramBuilder &builder,
                  PartitaExecutableOptions options = {});
  Loaded(const Loaded &) = delete;
  ~Loaded() { partitaExecutableDestroy(executable); }

  /// Returns the error of loading or running, or "".
  std::string run(const Call &call) const {
    return executable ? consume(partitaExecutableRun(executable, &call.call))
                      : error;
  }
  /// Returns the trace or the drawing.
  std::string getText(decltype(partitaExecutableWriteTrace) *write) const;
  std::string getFallbacks() const {
    return getText(partitaExecutableWriteFallbacks);
  }
  int64_t get(int32_t device, PartitaStatistic statistic) const {
    return partitaExecutableGetStatistic(executable, device, statistic);
  }

  PartitaExecutable *executable = nullptr;
  std::string error;
};

/// Runs buildTwoStages's program, and checks the result unless it returns an
/// error.
std::string runTwoStages(const Loaded &loaded, size_t size,
                         PartitaMemory memory = PartitaMemoryDevice);

/// Calls the simulator as a client of the driver API would.
template <typename... Arguments>
void callDriver(const char *name, Arguments... arguments) {
  auto *function = reinterpret_cast<int (*)(Arguments...)>(
      dlsym(runtime::openSimulator(), name));
  ASSERT_EQ(function(arguments...), 0) << name;
}

using CallCounts = std::map<std::string, uint64_t>;

/// Returns the simulator's calls since the last time, by name.
CallCounts takeCalls();

/// Owns a stream and memory on each simulated GPU, as PyTorch does on real
/// ones.
class Client {
public:
  explicit Client(int gpuCount);
  Client(const Client &) = delete;
  ~Client();

  /// Does not wait for the copy.
  std::span<float> upload(int gpu, const Vector &values);
  Vector download(int gpu, std::span<float> values) const;

  std::vector<void *> streams, contexts;

private:
  std::vector<float *> allocations;
};

/// Devices and parameters whose memory comes from a caching allocator. Given a
/// client, its streams write to each block just before and after the loan, so
/// the simulator faults unless the runtime orders its own work between those.
class Owners {
public:
  explicit Owners(const std::string &target, Client *client = nullptr,
                  const std::vector<int64_t> &limits = {});
  Owners(const Owners &) = delete;
  ~Owners();

  PartitaExecutableOptions getOptions() const {
    return {.parameters = parameters};
  }
  int64_t getBytes(int32_t device) const {
    return partitaParametersGetBytes(parameters, device);
  }
  /// Returns what the allocator has lent on a device.
  int64_t getLent(int32_t device) const;

  PartitaParameters *parameters = nullptr;
  int allocations = 0;
  /// Counted from 1, the allocation that finds no room.
  int failAt = 0;
  /// Whether the client's streams leave blocks alone, as they must in a
  /// capture.
  bool isQuiet = false;
  std::function<void()> onAllocate;

private:
  void *allocate(int32_t device, int64_t bytes);
  void deallocate(int32_t device, void *data);
  void scribble(int32_t device, void *data, int64_t bytes) const;

  Client *client;
  mutable std::mutex mutex;
  std::map<std::pair<int32_t, void *>, int64_t> loans;
  std::vector<void *> blocks;
};

/// Gives each test a fresh simulator and four host threads, and checks that it
/// leaves nothing on the simulator.
class RuntimeTest : public testing::Test {
protected:
  void SetUp() override;
  void TearDown() override { expectNothingLive(); }

  /// Restarts the simulator with these PARTITA_SIM_ variables.
  static void configure(const std::map<std::string, std::string> &settings);
  static void expectNothingLive();
};

testing::AssertionResult contains(const std::string &text,
                                  const std::string &part);

} // namespace partita::test

#endif // TEST_UNIT_RUNTIME_HARNESS_H
