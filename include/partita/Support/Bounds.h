//===- Bounds.h - Reasoning about the ranges of expressions ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_SUPPORT_BOUNDS_H
#define PARTITA_SUPPORT_BOUNDS_H

#include "partita/Support/Expr.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::partita {

/// A closed range. An end of plus or minus INT64_MAX is no bound at all.
struct Interval {
  int64_t lower = -INT64_MAX;
  int64_t upper = INT64_MAX;
};

/// How an expression changes over a run of consecutive values of one variable.
struct Run {
  bool isUniform() const { return stride && *stride == 0; }
  bool isContiguous() const { return stride && *stride == 1; }

  /// The change at each step; none if the steps are unequal or unknown.
  std::optional<Expr> stride;
  /// A number that divides the first value of every run; 0 if that value is
  /// always zero.
  int64_t alignment = 1;
};

/// What is known of symbols and variables, and what follows from it. A query
/// that answers false means "not proved".
class Bounds {
public:
  /// A symbol without a range is any non-negative size.
  void setSymbol(StringRef name, Interval range) { symbols[name] = range; }
  /// Declares `0 <= variable < extent`. Other variables may have any value.
  void setVariable(unsigned position, Expr extent) {
    extents[position] = std::move(extent);
  }

  Interval getInterval(const Expr &expr) const;
  bool isNonNegative(const Expr &expr) const;
  bool isAtMost(const Expr &lhs, const Expr &rhs) const {
    return isNonNegative(rhs - lhs);
  }
  /// Whether `0 <= index < extent`.
  bool isWithin(const Expr &index, const Expr &extent) const {
    return isNonNegative(index) && isAtMost(index + 1, extent);
  }

  /// The value when each symbol is as near a middling size as its range allows,
  /// for choices that need only be good, not right.
  int64_t getTypicalValue(const Expr &expr) const;

  /// A lower bound of `expr` that uses no variable, if one can be found.
  std::optional<Expr> getLeastValue(const Expr &expr) const {
    return eliminateVariables(expr, /*upward=*/false);
  }

  /// Removes the divisions, minima and maxima that the ranges decide.
  Expr simplify(const Expr &expr) const;

  /// Describes `expr` over runs of `width` steps of the variable, each starting
  /// at a multiple of `width`. A width of 0 means the variable's whole range.
  Run analyzeRun(const Expr &expr, unsigned position, int64_t width) const;

private:
  Interval getInterval(const Expr::Atom &atom) const;
  Interval getTermwiseInterval(const Expr &expr) const;
  std::optional<Expr> eliminateVariables(const Expr &expr, bool upward) const;
  std::optional<Expr> eliminateVariables(const Expr::AtomRef &atom,
                                         bool upward) const;
  Expr simplifyFloorDiv(const Expr &dividend, const Expr &divisor) const;

  llvm::StringMap<Interval> symbols;
  DenseMap<unsigned, Expr> extents;
};

} // namespace mlir::partita

#endif // PARTITA_SUPPORT_BOUNDS_H
