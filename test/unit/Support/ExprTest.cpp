//===- ExprTest.cpp - Random expressions against integer arithmetic -------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Support/Bounds.h"
#include "llvm/Support/MathExtras.h"
#include "gtest/gtest.h"

#include <random>

using namespace mlir;
using namespace mlir::partita;

namespace {
/// The symbols `m` and `n`, and a variable that runs up to `4 * m`.
struct Point {
  int64_t m, n, index;
};

/// An expression, and the same computation on integers, never rewritten.
struct Sample {
  Expr expr;
  std::function<int64_t(const Point &)> evaluate;
};

class ExprTest : public testing::Test {
protected:
  static constexpr int kSamples = 1000;

  ExprTest() {
    bounds.setSymbol("m", {1, 6});
    bounds.setSymbol("n", {0, 9});
    bounds.setVariable(0, Expr::symbol("m") * 4);
  }

  int64_t draw(int64_t lower, int64_t upper) {
    return lower + static_cast<int64_t>(random() % (upper - lower + 1));
  }
  Point drawPoint() {
    int64_t m = draw(1, 6);
    return {m, draw(0, 9), draw(0, 4 * m - 1)};
  }
  Sample drawDivisor();
  Sample drawSample(int depth);

  std::mt19937 random{1};
  Bounds bounds;
};
} // namespace

static int64_t evaluate(const Expr &expr, const Point &at) {
  Expr value = expr.substitute([&](const Expr::Atom &atom) -> Expr {
    if (atom.kind == Expr::Atom::Kind::Variable)
      return at.index;
    return atom.name == "m" ? at.m : at.n;
  });
  return *value.getConstant();
}

Sample ExprTest::drawDivisor() {
  int64_t scale = draw(1, 8);
  if (draw(0, 2))
    return {scale, [=](const Point &) { return scale; }};
  return {Expr::symbol("m") * scale,
          [=](const Point &at) { return at.m * scale; }};
}

Sample ExprTest::drawSample(int depth) {
  int64_t kind = draw(0, depth == 0 ? 3 : 12), constant = draw(-8, 8);
  if (kind == 0)
    return {constant, [=](const Point &) { return constant; }};
  if (kind == 1)
    return {Expr::symbol("m"), [](const Point &at) { return at.m; }};
  if (kind == 2)
    return {Expr::symbol("n"), [](const Point &at) { return at.n; }};
  if (kind == 3)
    return {Expr::variable(0), [](const Point &at) { return at.index; }};

  Sample lhs = drawSample(depth - 1);
  Sample rhs = kind >= 10 ? drawDivisor() : drawSample(depth - 1);
  auto join = [&](const Expr &expr, auto apply) {
    return Sample{expr, [=](const Point &at) {
                    return apply(lhs.evaluate(at), rhs.evaluate(at));
                  }};
  };
  const Expr &a = lhs.expr, &b = rhs.expr;
  switch (kind) {
  case 4:
  case 5:
    return join(a + b, std::plus<>());
  case 6:
    return join(a - b, std::minus<>());
  case 7:
    return join(a * b, std::multiplies<>());
  case 8:
    return join(min(a, b), [](int64_t x, int64_t y) { return std::min(x, y); });
  case 9:
    return join(max(a, b), [](int64_t x, int64_t y) { return std::max(x, y); });
  case 10:
    return join(floorDiv(a, b), llvm::divideFloorSigned<int64_t, int64_t>);
  case 11:
    return join(ceilDiv(a, b), llvm::divideCeilSigned<int64_t, int64_t>);
  default:
    return join(mod(a, b), llvm::mod<int64_t, int64_t>);
  }
}

TEST_F(ExprTest, SplittingAndJoiningAnIndexCancels) {
  Expr index = Expr::variable(0), width = Expr::symbol("m") * 2;
  EXPECT_EQ(floorDiv(index, width) * width + mod(index, width), index);
}

TEST_F(ExprTest, RewritesKeepTheValue) {
  for (int count = 0; count < kSamples; ++count) {
    Sample sample = drawSample(4);
    Expr simplified = bounds.simplify(sample.expr);
    for (int points = 0; points < 8; ++points) {
      Point at = drawPoint();
      ASSERT_EQ(evaluate(sample.expr, at), sample.evaluate(at))
          << sample.expr.str();
      ASSERT_EQ(evaluate(simplified, at), sample.evaluate(at))
          << sample.expr.str();
    }
  }
}

TEST_F(ExprTest, WhatIsProvedHolds) {
  for (int count = 0; count < kSamples; ++count) {
    Sample sample = drawSample(4);
    SCOPED_TRACE(sample.expr.str());
    Interval range = bounds.getInterval(sample.expr);
    bool isNonNegative = bounds.isNonNegative(sample.expr);
    std::optional<Expr> least = bounds.getLeastValue(sample.expr);
    for (int points = 0; points < 8; ++points) {
      Point at = drawPoint();
      int64_t value = sample.evaluate(at);
      ASSERT_TRUE(range.lower <= value && value <= range.upper);
      ASSERT_TRUE(!isNonNegative || value >= 0);
      ASSERT_TRUE(!least || evaluate(*least, at) <= value);
    }
  }
}

TEST_F(ExprTest, RunsHaveTheirStrideAndAlignment) {
  for (int count = 0; count < kSamples; ++count) {
    Sample sample = drawSample(3);
    SCOPED_TRACE(sample.expr.str());
    partita::Run run = bounds.analyzeRun(sample.expr, 0, 4);
    Point at = drawPoint();
    at.index -= at.index % 4;
    int64_t first = sample.evaluate(at);
    ASSERT_EQ(run.alignment ? first % run.alignment : first, 0);
    for (int64_t step = 0; run.stride && step < 4; ++step, ++at.index)
      ASSERT_EQ(sample.evaluate(at), first + step * evaluate(*run.stride, at));
  }
}
