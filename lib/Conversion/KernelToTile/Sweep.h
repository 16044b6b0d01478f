//===- Sweep.h - Attention and its gradients, in tiles ----------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A block takes some rows of one head, and steps through the columns. Its
// weights and sums stay in registers, while the operands pass through shared
// memory.
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_CONVERSION_KERNELTOTILE_SWEEP_H
#define PARTITA_CONVERSION_KERNELTOTILE_SWEEP_H

#include "Conversion/KernelCommon/Sweep.h"
#include "Conversion/KernelToTile/Staging.h"
#include "Conversion/KernelToTile/Visibility.h"

namespace mlir::partita::tile {

/// How a block holds the weights of one step.
struct SweepConfig {
  Coord shape;
  /// Also that of the sums.
  LayoutAttr layout;
  /// Whether shared memory has room for a mask to pass through.
  bool hasRoom = true;
};

SweepConfig configureAttention(BlockBuilder &b, const lowering::Sweep &sweep,
                               int64_t likelyQueries);

/// Sums that are too wide for one block are cut into slices, each of which
/// computes the weights again.
class TileSweep : public lowering::SweepBuilder {
public:
  TileSweep(BlockBuilder &b, const lowering::Sweep &sweep,
            const SweepConfig &config);

protected:
  virtual Steps findSteps();
  /// Hides what the region of the scores does not.
  virtual Value hide(Value scores) { return scores; }

  BlockBuilder &b;
  SweepConfig config;
  Expr batch, head, firstRow;
  /// Of the step being built.
  Expr firstColumn;

private:
  void unify(MutableArrayRef<Value> values) override { b.unify(values); }
  void forEachBlock(function_ref<void()> body) override;
  void multiply() override;
  void addWeightedValues() override;
  void storeSums() override {
    buildEpilogue(b, sweep.epilogue, {2, 3}, at(firstRow, slice * sliceWidth),
                  state.back());
  }

  void forEachRow(function_ref<void()> body) override { body(); }
  Value weigh(function_ref<Value(ArrayRef<Value>)> combine,
              Value greatest) override;
  Value mapWeights(Function function) override {
    weights = function(weights);
    return reduce(arith::AtomicRMWKind::addf, weights);
  }
  void mapSums(Function function) override {
    Value &sums = state.back();
    sums = b.expand(function(sums), getShape(sums.getType()), config.layout);
  }
  Statistics getStatistics() override { return {state[0], state[1]}; }
  void setStatistics(Statistics statistics) override {
    state[0] = statistics.greatest;
    state[1] = statistics.total;
  }
  void storeStatistics(Region &region) override;

  Value exp(Value value) override;
  Value multiplyAdd(Value lhs, Value rhs, Value addend) override;

  Value multiplyInPieces(const lowering::Sweep::Factor &factor);
  SmallVector<Expr> at(const Expr &third, const Expr &fourth) const {
    return {batch, head, third, fourth};
  }
  Value fill(double value, int64_t numColumns) {
    return b.constant(value, getTileType({config.shape.row, numColumns},
                                         b.getF32Type(), config.layout));
  }
  Value reduce(arith::AtomicRMWKind kind, Value tile) {
    return ReduceOp::create(b, kind, tile, kColumnAxis, IntegerAttr());
  }

  int64_t sliceWidth;
  Expr slice;
  /// For each factor; none for queries and keys that come in pieces.
  SmallVector<StagedOperand, 2> lhs, rhs;
  std::optional<StagedOperand> values;
  /// What the steps pass on: attention's statistics, and last the sums.
  SmallVector<Value> state;

  // Of the step being built.
  Value stage, weights;
  SmallVector<Value, 2> dots;
};

} // namespace mlir::partita::tile

#endif // PARTITA_CONVERSION_KERNELTOTILE_SWEEP_H
