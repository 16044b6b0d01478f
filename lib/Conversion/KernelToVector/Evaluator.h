//===- Evaluator.h - Scalar regions on vectors ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_EVALUATOR_H
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_EVALUATOR_H

#include "Conversion/KernelToVector/ExprEmitter.h"

namespace mlir::partita::host {

/// Emits the ops of scalar regions for a run of steps of one index at once. A
/// value that is the same in every lane stays a scalar.
///
/// A nested region is evaluated in a copy, which sees the values around it.
class Evaluator final : lowering::ScalarEvaluator {
public:
  explicit Evaluator(KernelBuilder &b) : b(b), values(b.getBuffers()) {}

  /// Returns a copy whose lanes step along the region argument `index`. That is
  /// then bound to its first value, which must be a multiple of the width.
  Evaluator along(Value index, Lanes newLanes) const;
  Lanes getLanes() const { return lanes; }

  void bind(Value source, Value value) { values.map(source, value); }
  void bind(Region &region, ArrayRef<Index> indices);

  /// Returns what the region yields, with all lanes, or null. `value` is the
  /// argument after the indices.
  Value evaluate(Region &region, ArrayRef<Index> indices, Value value = {});

  /// Emits one op that has no region.
  void emit(Operation &op) { dispatch(b, op); }

  /// The value of a scalar. The lane index itself becomes a vector.
  Value lookup(Value source);

  /// The offset that a load, or a code, has at the first lane.
  Index getOffset(kernel::LoadOp load);
  Index getOffset(kernel::DecodeOp decode);

private:
  /// Where the lanes of a load or a store lie.
  struct Address {
    /// `Alternate` is every other element, and only for loads.
    enum class Kind { Uniform, Contiguous, Alternate, Scattered };
    Kind kind;
    Index offset;
    /// What each lane of a scattered access adds to the offset.
    Value laneOffsets;
  };

  template <typename OpT>
  ExprEmitter getEmitter(OpT op);
  template <typename OpT>
  Address::Kind getKind(OpT op, const ExprEmitter &emitter);
  template <typename OpT>
  Address getAddress(OpT op);
  /// Narrows the active lanes by an op's own mask, which may be null.
  Value getActiveLanes(Value mask);

  void emitIndex(kernel::IndexOp op) override { bind(op, getIndex(op)); }
  Value getIndex(kernel::IndexOp op);
  void emitLoad(kernel::LoadOp op) override { bind(op, load(op)); }
  Value load(kernel::LoadOp op);
  Value loadLanes(Value buffer, const Address &address, Value mask);
  void emitDecode(kernel::DecodeOp op) override;
  Value decode(kernel::DecodeOp op, ExprEmitter emitter);
  void emitStore(kernel::StoreOp op) override;
  void storeLanes(Value value, Value buffer, const Address &address, Value mask,
                  bool accumulate);
  void emitElementwise(Operation &op) override;

  KernelBuilder &b;
  IRMapping values;
  Value laneIndex;
  Lanes lanes;
};

} // namespace mlir::partita::host

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_EVALUATOR_H
