//===- LibraryCalls.cpp - Issues a runner's library calls -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/LibraryCalls.h"

namespace partita::runtime::cuda {

std::span<char *const> LibraryCalls::locate(const Invocation &invocation,
                                            uint32_t index) {
  const format::StepT &step = *invocation.function.steps[index].format;
  addresses.clear();
  for (uint32_t buffer : step.action.AsLibraryCall()->buffers)
    addresses.push_back(invocation.getAddress(buffer));
  return addresses;
}

LibraryCalls::Prepared *LibraryCalls::prepare(const Invocation &invocation,
                                              CurrentGpu &current,
                                              uint32_t index) {
  const Plan::LibraryStep *planned = invocation.plan.getLibraryStep(index);
  if (!planned)
    return nullptr;
  const format::StepT &step = *invocation.function.steps[index].format;
  const GpuRoutine &routine = driver.getRoutine(index);
  Prepared &entry = prepared[{&routine, findLaunch(step.action)->kernel}];
  current.select(driver.getGpu(step.device));

  if (entry.arguments != planned->arguments.named) {
    entry = {};
    routine.setting.attempt([&] {
      entry.work =
          routine.prepare(planned->arguments, invocation.capture != nullptr);
    });
    entry.arguments = planned->arguments.named;
  }
  return entry.work ? &entry : nullptr;
}

bool LibraryCalls::accepts(const Invocation &invocation, CurrentGpu &current,
                           uint32_t index) {
  return prepare(invocation, current, index);
}

bool LibraryCalls::issue(const Invocation &invocation, CurrentGpu &current,
                         uint32_t index, const Stream &stream) {
  Prepared *entry = prepare(invocation, current, index);
  if (!entry)
    return false;
  if (!driver.getRoutine(index).setting.attempt([&] {
        entry->work->issue(locate(invocation, index), stream.use(current));
      }))
    entry->work.reset();
  return entry->work != nullptr;
}

Owned<GraphHandle> LibraryCalls::capture(const Invocation &invocation,
                                         CurrentGpu &current, uint32_t index) {
  const format::StepT &step = *invocation.function.steps[index].format;
  Prepared *entry = prepare(invocation, current, index);
  if (!entry)
    fail(PartitaErrorDevice, step.action.AsLibraryCall()->routine,
         " now refuses a call of a graph");
  const Gpu &gpu = driver.getGpu(step.device);
  return captureGraph(current,
                      captureStreams.try_emplace(&gpu, gpu).first->second,
                      [&](StreamHandle stream) {
                        entry->work->issue(locate(invocation, index), stream);
                      });
}

} // namespace partita::runtime::cuda
