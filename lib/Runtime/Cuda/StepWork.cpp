//===- StepWork.cpp - What a step asks of the driver ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/StepWork.h"

#include "Runtime/Cuda/GpuInfo.h"

#include <algorithm>

namespace partita::runtime::cuda {

StepWork::StepWork(const CudaDriver &driver, bool isForCaptures)
    : driver(driver), products(driver),
      channels(driver.createChannels(isForCaptures)), function(driver.function),
      // A finishing kernel may take one buffer more than its launch.
      argumentValues(function.maxArguments + 1) {
  for (int64_t &value : argumentValues)
    argumentPointers.push_back(&value);

  for (uint32_t index = function.main.begin; index < function.main.end; ++index)
    if (const Function::Step &step = function.steps[index]; step.isLastCheck)
      checks.try_emplace(index, driver.getGpu(step.format->device));
}

KernelLaunch StepWork::makeLaunch(const Invocation &invocation,
                                  const Function::Step &step,
                                  uint32_t kernelIndex,
                                  const Plan::Step &planned,
                                  size_t bufferCount) {
  constexpr int64_t maxGridX = INT32_MAX, maxGridYZ = UINT16_MAX;
  const format::KernelT &kernel = *function.format.kernels[kernelIndex];
  auto [x, y, z] = planned.grid;
  if (x > maxGridX || y > maxGridYZ || z > maxGridYZ)
    failArgument("these shapes need a grid of ", x, "x", y, "x", z,
                 " for kernel '", kernel.name,
                 "', which is more than a GPU allows");

  std::copy_n(invocation.plan.launchSizes.begin() + step.firstSize,
              step.format->action.AsLaunch()->sizes.size(),
              argumentValues.data() + bufferCount);
  KernelLaunch result{.kernel = driver.getKernel(step.format->device,
                                                 kernelIndex, planned.variant),
                      .sharedBytes = static_cast<unsigned>(planned.bytes),
                      .arguments = argumentPointers.data()};
  std::ranges::copy(planned.grid, result.grid.begin());
  std::ranges::copy(kernel.variants[planned.variant]->block,
                    result.block.begin());
  return result;
}

KernelLaunch StepWork::getLaunch(const Invocation &invocation, uint32_t index) {
  const Function::Step &step = function.steps[index];
  const format::LaunchT &launch = *step.format->action.AsLaunch();
  for (size_t buffer = 0; buffer < launch.buffers.size(); ++buffer)
    argumentValues[buffer] =
        reinterpret_cast<int64_t>(invocation.getArgument(step, buffer));
  return makeLaunch(invocation, step, launch.kernel,
                    invocation.plan.steps[index], launch.buffers.size());
}

KernelLaunch StepWork::getFinish(const Invocation &invocation, uint32_t index) {
  const Function::Step &step = function.steps[index];
  const Plan::LibraryStep &planned = *invocation.plan.getProduct(index);
  const format::ProductT &product = *planned.product.format;
  size_t count = 0;
  for (uint32_t buffer : product.finish_buffers)
    argumentValues[count++] =
        reinterpret_cast<int64_t>(invocation.getArgument(step, buffer));
  argumentValues[count++] = reinterpret_cast<int64_t>(
      invocation.getPartialResult(step.format->device));
  return makeLaunch(invocation, step, product.finish, planned.finish, count);
}

DeviceCopy StepWork::getCopy(const Invocation &invocation,
                             uint32_t index) const {
  const format::CopyT &copy = *function.steps[index].format->action.AsCopy();
  const Plan::Step &planned = invocation.plan.steps[index];
  return {driver.getGpu(function.buffers[copy.source].device),
          invocation.getAddress(copy.source) + planned.sourceOffset,
          invocation.getAddress(copy.destination) + planned.destinationOffset,
          static_cast<size_t>(planned.bytes)};
}

const char *StepWork::findGraphObstacle(const Invocation &invocation,
                                        uint32_t index) const {
  DeviceCopy copy = getCopy(invocation, index);
  const format::CopyT &format = *function.steps[index].format->action.AsCopy();
  const Gpu &to = driver.getGpu(function.buffers[format.destination].device);
  if (&copy.from == &to)
    return nullptr;
  if (driver.getPeerCopies(copy.from, to) != PeerCopies::InGraphsToo)
    return "no test copy between the GPUs arrived intact from a graph";
  // Outside a graph, cuMemcpyPeerAsync copes with any memory.
  if (!isOpenToPeers(driver.api, copy.source) ||
      !isOpenToPeers(driver.api, copy.destination))
    return "a graph cannot copy between GPUs in memory that is not from "
           "cuMemAlloc, such as PyTorch's expandable segments";
  return nullptr;
}

} // namespace partita::runtime::cuda
