//===- QuantizedOps.cpp - Block-quantised tensors -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "partita/Dialect/Partita/IR/ElementBuilder.h"
#include "partita/Dialect/Partita/IR/Partita.h"

using namespace mlir;
using namespace mlir::partita;

int64_t DequantizeOp::getCodesPerByte() {
  return getCodebook().getType().getDimSize(0) == 16 ? 2 : 1;
}

static bool hasRows(Value operand, int64_t elementsInEach, Value result) {
  SmallVector<Expr> sizes = getSizes(operand);
  if (sizes.empty())
    return false;
  sizes.back() = sizes.back() * elementsInEach;
  return sizes == getSizes(result);
}

bool DequantizeOp::codesHaveRows() {
  return hasRows(getCodes(), getCodesPerByte(), *this);
}

bool DequantizeOp::scalesHaveRows() {
  return hasRows(getScales(), getBlockAttr().getInt(), *this);
}

LogicalResult DequantizeOp::verify() {
  Expr entries = getSizes(getCodebook()).front();
  if (entries != 16 && entries != 256)
    return emitOpError() << "needs a codebook of 16 or 256 entries, but has "
                         << entries;
  Expr elements = product(getSizes(*this));
  Expr bytes = ceilDiv(elements, getCodesPerByte());
  if (Expr given = product(getSizes(getCodes())); given != bytes)
    return emitOpError() << "needs " << bytes << " bytes of codes for "
                         << elements << " elements, but has " << given;
  Expr blocks = ceilDiv(elements, getBlockAttr().getInt());
  if (Expr given = product(getSizes(getScales())); given != blocks)
    return emitOpError() << "needs " << blocks << " scales for " << elements
                         << " elements in blocks of " << getBlock()
                         << ", but has " << given;
  return success();
}

SmallVector<Factor> DequantizeOp::getFactors() {
  if (!codesHaveRows() || !scalesHaveRows())
    return {};
  return llvm::map_to_vector(llvm::seq(getType().getRank()), [&](int64_t dim) {
    Factor factor = getFactorOfFirst(*this, dim, dim);
    factor.operandDims[getScalesMutable().getOperandNumber()] = dim;
    return factor;
  });
}

Access DequantizeOp::getAccess(OpOperand &operand, ArrayRef<Expr>,
                               IndexSpace &space) {
  if (&operand == &getCodesMutable() || &operand == &getCodebookMutable())
    return Access::inMemory();
  return space.accessAnywhere(operand.get(), /*isRepeated=*/true);
}

Value DequantizeOp::buildElement(ElementBuilder &b) {
  const IndexSpace &space = b.getSpace();
  OpBuilder &builder = b.getBuilder();
  Expr position = space.linearize(b.getIndex(), getSizes(*this));
  Index block = space.delinearize(floorDiv(position, getBlockAttr().getInt()),
                                  getSizes(getScales()));
  Value scale = b.widen(b.readAt(getScales(), block));
  Encoding encoding{Encoding::Kind::Table, 8 / getCodesPerByte()};
  encoding.highFirst = encoding.bits == 4;
  Value entry =
      b.readEntry({encoding, getCodes(), nullptr, getCodebook()}, position);
  Value element = arith::MulFOp::create(builder, getLoc(), entry, scale);
  if (getOffset())
    element = arith::AddFOp::create(builder, getLoc(), element,
                                    b.readAt(getOffset(), {}));
  return b.cast(element, element.getType(), getType().getElementType());
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/QuantizedOps.cpp.inc"

void PartitaDialect::addQuantizedOps() {
  addOperations<
#define GET_OP_LIST
#include "partita/Dialect/Partita/IR/QuantizedOps.cpp.inc"
      >();
}
