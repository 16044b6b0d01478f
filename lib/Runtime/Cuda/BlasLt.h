//===- BlasLt.h - Products through cuBLASLt -------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_BLASLT_H
#define PARTITA_LIB_RUNTIME_CUDA_BLASLT_H

#include "Runtime/Cuda/Gpu.h"
#include "Runtime/Cuda/Product.h"

#include <map>
#include <mutex>

namespace partita::runtime::cuda {

struct BlasLtApi;

/// One of the library's handles or descriptors.
using BlasLtObject = std::unique_ptr<void, int (*)(void *)>;

/// cublasLtMatmulAlgo_t.
using Algorithm = std::array<uint64_t, 8>;

/// cuBLASLt on one GPU. Dropping it waits for that GPU.
class BlasLt {
public:
  /// Throws if the library is missing, or cannot use the GPU.
  explicit BlasLt(const Gpu &gpu);
  BlasLt(const BlasLt &) = delete;
  ~BlasLt() {
    gpu.drainBy([&] { handle.reset(); });
  }

  const Gpu &gpu;
  const BlasLtApi &api;
  BlasLtObject handle;

  /// Whether an algorithm's activation has proved exact, by the types of the
  /// operands and of the result.
  mutable std::map<
      std::tuple<Algorithm, Activation, format::DType, format::DType>, bool>
      verdicts;
  mutable std::mutex verdictsMutex;
};

/// A product with its algorithm, for buffers anywhere that are 16-byte aligned.
class Matmul {
public:
  /// The starts of the buffers. The workspace is 256-byte aligned.
  struct Buffers {
    const char *lhs, *rhs, *bias, *addend;
    char *result, *workspace;
  };

  /// The library's GPU must be current for both. They throw if it refuses.
  Matmul(const BlasLt &library, const Product &product);
  void issue(const Buffers &buffers, StreamHandle stream);

  const BlasLt &library;
  const Product product;
  /// The heuristic's choice, unless it has been replaced.
  Algorithm algorithm;

private:
  BlasLtObject operation, lhs, rhs, addend, result;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_BLASLT_H
