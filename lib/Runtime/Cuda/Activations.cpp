//===- Activations.cpp - Tests cuBLASLt's activations ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/Activations.h"

#include "Runtime/Error.h"

#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

namespace partita::runtime::cuda {

static constexpr int64_t side = 128;

/// Room for `side` elements of any type.
using Row = std::array<float, 2 * side>;

/// Returns the first row of `activation(0 * 0 + bias)`, as the algorithm of
/// `real` computes it.
static Row activate(const Matmul &real, Devices &devices, uint32_t device,
                    const Row &bias) {
  Product::Matrix square{.leading = side};
  Product product{.operandType = real.product.operandType,
                  .resultType = real.product.resultType,
                  .batch = 1,
                  .m = side,
                  .n = side,
                  .k = side,
                  .lhs = square,
                  .rhs = square,
                  .result = square,
                  .bias = Product::Matrix(),
                  .activation = real.product.activation,
                  .workspaceBytes = real.product.workspaceBytes};
  product.lhs.isTransposed = real.product.lhs.isTransposed;
  product.rhs.isTransposed = real.product.rhs.isTransposed;

  constexpr int64_t bytes = side * sizeof(Row), alignment = 256;
  const BlasLt &library = real.library;
  const Gpu &gpu = library.gpu;
  Row row;
  Stream stream(gpu);
  Memory memory =
      devices.allocate(device, alignment + 3 * bytes + product.workspaceBytes);
  char *zeros =
      memory.get() + -reinterpret_cast<uintptr_t>(memory.get()) % alignment;
  char *added = zeros + bytes, *result = added + bytes;
  CurrentGpu current(gpu);
  StreamHandle handle = stream.use(current);
  gpu.api.memsetD8Async(zeros, 0, 3 * bytes, handle);
  gpu.api.memcpyHtoDAsync(added, bias.data(), sizeof(bias), handle);
  Matmul probe(library, product);
  Matmul::Buffers buffers{zeros, zeros, added, nullptr, result, result + bytes};
  Algorithm own = std::exchange(probe.algorithm, real.algorithm);
  try {
    probe.issue(buffers, handle);
  } catch (const Error &) {
    // An algorithm may refuse other sizes; the nearest evidence is then this.
    probe.algorithm = own;
    probe.issue(buffers, handle);
  }
  gpu.api.memcpyDtoHAsync(row.data(), result, sizeof(row), handle);
  stream.synchronize(current);
  return row;
}

using Activate = std::function<Row(const Row &)>;

static bool reluKeepsNan(const Activate &activate) {
  // All ones are NaN in every type, and ReLU can make only NaN or 0 of that.
  Row bias;
  bias.fill(std::bit_cast<float>(UINT32_MAX));
  Row row = activate(bias);
  return row[0] != 0 || row[1] != 0;
}

static bool geluIsPrecise(const Activate &activate) {
  Row bias;
  for (size_t index = 0; index < bias.size(); ++index)
    bias[index] = static_cast<float>(index) * 8 / side - 4;
  Row row = activate(bias);
  for (int64_t index = 0; index < side; ++index) {
    double x = bias[index];
    double gate =
        std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
    // A few units in the last place of the gate.
    if (!(std::abs(row[index] - 0.5 * x * (1 + gate)) <= 0x1p-21 * std::abs(x)))
      return false;
  }
  return true;
}

const char *findActivationFlaw(const Matmul &matmul, Devices &devices,
                               uint32_t device, bool mayWait) {
  const Product &product = matmul.product;
  if (product.activation == Activation::None)
    return nullptr;
  bool isRelu = product.activation == Activation::Relu;
  const char *flaw = isRelu ? "its ReLU lost NaN in a test"
                            : "its GELU was imprecise in a test";
  const BlasLt &library = matmul.library;
  std::tuple key(matmul.algorithm, product.activation, product.operandType,
                 product.resultType);
  {
    std::lock_guard lock(library.verdictsMutex);
    if (auto found = library.verdicts.find(key);
        found != library.verdicts.end())
      return found->second ? nullptr : flaw;
  }
  if (!mayWait)
    return "its activation cannot be tested during a capture";
  auto run = [&](const Row &bias) {
    return activate(matmul, devices, device, bias);
  };
  bool isExact =
      isRelu ? reluKeepsNan(run)
             : product.resultType == format::DType::F32 && geluIsPrecise(run);
  std::lock_guard lock(library.verdictsMutex);
  library.verdicts[key] = isExact;
  return isExact ? nullptr : flaw;
}

} // namespace partita::runtime::cuda
