//===- Softmax.h - A softmax, from reductions -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_PARTITA_IR_SOFTMAX_H
#define PARTITA_LIB_DIALECT_PARTITA_IR_SOFTMAX_H

#include "partita/Dialect/Partita/IR/TensorBuilder.h"

#include <cmath>

namespace mlir::partita {

/// Builds the steps of a softmax up to its division, and the rest on demand.
class Softmax {
public:
  /// With `zeroHiddenRows`, a row of minus infinity gives zeros instead of NaN.
  Softmax(TensorBuilder &b, Value input, int64_t dim, bool zeroHiddenRows)
      : b(b), dim(dim) {
    auto replace = [&](Value values, double before, double after) {
      if (!zeroHiddenRows)
        return values;
      Value isHidden =
          b.compare(Comparison::Eq, values, b.fullLike(values, before));
      return b.select(isHidden, b.fullLike(values, after), values);
    };
    peak = replace(b.reduce(Combiner::Max, input, dim), -HUGE_VAL, 0);
    powers = b.map<ExpOp>(b.map<SubOp>(input, b.spread(peak, dim, input)));
    sum = replace(b.reduce(Combiner::Sum, powers, dim), 0, 1);
  }

  Value buildWeights() {
    Value scale = b.map<DivOp>(b.fullLike(sum, 1), sum);
    return b.map<MulOp>(powers, b.spread(scale, dim, powers));
  }

  Value buildLogSumExp() { return b.map<AddOp>(peak, b.map<LogOp>(sum)); }

private:
  TensorBuilder &b;
  int64_t dim;
  Value peak, powers, sum;
};

} // namespace mlir::partita

#endif // PARTITA_LIB_DIALECT_PARTITA_IR_SOFTMAX_H
