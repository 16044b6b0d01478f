//===- ProgramBuilder.h - Programs written by hand ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TEST_UNIT_RUNTIME_PROGRAMBUILDER_H
#define TEST_UNIT_RUNTIME_PROGRAMBUILDER_H

#include "Runtime/Container.h"

#include <string>
#include <vector>

namespace partita::test {

/// Builds a function @main over vectors, whose length is the symbol n unless
/// one is given. Its kernels are those of TestKernels.cpp, or their PTX twins.
class ProgramBuilder {
public:
  struct Lane {
    uint32_t device, stream = 0;
  };

  ProgramBuilder(const std::string &target, uint32_t deviceCount);

  // These return expressions.
  uint32_t constant(int64_t value);
  uint32_t symbol(const std::string &name, int64_t lower, int64_t upper);
  uint32_t combine(format::ExprKind kind, uint32_t lhs, uint32_t rhs);

  // These return buffers.
  uint32_t input(int32_t device, bool mutated = false);
  uint32_t output(int32_t device);
  uint32_t weight(const std::string &name, int32_t device);
  /// With room for `count` vectors, each padded to 16 bytes.
  uint32_t temporary(int32_t device, int64_t count = 1);
  /// The one buffer past the arena, which must not grow afterwards.
  uint32_t scratch(int32_t device, int64_t bytes);
  uint32_t persistent(int32_t device, const std::string &key = "");
  uint32_t constantVector(int32_t device, const std::vector<float> &values);
  uint32_t status(int32_t device, const std::string &message);

  /// Launches a task or thread for each of n, passing n and then `sizes`.
  void launch(Lane lane, const std::string &kernel,
              std::vector<uint32_t> buffers,
              const std::vector<uint32_t> &sizes = {});
  void copy(Lane lane, uint32_t source, uint32_t destination);
  /// Adds a collective over n elements and two consecutive devices.
  void collective(format::CollectiveKind kind,
                  const std::vector<uint32_t> &inputs,
                  const std::vector<uint32_t> &outputs,
                  int32_t firstDevice = 0);
  void sumOverProcesses(Lane lane, const std::vector<uint32_t> &buffers);
  /// Makes `later` wait for what `earlier` has been given so far.
  void order(Lane earlier, Lane later);
  /// Makes the steps so far the `prepare` steps.
  void finishPrepare() { function.prepare = std::move(function.steps); }

  format::ProgramT program;
  format::FunctionT &function;
  uint32_t n, vectorBytes;

private:
  uint32_t addKernel(const std::string &name);
  uint32_t addBuffer(format::BufferT buffer);
  uint32_t addTensor(format::BufferKind kind,
                     std::vector<std::unique_ptr<format::TensorT>> &list,
                     int32_t device);
  template <typename Action>
  void addStep(Lane lane, Action action);

  uint32_t eventCount = 0;
};

/// Returns x + a + b, where each addition has a device and x and the result are
/// on device 0.
ProgramBuilder buildTwoStages(const std::string &target);

} // namespace partita::test

#endif // TEST_UNIT_RUNTIME_PROGRAMBUILDER_H
