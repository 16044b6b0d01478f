//===- QuantizedOperand.h - Recognises quantised operands -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_KERNEL_IR_QUANTIZEDOPERAND_H
#define PARTITA_LIB_DIALECT_KERNEL_IR_QUANTIZEDOPERAND_H

#include "Dialect/Kernel/IR/Kernel.h"

namespace mlir::partita::kernel {

/// An operand of a `kernel.matmul` whose depth falls into runs of codes, in
/// whole words. Within a run, all entries go through the same steps of
/// arithmetic. A product may then sum a run first, and scale it afterward.
struct QuantizedOperand {
  static constexpr int64_t kShortestRun = 16, kLongestRun = 128;

  /// `entry * scale + shift`. A part that makes no difference is null.
  struct Affine {
    Value scale, shift;
  };

  /// `depth` is the region's argument along which the product sums.
  static std::optional<QuantizedOperand> match(Region &region,
                                               BlockArgument depth);

  /// Takes entries through the steps. `values` stand for the terms, and have
  /// the entries' type.
  Value apply(ImplicitLocOpBuilder &b, Value entries, ValueRange values) const;
  /// What the steps from `first` on come to, but for their rounding.
  Affine compose(ImplicitLocOpBuilder &b, ValueRange values,
                 size_t first = 0) const;

  DecodeOp decode;
  Encoding encoding;
  BlockArgument depth, column;
  /// The additions, subtractions, products, divisions and roundings, in order.
  SmallVector<Operation *> steps = {};
  /// The other operand of each step that has one.
  SmallVector<Value> terms = {};
  int64_t runLength = 0;
  /// The codes from one column to the next, unless they are interleaved.
  std::optional<Expr> columnStride = std::nullopt;
  /// The type of the operand's elements.
  Type element = nullptr;
};

/// The ops of a scalar region that any of `values` needs, in order.
SmallVector<Operation *> getOpsFor(Region &region, ValueRange values);

} // namespace mlir::partita::kernel

#endif // PARTITA_LIB_DIALECT_KERNEL_IR_QUANTIZEDOPERAND_H
