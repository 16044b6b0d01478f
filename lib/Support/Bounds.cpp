//===- Bounds.cpp - Reasoning about the ranges of expressions -------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Support/Bounds.h"

#include "Support/Saturating.h"

#include <numeric>

using namespace mlir;
using namespace mlir::partita;

using Atom = Expr::Atom;
using AtomRef = Expr::AtomRef;
using Term = Expr::Term;

//===----------------------------------------------------------------------===//
// Numeric intervals
//===----------------------------------------------------------------------===//

static Interval add(Interval lhs, Interval rhs) {
  Interval sum;
  if (lhs.lower != -kSaturated && rhs.lower != -kSaturated)
    sum.lower = saturatingAdd(lhs.lower, rhs.lower);
  if (lhs.upper != kSaturated && rhs.upper != kSaturated)
    sum.upper = saturatingAdd(lhs.upper, rhs.upper);
  return sum;
}

static Interval multiply(Interval lhs, Interval rhs) {
  auto [lower, upper] = std::minmax({saturatingMul(lhs.lower, rhs.lower),
                                     saturatingMul(lhs.lower, rhs.upper),
                                     saturatingMul(lhs.upper, rhs.lower),
                                     saturatingMul(lhs.upper, rhs.upper)});
  return {lower, upper};
}

static Interval divide(Interval dividend, Interval divisor) {
  int64_t least = std::max<int64_t>(divisor.lower, 1);
  int64_t most = std::max(divisor.upper, least);
  Interval quotient;
  if (dividend.lower != -kSaturated)
    quotient.lower = llvm::divideFloorSigned(dividend.lower,
                                             dividend.lower < 0 ? least : most);
  if (dividend.upper != kSaturated)
    quotient.upper = llvm::divideFloorSigned(dividend.upper,
                                             dividend.upper < 0 ? most : least);
  return quotient;
}

Interval Bounds::getInterval(const Atom &atom) const {
  if (atom.kind == Atom::Kind::Symbol) {
    auto found = symbols.find(atom.name);
    return found == symbols.end() ? Interval{0, kSaturated} : found->second;
  }
  if (atom.kind == Atom::Kind::Variable) {
    auto found = extents.find(atom.position);
    if (found == extents.end())
      return {};
    return {0, std::max<int64_t>(getInterval(found->second - 1).upper, 0)};
  }
  Interval lhs = getInterval(atom.lhs), rhs = getInterval(atom.rhs);
  if (atom.kind == Atom::Kind::FloorDiv)
    return divide(lhs, rhs);
  if (atom.kind == Atom::Kind::Min)
    return {std::min(lhs.lower, rhs.lower), std::min(lhs.upper, rhs.upper)};
  return {std::max(lhs.lower, rhs.lower), std::max(lhs.upper, rhs.upper)};
}

Interval Bounds::getTermwiseInterval(const Expr &expr) const {
  Interval sum{0, 0};
  for (const Term &term : expr.getTerms()) {
    Interval value{term.coefficient, term.coefficient};
    for (const AtomRef &atom : term.factors)
      value = multiply(value, getInterval(*atom));
    sum = add(sum, value);
  }
  return sum;
}

/// Rewrites each `-k * d * floorDiv(x, d)` as `k * (remainder - x)`, with the
/// remainder at the end of its range that makes the sum least, or greatest if
/// `upward`. The `x` of an expanded `mod(x, d)` then cancels.
static Expr boundRemainders(const Expr &expr, const Bounds &bounds,
                            bool upward) {
  for (const Term &term : expr.getTerms()) {
    if (term.coefficient > 0)
      continue;
    for (auto [index, atom] : llvm::enumerate(term.factors)) {
      if (atom->kind != Atom::Kind::FloorDiv)
        continue;
      Term others{-term.coefficient, term.factors};
      others.factors.erase(others.factors.begin() + index);
      Expr scale = floorDiv(Expr(others), atom->rhs);
      if (scale * atom->rhs != Expr(others) || scale.usesVariables() ||
          scale.getTerms().size() != 1 || bounds.getInterval(scale).lower < 0)
        continue;
      Expr remainder = upward ? atom->rhs - 1 : 0;
      return boundRemainders(
          expr - Expr(term) + scale * (remainder - atom->lhs), bounds, upward);
    }
  }
  return expr;
}

