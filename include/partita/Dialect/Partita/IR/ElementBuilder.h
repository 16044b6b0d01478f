//===- ElementBuilder.h - Builds one element of an op's result ------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_ELEMENTBUILDER_H
#define PARTITA_DIALECT_PARTITA_IR_ELEMENTBUILDER_H

#include "partita/Dialect/Partita/IR/Encoding.h"
#include "partita/Dialect/Partita/IR/IndexSpace.h"
#include "partita/Dialect/Partita/IR/ScalarBuilder.h"

namespace mlir::partita {

/// What fusion hands to `buildElement`. An element that it reads may be loaded,
/// or computed on the spot by the op that gives it.
class ElementBuilder : public ScalarBuilder {
public:
  ElementBuilder(OpBuilder &builder, Operation *op, ArrayRef<Expr> index)
      : ScalarBuilder(builder, op->getLoc()), op(op), index(index) {}
  virtual ~ElementBuilder() = default;

  Operation *getOp() const { return op; }
  /// The point of the op's loops.
  ArrayRef<Expr> getIndex() const { return index; }
  virtual const IndexSpace &getSpace() const = 0;
  /// The value of an expression, as an `index`.
  virtual Value evaluate(const Expr &expr) = 0;

  /// The element of `operand` that `getAccess` names, or `otherwise` where a
  /// condition of the access fails.
  virtual Value readOr(OpOperand &operand, Value otherwise) = 0;
  Value read(OpOperand &operand) { return readOr(operand, {}); }
  SmallVector<Value> readOperands();
  /// The element at `at` of an operand whose access is at any index.
  virtual Value readAt(Value operand, ArrayRef<Expr> at) = 0;
  /// The element that a gather with these subscripts reads. Unless `isChecked`,
  /// an index out of range fails the call.
  virtual Value readGathered(Value source, ValueRange indices,
                             ArrayRef<int64_t> follows, bool isChecked) = 0;
  /// The entry, an `f32`, of the code at a row-major position. The tensors are
  /// in memory.
  virtual Value readEntry(const Codes &codes, const Expr &position) = 0;

  /// GELU in its form with tanh, which a library may have to recognise.
  virtual Value applyTanhGelu(Value x) = 0;

  /// Makes the call fail where `condition` holds. `problem` follows the op's
  /// name in the message.
  virtual void reportIf(Value condition, const Twine &problem) = 0;
  /// Reports a zero divisor, and gives one that cannot trap.
  Value makeSafeDivisor(Value dividend, Value divisor, bool isSigned);

  /// Applies `OpTy` to the operands' elements, in at least `f32`.
  template <typename OpTy>
  Value mapFloats() {
    SmallVector<Value> operands = readOperands();
    Type type = operands.front().getType();
    for (Value &operand : operands)
      operand = widen(operand);
    return narrow(OpTy::create(builder, loc, operands), type);
  }

private:
  Operation *op;
  ArrayRef<Expr> index;
};

} // namespace mlir::partita

#endif // PARTITA_DIALECT_PARTITA_IR_ELEMENTBUILDER_H
