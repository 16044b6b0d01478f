//===- Scalars.h - Scalar code on vectors or tiles ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELCOMMON_SCALARS_H
#define PARTITA_LIB_CONVERSION_KERNELCOMMON_SCALARS_H

#include "Dialect/Kernel/IR/Kernel.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"

namespace mlir::partita::lowering {

/// Builds elementwise ops on a mixture of scalars and a target's shaped values.
class Broadcaster {
public:
  explicit Broadcaster(ImplicitLocOpBuilder &builder) : builder(builder) {}
  virtual ~Broadcaster() = default;

  /// Expands `values` to their common shape.
  virtual void unify(MutableArrayRef<Value> values) = 0;

  template <typename Op, typename... Values>
  Value apply(Values... operands) {
    std::array<Value, sizeof...(Values)> values = {operands...};
    unify(values);
    return std::apply(
        [&](auto... unified) { return builder.createOrFold<Op>(unified...); },
        values);
  }

  ImplicitLocOpBuilder &builder;
};

/// Emits the ops of scalar regions for many points at once. A target says how
/// it addresses memory, and keeps the values.
class ScalarEvaluator {
public:
  virtual ~ScalarEvaluator() = default;

protected:
  /// Passes an op that has no region to one of the hooks, at its own location.
  void dispatch(ImplicitLocOpBuilder &builder, Operation &op);

  virtual void emitIndex(kernel::IndexOp op) = 0;
  virtual void emitLoad(kernel::LoadOp op) = 0;
  virtual void emitDecode(kernel::DecodeOp op) = 0;
  virtual void emitStore(kernel::StoreOp op) = 0;
  virtual void emitElementwise(Operation &op) = 0;

  /// Whether the second operand must not be zero, even at a point that is off.
  static bool dividesIntegers(Operation &op);

  /// Clones a scalar op onto operands of one shape, which its results take too.
  /// `indexType` stands for `index` among those.
  static ResultRange cloneOnto(OpBuilder &builder, Operation &op,
                               ValueRange operands, Type indexType);
};

/// Integers are signed, and maxima and minima keep NaN.
arith::AtomicRMWKind getReductionKind(Combiner combiner, Type element);

/// Returns the scalar that combines with any other to that other.
Value getIdentity(ImplicitLocOpBuilder &builder, Combiner combiner,
                  Type element);

} // namespace mlir::partita::lowering

#endif // PARTITA_LIB_CONVERSION_KERNELCOMMON_SCALARS_H
