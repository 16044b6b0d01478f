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
    : driver(driver), libraryCalls(driver),
      channels(driver.createChannels(isForCaptures)), function(driver.function),
      argumentValues(function.maxArguments) {
  for (int64_t &value : argumentValues)
    argumentPointers.push_back(&value);

  for (uint32_t index = function.main.begin; index < function.main.end; ++index)
    if (const Function::Step &step = function.steps[index]; step.isLastCheck)
      checks.try_emplace(index, driver.getGpu(step.format->device));
}

KernelLaunch StepWork::makeLaunch(const Invocation &invocation, uint32_t device,
                                  const format::LaunchT &launch,
                                  const Plan::Step &planned,
                                  uint32_t firstSize) {
  constexpr int64_t maxGridX = INT32_MAX, maxGridYZ = UINT16_MAX;
  const format::KernelT &kernel = *function.format.kernels[launch.kernel];
  auto [x, y, z] = planned.grid;
  if (x > maxGridX || y > maxGridYZ || z > maxGridYZ)
    failArgument("these shapes need a grid of ", x, "x", y, "x", z,
                 " for kernel '", kernel.name,
                 "', which is more than a GPU allows");

  std::copy_n(invocation.plan.launchSizes.begin() + firstSize,
              launch.sizes.size(),
              argumentValues.data() + launch.buffers.size());

  KernelLaunch result{
      .kernel = driver.getKernel(device, launch.kernel, planned.variant),
      .sharedBytes = static_cast<unsigned>(planned.bytes),
      .arguments = argumentPointers.data()};
  std::ranges::copy(planned.grid, result.grid.begin());
  std::ranges::copy(kernel.variants[planned.variant]->block,
                    result.block.begin());
  return result;
}

KernelLaunch StepWork::getLaunch(const Invocation &invocation, uint32_t index) {
  const Function::Step &step = function.steps[index];
  const format::LaunchT &launch = *findLaunch(step.format->action);
  for (size_t buffer = 0; buffer < launch.buffers.size(); ++buffer)
    argumentValues[buffer] =
        reinterpret_cast<int64_t>(invocation.getArgument(step, buffer));
  return makeLaunch(invocation, step.format->device, launch,
                    invocation.plan.steps[index], step.firstSize);
}

KernelLaunch StepWork::getFinish(const Invocation &invocation, uint32_t index) {
  const Function::Step &step = function.steps[index];
  const format::LibraryCallT &call = *step.format->action.AsLibraryCall();
  std::ranges::transform(
      call.finish->buffers, argumentValues.begin(), [&](uint32_t buffer) {
        return reinterpret_cast<int64_t>(invocation.getAddress(buffer));
      });
  return makeLaunch(invocation, step.format->device, *call.finish,
                    invocation.plan.getLibraryStep(index)->finish,
                    step.firstSize + call.fallback->sizes.size());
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
