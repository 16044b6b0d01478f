//===- Sweep.h - Attention and chains, for any target ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A group of rows meets the columns one block at a time. Products give the
// block's weights, and their product with its values is added to the rows'
// sums, so only one block of weights ever exists.
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELCOMMON_SWEEP_H
#define PARTITA_LIB_CONVERSION_KERNELCOMMON_SWEEP_H

#include "Conversion/KernelCommon/Scalars.h"
#include "Dialect/Kernel/IR/PagedOps.h"
#include "Dialect/Kernel/IR/Visibility.h"

namespace mlir::partita::lowering {

/// What the two kinds of attention and `kernel.chain` have in common.
struct Sweep {
  /// A function of the product of two operands.
  struct Factor {
    Region &lhs, &rhs, &function;
    int64_t depth;
  };

  explicit Sweep(kernel::AttentionOp op);
  explicit Sweep(kernel::PagedAttentionOp op);
  explicit Sweep(kernel::ChainOp op);

  bool isAttention() const { return statistics != nullptr; }

  Expr batch, heads, rows, columns;
  /// The columns of the values, and so of the sums.
  int64_t width;
  Type operandType;
  SmallVector<Factor, 2> factors;
  /// The values may be empty.
  Region &value, &epilogue;
  kernel::Visibility visibility;
  /// Null for a chain, and may be empty.
  Region *statistics = nullptr;

private:
  template <typename OpTy>
  Sweep(OpTy op, Region &statistics);
};

/// A target's operations on one group of rows, from which `build` makes the
/// algorithm. The target keeps the weights and the sums, which start as zeros.
class SweepBuilder : public Broadcaster {
public:
  SweepBuilder(ImplicitLocOpBuilder &builder, const Sweep &sweep)
      : Broadcaster(builder), sweep(sweep) {}

  void build();

protected:
  /// What attention keeps of each row. They start as minus infinity and zero.
  struct Statistics {
    Value greatest, total;
  };
  using Function = function_ref<Value(Value)>;

  /// Runs `body` for each block of columns that is not sure to be hidden.
  virtual void forEachBlock(function_ref<void()> body) = 0;
  /// Computes the products of each factor for the block.
  virtual void multiply() = 0;
  /// Adds the product of the block's weights and values to the sums.
  virtual void addWeightedValues() = 0;
  /// Runs the epilogue on the sums.
  virtual void storeSums() = 0;

  /// Runs `body` for the rows, one by one or all at once. Within a block, it
  /// may leave out those that see nothing there. The rest are for such a body.
  virtual void forEachRow(function_ref<void()> body) = 0;
  /// Sets each weight to `combine` of the factors. Given the `greatest` weight
  /// so far, it returns the new one, and what pads the block is minus infinity.
  virtual Value weigh(function_ref<Value(ArrayRef<Value>)> combine,
                      Value greatest) = 0;
  /// Replaces each weight, and returns the sum of the new ones.
  virtual Value mapWeights(Function function) = 0;
  virtual void mapSums(Function function) = 0;
  virtual Statistics getStatistics() = 0;
  virtual void setStatistics(Statistics statistics) = 0;
  /// Runs attention's region of that name.
  virtual void storeStatistics(Region &region) = 0;
  /// Returns `update(value)`, or may return `value` in a row's first block.
  virtual Value afterFirstBlock(Value value, Function update) {
    return update(value);
  }

  /// For an argument that is not positive.
  virtual Value exp(Value value) = 0;
  virtual Value multiplyAdd(Value lhs, Value rhs, Value addend) = 0;

  const Sweep &sweep;

private:
  Value constant(double value);
  Value selectIfEqual(Value value, double special, Value then, Value otherwise);
  void updateSoftmax();
  void finishSoftmax();
};

} // namespace mlir::partita::lowering

#endif // PARTITA_LIB_CONVERSION_KERNELCOMMON_SWEEP_H
