//===- MatmulRoutine.cpp - The routine cublaslt.matmul --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/MatmulRoutine.h"

#include "Runtime/Cuda/Activations.h"

namespace partita::runtime::cuda {

namespace {
struct MatmulWork final : GpuRoutine::Work {
  MatmulWork(const BlasLt &library, const Product &product)
      : matmul(library, product) {}

  void issue(std::span<char *const> buffers, StreamHandle stream) override {
    char *room = buffers[Product::Workspace];
    matmul.issue({buffers[Product::Lhs], buffers[Product::Rhs],
                  matmul.product.bias ? buffers[Product::FirstTerm] : nullptr,
                  matmul.product.addend ? buffers.back() : nullptr,
                  buffers[Product::Result],
                  room + -reinterpret_cast<uintptr_t>(room) %
                             Product::workspaceAlignment},
                 stream);
  }

  Matmul matmul;
};

class MatmulRoutine final : public GpuRoutine {
public:
  MatmulRoutine(CudaPlatform &platform, Devices &devices, uint32_t device,
                const Setting &setting)
      : GpuRoutine(setting), devices(devices), device(device) {
    const Gpu &gpu = platform.open(device);
    if (auto failure =
            setting.findFailure([&] { library = &platform.getBlasLt(gpu); }))
      refusal =
          setting.describe(concat("on GPU ", gpu.ordinal, ", ", *failure));
  }

  bool suits(const RoutineArguments &arguments) const override {
    return Product::read(arguments).has_value();
  }

  std::unique_ptr<Work> prepare(const RoutineArguments &arguments,
                                bool isCaptured) const override {
    auto work =
        std::make_unique<MatmulWork>(*library, *Product::read(arguments));
    const char *flaw = findActivationFlaw(work->matmul, devices, device,
                                          /*mayWait=*/!isCaptured);
    if (!flaw)
      return work;
    setting.noteFallback(flaw);
    return nullptr;
  }

private:
  Devices &devices;
  uint32_t device;
  const BlasLt *library = nullptr;
};
} // namespace

std::unique_ptr<GpuRoutine> createMatmulRoutine(CudaPlatform &platform,
                                                Devices &devices,
                                                uint32_t device,
                                                const Setting &setting) {
  return std::make_unique<MatmulRoutine>(platform, devices, device, setting);
}

} // namespace partita::runtime::cuda
