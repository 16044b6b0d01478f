//===- Launches.cpp - The driver API: launching kernels -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Api/Nodes.h"
#include "Simulator/Driver/Entry.h"

#include <cstring>

namespace partita::sim {

namespace {
/// CUlaunchConfig.
struct LaunchConfig {
  Extents grid;
  Extents block;
  unsigned dynamicSharedBytes;
  Handle stream;
  const void *attributes = nullptr;
  unsigned numAttributes = 0;
};

/// The start of CUDA_KERNEL_NODE_PARAMS_v2. The rest is for cuLibrary.
struct KernelNodeDescription {
  Handle function;
  Extents grid;
  Extents block;
  unsigned dynamicSharedBytes;
  void **values, **extra;
};
} // namespace

static void checkLimits(const Function &function, const LaunchConfig &config) {
  const Kernel &kernel = function.kernel;
  auto refuse = [&](const auto &...why) {
    fail(Status::InvalidValue, "kernel '", kernel.name, "': ", why...);
  };
  for (unsigned axis = 0; axis < 3; ++axis)
    if (config.grid[axis] == 0 || config.grid[axis] > maxGrid[axis])
      refuse("the grid ", toString(config.grid), " is empty or over the limit ",
             toString(maxGrid));
  if (double(config.block[0]) * config.block[1] * config.block[2] >
          kernel.maxThreads ||
      volume(config.block) == 0 || config.block[2] > maxBlockDepth)
    refuse("the block ", toString(config.block),
           " is empty or over the limit of ", kernel.maxThreads, " threads, ",
           maxBlockDepth, " along z");
  if (kernel.requiredThreads && config.block != kernel.requiredThreads)
    refuse("the block is ", toString(config.block), ", but .reqntid says ",
           toString(*kernel.requiredThreads));
  if (config.dynamicSharedBytes > function.maxDynamicSharedBytes)
    refuse(config.dynamicSharedBytes,
           " bytes of dynamic shared memory are over its limit of ",
           function.maxDynamicSharedBytes,
           " (CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)");
  if (config.numAttributes != 0)
    fail(Status::NotSupported, "launch attributes are not supported");
}

static std::vector<std::byte> packParameters(const Kernel &kernel,
                                             void **values, void **extra) {
  std::vector<std::byte> packed(kernel.parameterBytes);
  if (values || !extra) {
    for (auto [offset, bytes] : kernel.parameters)
      std::copy_n(&required(static_cast<std::byte *>(required(values++))),
                  bytes, packed.begin() + offset);
    return packed;
  }
  enum { BufferPointer = 1, BufferSize = 2 };
  const std::byte *buffer = nullptr;
  size_t size = 0;
  for (; *extra; extra += 2) {
    if (reinterpret_cast<uintptr_t>(extra[0]) == BufferPointer)
      buffer = static_cast<std::byte *>(extra[1]);
    else if (reinterpret_cast<uintptr_t>(extra[0]) == BufferSize)
      size = required(static_cast<size_t *>(extra[1]));
  }
  if (size < packed.size())
    fail(Status::InvalidValue, "kernel '", kernel.name, "' takes ",
         packed.size(), " bytes of parameters, but got ", size);
  std::copy_n(&required(buffer), packed.size(), packed.begin());
  return packed;
}

static Permissions getPermissions(Machine &machine, const Stream &stream) {
  Footprint concurrent = machine.timeline.getConcurrent(stream.clock);
  Reach reach = machine.getContext(stream.context).getReach();
  SpanSet readable =
      machine.memory.getReachable(reach).subtract(concurrent.writes);
  auto explain = [&machine, &stream, reach](Span span, bool write) -> Fault {
    if (machine.memory.getReachable(reach).findEnclosing(span))
      return {Status::LaunchFailed,
              machine.timeline.findRace(stream.clock, span, write).value()};
    return {Status::IllegalAddress, machine.memory.explain(span)};
  };
  return {readable, readable.subtract(concurrent.reads), explain};
}

static Node makeNode(Machine &machine, Handle handle,
                     const LaunchConfig &config, void **values, void **extra) {
  const Function &function = machine.getFunction(handle);
  checkLimits(function, config);
  auto work = [handle, config,
               parameters = packParameters(function.kernel, values, extra)](
                  Machine &machine, Stream &stream) {
    const Kernel &kernel = machine.getFunction(handle).kernel;
    Launch launch{machine.config, machine.getChip(stream.context),
                  kernel,         config.grid,
                  config.block,   config.dynamicSharedBytes,
                  parameters,     getPermissions(machine, stream)};
    try {
      machine.finishWork(stream, concat("kernel '", kernel.name, "'"),
                         run(launch, machine.getCounters(kernel.name)));
    } catch (const Fault &fault) {
      machine.getContext(stream.context).stickyError = fault.status;
      throw;
    }
  };
  return {{Node::Kernel, function.context}, std::move(work)};
}

Node makeKernelNode(Machine &machine, const void *description) {
  auto [function, grid, block, sharedBytes, values, extra] =
      required(static_cast<const KernelNodeDescription *>(description));
  return makeNode(machine, function, {grid, block, sharedBytes, 0}, values,
                  extra);
}

static void launch(Machine &machine, Handle handle, const LaunchConfig &config,
                   void **values, void **extra) {
  const Function &function = machine.getFunction(handle);
  machine.requireCurrent(function.context,
                         concat("kernel '", function.kernel.name, "'"));
  machine.issue(config.stream,
                makeNode(machine, handle, config, values, extra));
}

extern "C" {

Status cuLaunchKernel(Handle function, unsigned gridX, unsigned gridY,
                      unsigned gridZ, unsigned blockX, unsigned blockY,
                      unsigned blockZ, unsigned dynamicSharedBytes,
                      Handle stream, void **values, void **extra) {
  return enter(__func__, [&](Machine &machine) {
    launch(machine, function,
           {{gridX, gridY, gridZ},
            {blockX, blockY, blockZ},
            dynamicSharedBytes,
            stream},
           values, extra);
  });
}

Status cuLaunchKernelEx(const void *config, Handle function, void **values,
                        void **extra) {
  return enter(__func__, [&](Machine &machine) {
    launch(machine, function,
           required(static_cast<const LaunchConfig *>(config)), values, extra);
  });
}

} // extern "C"

} // namespace partita::sim
