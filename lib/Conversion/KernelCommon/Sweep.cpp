//===- Sweep.cpp - Attention and chains, for any target -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelCommon/Sweep.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::lowering;

template <typename OpTy>
Sweep::Sweep(OpTy op, Region &statistics)
    : batch(op.getBatch()), heads(op.getHeads()), rows(op.getQueries()),
      columns(op.getKeys()), width(op.getValueSize()),
      operandType(op.getOperandType()), value(op.getValue()),
      epilogue(op.getEpilogue()), visibility(op.getScore()),
      statistics(&statistics) {
  factors.push_back(
      {op.getQuery(), op.getKey(), op.getScore(), op.getHeadSize()});
}

Sweep::Sweep(kernel::AttentionOp op) : Sweep(op, op.getStatistics()) {}

Sweep::Sweep(kernel::PagedAttentionOp op) : Sweep(op, op.getStatistics()) {}

Sweep::Sweep(kernel::ChainOp op)
    : batch(op.getBatch()), heads(op.getHeads()), rows(op.getRows()),
      columns(op.getColumns()), width(op.getWidth()),
      operandType(op.getOperandType()), value(op.getValue()),
      epilogue(op.getEpilogue()), visibility(op.getWeight()) {
  factors.push_back({op.getLhs(), op.getRhs(), op.getWeight(), op.getDepth()});
  if (op.isGated())
    factors.push_back(
        {op.getGateLhs(), op.getGateRhs(), op.getGate(), op.getGateDepth()});
}

Value SweepBuilder::constant(double value) {
  return arith::ConstantOp::create(
      builder,
      builder.getFloatAttr(getAccumulatorType(sweep.operandType), value));
}

Value SweepBuilder::selectIfEqual(Value value, double special, Value then,
                                  Value otherwise) {
  std::array<Value, 2> compared = {value, constant(special)};
  unify(compared);
  Value isSpecial = arith::CmpFOp::create(builder, arith::CmpFPredicate::OEQ,
                                          compared[0], compared[1]);
  return apply<arith::SelectOp>(isSpecial, then, otherwise);
}

/// The online softmax: a row's weights, total and sums are all relative to its
/// greatest score so far.
void SweepBuilder::updateSoftmax() {
  Statistics before = getStatistics();
  Value greatest =
      weigh([](ArrayRef<Value> scores) { return scores[0]; }, before.greatest);
  // While all keys are hidden, the difference of two infinities would be NaN.
  Value base = selectIfEqual(greatest, -INFINITY, constant(0), greatest);
  auto getWeight = [&](Value score) {
    return exp(apply<arith::SubFOp>(score, base));
  };

  Value total = afterFirstBlock(mapWeights(getWeight), [&](Value own) {
    Value decay = getWeight(before.greatest);
    if (!sweep.value.empty())
      mapSums([&](Value sum) { return apply<arith::MulFOp>(sum, decay); });
    return multiplyAdd(before.total, decay, own);
  });
  setStatistics({greatest, total});
}

void SweepBuilder::finishSoftmax() {
  if (!sweep.statistics->empty())
    storeStatistics(*sweep.statistics);

  bool hasValues = !sweep.value.empty();
  Statistics row = getStatistics();
  Value factor =
      hasValues
          ? apply<arith::DivFOp>(constant(1), row.total)
          : apply<arith::AddFOp>(row.greatest, apply<math::LogOp>(row.total));
  mapSums([&](Value sum) {
    Value output = hasValues ? apply<arith::MulFOp>(sum, factor) : factor;
    return selectIfEqual(row.total, 0, constant(0), output);
  });
}

void SweepBuilder::build() {
  auto multiplyFactors = [&](ArrayRef<Value> factors) {
    Value product = factors.front();
    for (Value factor : factors.drop_front())
      product = apply<arith::MulFOp>(product, factor);
    return product;
  };

  forEachBlock([&] {
    multiply();
    forEachRow([&] {
      if (sweep.isAttention())
        updateSoftmax();
      else
        weigh(multiplyFactors, /*greatest=*/{});
    });
    if (!sweep.value.empty())
      addWeightedValues();
  });
  if (sweep.isAttention())
    forEachRow([&] { finishSoftmax(); });
  storeSums();
}
