//===- Product.h - The arguments of cublaslt.matmul -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_PRODUCT_H
#define PARTITA_LIB_RUNTIME_CUDA_PRODUCT_H

#include "Runtime/Container.h"
#include "Runtime/Routine.h"

#include <optional>

namespace partita::runtime::cuda {

/// Gelu is the form with tanh.
enum class Activation { None, Relu, Gelu };

/// `activation(alpha * lhs @ rhs + bias + addend)`, rounded once.
struct Product {
  /// A batch of row-major matrices, or of their transposes.
  struct Matrix {
    /// Within its buffer, in bytes.
    int64_t offset = 0;
    /// In elements.
    int64_t batchStride = 0, leading = 0;
    bool isTransposed = false;
  };

  /// The positions of a call's buffers. The bias and the addend follow, where
  /// there are any.
  enum Buffer { Lhs, Rhs, Result, Workspace, FirstTerm };
  /// The workspace starts at the first such address in its buffer.
  static constexpr int64_t workspaceAlignment = 256;

  /// Returns nothing if the sizes or the strides do not suit the library.
  static std::optional<Product> read(const RoutineArguments &arguments);

  /// The result's type is also that of the bias and the addend.
  format::DType operandType{}, resultType{};
  int64_t batch = 0, m = 0, n = 0, k = 0;
  Matrix lhs, rhs, result;
  std::optional<Matrix> bias, addend;
  double alpha = 1;
  Activation activation = Activation::None;
  int64_t workspaceBytes = 0;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_PRODUCT_H
