//===- LibraryProducts.cpp - Gives launches to cuBLASLt -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/LibraryProducts.h"

#include "Runtime/Cuda/Activations.h"

namespace partita::runtime::cuda {

static Matmul::Buffers locate(const Invocation &invocation, uint32_t index) {
  const Function::Step &step = invocation.function.steps[index];
  const format::ProductT &format =
      *invocation.plan.getProduct(index)->product.format;
  auto find = [&](const std::unique_ptr<format::MatrixT> &matrix) {
    return matrix ? invocation.getArgument(step, matrix->buffer) : nullptr;
  };
  return {find(format.lhs),
          find(format.rhs),
          find(format.bias),
          find(format.addend),
          format.result ? find(format.result)
                        : invocation.getPartialResult(step.format->device),
          invocation.getWorkspace(step.format->device)};
}

LibraryProducts::Prepared *
LibraryProducts::prepare(const Invocation &invocation, CurrentGpu &current,
                         uint32_t index) {
  const Plan::LibraryStep *planned = invocation.plan.getProduct(index);
  if (!planned)
    return nullptr;
  const format::StepT &step = *invocation.function.steps[index].format;
  Prepared &entry = prepared[{step.device, step.action.AsLaunch()->kernel}];
  const BlasLt &library = driver.getBlasLt(step.device);
  current.select(library.gpu);
  if (entry.product != planned->product) {
    entry.product = {};
    const char *flaw = nullptr;
    bool isAccepted = driver.blasLt.attempt([&] {
      flaw = findActivationFlaw(entry.matmul.emplace(library, planned->product),
                                driver.devices, step.device,
                                /*mayWait=*/!invocation.capture);
    });
    if (flaw)
      driver.blasLt.noteFallback(flaw);
    if (flaw || !isAccepted)
      entry.matmul.reset();
    entry.product = planned->product;
  }
  return entry.matmul ? &entry : nullptr;
}

bool LibraryProducts::accepts(const Invocation &invocation, CurrentGpu &current,
                              uint32_t index) {
  return prepare(invocation, current, index);
}

bool LibraryProducts::issue(const Invocation &invocation, CurrentGpu &current,
                            uint32_t index, const Stream &stream) {
  Prepared *entry = prepare(invocation, current, index);
  if (!entry)
    return false;
  // A product writes none of its inputs, so the kernel can start afresh.
  if (!driver.blasLt.attempt([&] {
        entry->matmul->issue(locate(invocation, index), stream.use(current));
      }))
    entry->matmul.reset();
  return entry->matmul.has_value();
}

Owned<GraphHandle> LibraryProducts::capture(const Invocation &invocation,
                                            CurrentGpu &current,
                                            uint32_t index) {
  Prepared *entry = prepare(invocation, current, index);
  if (!entry)
    fail(PartitaErrorDevice, "cuBLASLt now refuses a product of a graph");
  const Gpu &gpu =
      driver.getGpu(invocation.function.steps[index].format->device);
  return captureGraph(current,
                      captureStreams.try_emplace(&gpu, gpu).first->second,
                      [&](StreamHandle stream) {
                        entry->matmul->issue(locate(invocation, index), stream);
                      });
}

} // namespace partita::runtime::cuda
