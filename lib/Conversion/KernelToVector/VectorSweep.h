//===- VectorSweep.h - The rows of a sweep, in vectors ----------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A group's packed rows, one block of weights and the sums lie in scratch
// space, which therefore does not grow with the sequence.
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_VECTORSWEEP_H
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_VECTORSWEEP_H

#include "Conversion/KernelCommon/Sweep.h"
#include "Conversion/KernelToVector/Product.h"

namespace mlir::partita::host {

/// Works on the weights and sums of one row at a time. Subclasses choose the
/// blocks, and make the products.
class VectorSweep : public lowering::SweepBuilder {
protected:
  struct Config {
    int64_t maxGroupRows, maxBlockColumns;
    /// If not, the first block sets the sums of every row that sees anything.
    bool clearsSums;
    /// Whether rows of bf16 are packed as pairs.
    bool isPaired = false;
  };
  VectorSweep(KernelBuilder &b, const lowering::Sweep &sweep, Config config);

  /// Emits the whole algorithm for some rows of the head at `indices`.
  void emitGroup(ArrayRef<Index> indices, Span own);
  /// Puts minus infinity where the current row sees nothing, and beyond the
  /// block.
  virtual Value hide(Value scores, Index column, Lanes lanes) = 0;
  /// An i1 that says whether the sums hold anything yet.
  Value hasSums() {
    return config.clearsSums ? b.constant(b.getI1Type(), 1)
                             : columns.begin.isGreater(0);
  }

  KernelBuilder &b;
  Config config;
  Type type;
  int64_t width, panelWidth, rowCapacity, blockColumns;
  /// For each factor. The first one's products become the weights.
  SmallVector<Matrix, 2> packedRows, dots;
  Matrix sums, maxima, totals;

  /// Where the emitted code stands. `rows` are those of the group that see the
  /// block of `columns`, and all of them outside a block.
  SmallVector<Index> head;
  Span group, rows, columns;
  Index row;

private:
  void unify(MutableArrayRef<Value> values) override { b.unify(values); }
  void storeSums() override {
    Operand(b, sweep.epilogue, head).consume(group, b.upTo(sweep.width), sums);
  }

  void forEachRow(function_ref<void()> body) override {
    b.loop(rows, 1, [&](Index index) {
      row = index;
      body();
    });
  }
  Value weigh(function_ref<Value(ArrayRef<Value>)> combine,
              Value greatest) override;
  Value mapWeights(Function function) override;
  void mapSums(Function function) override;
  Statistics getStatistics() override {
    return {b.load(maxima.buffer, row - group.begin),
            b.load(totals.buffer, row - group.begin)};
  }
  void setStatistics(Statistics statistics) override {
    b.store(statistics.greatest, maxima.buffer, row - group.begin);
    b.store(statistics.total, totals.buffer, row - group.begin);
  }
  void storeStatistics(Region &region) override;
  Value afterFirstBlock(Value value, Function update) override {
    return b.choose(
        hasSums(), [&] { return Values{update(value)}; },
        [&] { return Values{value}; })[0];
  }

  Value exp(Value value) override;
  Value multiplyAdd(Value lhs, Value rhs, Value addend) override {
    return b.add(arith::MulFOp::create(b, lhs, rhs), addend);
  }
};

} // namespace mlir::partita::host

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_VECTORSWEEP_H