Interval Bounds::getInterval(const Expr &expr) const {
  Interval direct = getTermwiseInterval(expr);
  Expr least = boundRemainders(expr, *this, /*upward=*/false);
  if (least == expr)
    return direct;
  Expr most = boundRemainders(expr, *this, /*upward=*/true);
  return {std::max(direct.lower, getTermwiseInterval(least).lower),
          std::min(direct.upper, getTermwiseInterval(most).upper)};
}

int64_t Bounds::getTypicalValue(const Expr &expr) const {
  constexpr int64_t middling = 128;
  return *expr.substitute([&](const Atom &atom) {
                Interval range = getInterval(atom);
                return Expr(std::clamp(middling, range.lower, range.upper));
              })
              .getConstant();
}

//===----------------------------------------------------------------------===//
// Symbolic bounds
//===----------------------------------------------------------------------===//

std::optional<Expr> Bounds::eliminateVariables(const AtomRef &atom,
                                               bool upward) const {
  if (!Expr(atom).usesVariables())
    return Expr(atom);
  if (atom->kind == Atom::Kind::Variable) {
    auto found = extents.find(atom->position);
    if (found == extents.end())
      return std::nullopt;
    return upward ? found->second - 1 : 0;
  }
  if (atom->kind == Atom::Kind::FloorDiv && atom->rhs.usesVariables())
    return std::nullopt;
  std::optional<Expr> lhs = eliminateVariables(atom->lhs, upward);
  std::optional<Expr> rhs = eliminateVariables(atom->rhs, upward);
  if (!lhs || !rhs)
    return std::nullopt;
  return atom->apply(*lhs, *rhs);
}

/// A lower bound over symbols alone, or an upper one if `upward`.
std::optional<Expr> Bounds::eliminateVariables(const Expr &expr,
                                               bool upward) const {
  // Taking a variable's terms together keeps `(n - 1) * i` from being bounded
  // as `n * i` and `-i` apart.
  for (const Term &term : expr.getTerms()) {
    for (auto [index, atom] : llvm::enumerate(term.factors)) {
      if (!Expr(atom).usesVariables())
        continue;
      Expr scale;
      for (Term other : expr.getTerms()) {
        auto *found = llvm::find_if(other.factors, [&, &atom = atom](auto &a) {
          return Expr(a) == Expr(atom);
        });
        if (found == other.factors.end())
          continue;
        other.factors.erase(found);
        scale = scale + Expr(std::move(other));
      }
      Interval sign = getInterval(scale);
      if (scale.usesVariables() || (sign.lower < 0 && sign.upper > 0))
        return std::nullopt;
      std::optional<Expr> end =
          eliminateVariables(atom, upward == (sign.lower >= 0));
      if (!end)
        return std::nullopt;
      return eliminateVariables(expr + scale * (*end - Expr(atom)), upward);
    }
  }
  return expr;
}

bool Bounds::isNonNegative(const Expr &expr) const {
  Interval range = getInterval(expr);
  if (range.lower >= 0 || range.upper < 0)
    return range.lower >= 0;
  auto isProved = [&](const Expr &candidate) {
    std::optional<Expr> least = eliminateVariables(candidate, /*upward=*/false);
    if (!least)
      return false;
    // Writing each atom as its least value plus an excess shows, say, that
    // `a * b - a` is not negative when b is at least 1.
    Bounds excesses;
    Expr shifted = least->mapAtoms([&](const AtomRef &atom) {
      Interval own = getInterval(*atom);
      int64_t shift = own.lower == -kSaturated ? 0 : own.lower;
      std::string name = Expr(atom).str();
      excesses.setSymbol(name, add(own, {-shift, -shift}));
      return Expr::symbol(name) + shift;
    });
    return excesses.getInterval(shifted).lower >= 0 ||
           getInterval(*least).lower >= 0;
  };
  if (isProved(expr))
    return true;
  Expr least = boundRemainders(expr, *this, /*upward=*/false);
  return least != expr && isProved(least);
}

