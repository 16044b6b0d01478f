//===- ElementBuilder.cpp - Builds one element of an op's result ----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/ElementBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::partita;

SmallVector<Value> ElementBuilder::readOperands() {
  return llvm::map_to_vector(op->getOpOperands(),
                             [&](OpOperand &operand) { return read(operand); });
}

/// Dividing by zero, or the least integer by -1, would trap. Dividing by 1
/// instead gives the wrapped result of the latter.
Value ElementBuilder::makeSafeDivisor(Value dividend, Value divisor,
                                      bool isSigned) {
  Type type = divisor.getType();
  auto equals = [&](Value value, const APInt &number) {
    return make<arith::CmpIOp>(arith::CmpIPredicate::eq, value,
                               constant(builder.getIntegerAttr(type, number)));
  };
  unsigned width = type.getIntOrFloatBitWidth();
  Value traps = equals(divisor, APInt::getZero(width));
  if (!matchPattern(traps, m_Zero()))
    reportIf(traps, "divides an integer by zero");
  if (isSigned)
    traps = make<arith::OrIOp>(
        traps,
        make<arith::AndIOp>(equals(divisor, APInt::getAllOnes(width)),
                            equals(dividend, APInt::getSignedMinValue(width))));
  return make<arith::SelectOp>(traps, integer(type, 1), divisor);
}
