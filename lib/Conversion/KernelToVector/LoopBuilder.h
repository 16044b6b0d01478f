//===- LoopBuilder.h - Terse index arithmetic and loops ---------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_LOOPBUILDER_H
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_LOOPBUILDER_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"

namespace mlir::partita::host {

/// A value of type `index` whose operators emit, or fold, `arith` ops.
/// Division is for operands that are not negative.
class Index {
public:
  Index() = default;
  Index(ImplicitLocOpBuilder &builder, Value value)
      : builder(&builder), value(value) {}

  operator Value() const { return value; }
  explicit operator bool() const { return static_cast<bool>(value); }
  std::optional<int64_t> getConstant() const;

  template <typename T>
  Index operator+(T rhs) const {
    return apply<arith::AddIOp>(rhs);
  }
  template <typename T>
  Index operator-(T rhs) const {
    return apply<arith::SubIOp>(rhs);
  }
  template <typename T>
  Index operator*(T rhs) const {
    return apply<arith::MulIOp>(rhs);
  }
  template <typename T>
  Index operator/(T rhs) const {
    return apply<arith::DivUIOp>(rhs);
  }
  template <typename T>
  Index operator%(T rhs) const {
    return apply<arith::RemUIOp>(rhs);
  }
  template <typename T>
  Index min(T rhs) const {
    return apply<arith::MinSIOp>(rhs);
  }
  template <typename T>
  Index max(T rhs) const {
    return apply<arith::MaxSIOp>(rhs);
  }
  template <typename T>
  Index ceilDiv(T rhs) const {
    return (*this + rhs - 1) / rhs;
  }

  /// Comparisons give an i1.
  template <typename T>
  Value isLess(T rhs) const {
    return builder->createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt,
                                                value, lift(rhs));
  }
  template <typename T>
  Value isGreater(T rhs) const {
    return builder->createOrFold<arith::CmpIOp>(arith::CmpIPredicate::sgt,
                                                value, lift(rhs));
  }

private:
  static Value lift(Index index) { return index; }
  Value lift(int64_t constant) const {
    return arith::ConstantIndexOp::create(*builder, constant);
  }
  template <typename OpT, typename T>
  Index apply(T rhs) const {
    return {*builder, builder->createOrFold<OpT>(value, lift(rhs))};
  }

  ImplicitLocOpBuilder *builder = nullptr;
  Value value;
};

/// The indices from `begin` up to, but without, `end`.
struct Span {
  Index size() const { return end - begin; }
  /// At most `length` indices, from `first` on.
  template <typename T>
  Span slice(Index first, T length) const {
    return {first, (first + length).min(end)};
  }

  Index begin, end;
};

/// Values that a loop carries from one step to the next.
using Values = SmallVector<Value>;

/// A run of consecutive steps of one index, which vectors cover together.
struct Lanes {
  /// A width of 1 stands for scalar code.
  int64_t width = 1;
  /// Null if all lanes are active.
  Value mask;
};

/// A vector of `width` elements, or the element itself for scalar code.
Type getLaneType(Type element, int64_t width);

class LoopBuilder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  Index index(Value value) { return {*this, value}; }
  Index index(int64_t constant);

  Span upTo(Index end) { return {index(0), end}; }

  /// `type` is a scalar or a vector type.
  Value constant(Type type, double value);

  /// Broadcasts a scalar. Vectors, and scalars in scalar code, pass through.
  Value spread(Value value, int64_t width);

  /// Spreads the scalars among `values`, if there is a vector too.
  void unify(MutableArrayRef<Value> values);
  Value add(Value lhs, Value rhs);
  Value multiplyAdd(Value lhs, Value rhs, Value addend);
  Value select(Value condition, Value onTrue, Value onFalse);

  /// Converts between float types, or extends an integer's sign.
  Value convert(Value value, Type element);

  /// Converts integers, or passes indices through.
  Value toIndex(Value value);

  /// Inactive lanes are loaded as zeros.
  Value load(Value buffer, Value offset, Lanes lanes = {});
  void store(Value value, Value buffer, Value offset, Lanes lanes = {});

  /// The vector 0, 1, 2...
  Value getLaneNumbers(Type element, int64_t width);
  /// The first `count` of `width` lanes.
  Lanes firstLanes(Index count, int64_t width);

  /// These emit nothing if the range is known to be empty, and no loop if it is
  /// known to have one step.
  void loop(Span span, int64_t step, function_ref<void(Index)> body);
  Values loop(Span span, int64_t step, ValueRange initial,
              function_ref<Values(Index, ValueRange)> body);

  /// Covers a span with whole vectors, and then with one masked vector
  /// unless the length `isMultiple` of the width.
  void vectorLoop(Span span, int64_t width, bool isMultiple,
                  function_ref<void(Index, Lanes)> body);
  Values vectorLoop(Span span, int64_t width, bool isMultiple,
                    ValueRange initial,
                    function_ref<Values(Index, Lanes, ValueRange)> body);

  /// Whether any, or each, lane of a mask is set.
  Value isAny(Value mask);
  Value isAll(Value mask);

  void when(Value condition, function_ref<void()> body);
  void branch(Value condition, function_ref<void()> onTrue,
              function_ref<void()> onFalse);
  Values choose(Value condition, function_ref<Values()> onTrue,
                function_ref<Values()> onFalse);
};

} // namespace mlir::partita::host

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_LOOPBUILDER_H