//===----------------------------------------------------------------------===//
// Simplification
//===----------------------------------------------------------------------===//

Expr Bounds::simplifyFloorDiv(const Expr &dividend, const Expr &divisor) const {
  if (isWithin(dividend, divisor))
    return 0;
  if (isWithin(dividend + divisor, divisor))
    return -1;

  // For any common factor g, (g * a + r) / (g * d) is (a + r / g) / d. That is
  // simpler when r / g vanishes or cancels.
  int64_t content = divisor.getKnownDivisor();
  for (const Term &term : dividend.getTerms()) {
    int64_t factor = std::gcd(term.coefficient, content);
    if (factor == 1 || divisor == factor)
      continue;
    Expr reduced = simplify(floorDiv(dividend, factor));
    bool isSimpler = reduced.getTerms().size() < dividend.getTerms().size();
    reduced.walk([&](const Atom &atom) {
      bool isOld = atom.isLeaf();
      dividend.walk([&](const Atom &old) {
        isOld |= old.lhs == atom.lhs && old.rhs == atom.rhs;
      });
      isSimpler &= isOld;
    });
    if (isSimpler)
      return simplify(floorDiv(reduced, floorDiv(divisor, factor)));
  }
  return floorDiv(dividend, divisor);
}

Expr Bounds::simplify(const Expr &expr) const {
  return expr.mapAtoms([&](const AtomRef &atom) -> Expr {
    if (atom->isLeaf()) {
      Interval range = getInterval(*atom);
      bool isOnlyZero = atom->kind == Atom::Kind::Variable &&
                        range.lower == 0 && range.upper == 0;
      return isOnlyZero ? 0 : Expr(atom);
    }
    Expr lhs = simplify(atom->lhs), rhs = simplify(atom->rhs);
    if (lhs != atom->lhs || rhs != atom->rhs)
      return simplify(atom->apply(lhs, rhs));
    if (atom->kind == Atom::Kind::FloorDiv)
      return simplifyFloorDiv(lhs, rhs);
    bool isMin = atom->kind == Atom::Kind::Min;
    if (isAtMost(lhs, rhs))
      return isMin ? lhs : rhs;
    if (isAtMost(rhs, lhs))
      return isMin ? rhs : lhs;
    return Expr(atom);
  });
}

Run Bounds::analyzeRun(const Expr &expr, unsigned position,
                       int64_t width) const {
  Bounds inRun = *this;
  Expr stepped = expr;
  if (width != 0) {
    unsigned runNumber = position + 1;
    expr.walk([&](const Atom &atom) {
      runNumber = std::max(runNumber, atom.position + 1);
    });
    inRun.extents.erase(runNumber);
    if (auto found = extents.find(position); found != extents.end())
      inRun.setVariable(runNumber, ceilDiv(found->second, width));
    inRun.setVariable(position, width);
    stepped = inRun.simplify(
        expr.substitute([&](const Atom &atom) -> std::optional<Expr> {
          if (atom.kind != Atom::Kind::Variable || atom.position != position)
            return std::nullopt;
          return width * Expr::variable(runNumber) + Expr::variable(position);
        }));
  }
  std::optional<Expr> stride = stepped.getStride(position);
  if (!stride)
    return {};
  Expr first = stepped - *stride * Expr::variable(position);
  return {stride, first.getKnownDivisor()};
}
