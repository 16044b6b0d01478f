//===- ProductMatch.h - Reads a kernel as a BLAS call ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_SCHEDULE_TRANSFORMS_PRODUCTMATCH_H
#define PARTITA_LIB_DIALECT_SCHEDULE_TRANSFORMS_PRODUCTMATCH_H

#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Schedule/IR/Schedule.h"

namespace mlir::partita::schedule {

/// A batch of matrices within one of a kernel's buffers; false if there is
/// none.
struct Matrix {
  explicit operator bool() const { return static_cast<bool>(layout); }
  const Expr &getBatchStride() const { return layout.getValues()[1]; }
  const Expr &getRowStride() const { return layout.getValues()[2]; }
  const Expr &getColumnStride() const { return layout.getValues()[3]; }

  unsigned buffer = 0;
  /// The offset and those strides, in elements.
  SizesAttr layout;
};

/// As much of a `kernel.matmul` as cuBLASLt can do with no other rounding.
struct ProductMatch {
  Matrix lhs, rhs, bias, addend;
  /// None unless that is all of the kernel.
  Matrix result;
  FloatAttr alpha;
  bool relu = false, gelu = false;
  /// What the library computes. The rest of the epilogue sees the sum only
  /// through this value.
  Value value;
};

/// Returns nothing unless both operands are plain matrices of floats.
std::optional<ProductMatch> matchProduct(kernel::MatmulOp matmul);

} // namespace mlir::partita::schedule

#endif // PARTITA_LIB_DIALECT_SCHEDULE_TRANSFORMS_PRODUCTMATCH_H
