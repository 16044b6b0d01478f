//===- DecodeOps.cpp - Quantised tensors of any encoding ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/DecodeOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "partita/Dialect/Partita/IR/ElementBuilder.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"

#include <numeric>

using namespace mlir;
using namespace mlir::partita;

/// A row with high bits is a multiple of this.
constexpr int64_t kCodesWithHighBits = 32;

Operation *partita::findDecoding(Value value) {
  Operation *op = value.getDefiningOp();
  while (op && op->getNumOperands() == 1 &&
         (op->hasTrait<MovesElements>() || isa<CastOp>(op)))
    op = op->getOperand(0).getDefiningOp();
  return isa_and_present<DecodeOp, DequantizeOp>(op) ? op : nullptr;
}

bool DecodeOp::isInterleaved(Value operand) {
  return cast<ShapedType>(operand.getType()).getRank() ==
         getType().getRank() + 1;
}

Codes DecodeOp::getAllCodes() {
  int64_t interleave = 0;
  if (isInterleaved(getCodes()))
    interleave =
        getSizes(getCodes()).back() == kInterleavedRows ? 1 : kWordBytes;
  return {getEncoding(), getCodes(), getHigh(), getTable(), interleave};
}

MutableArrayRef<OpOperand> DecodeOp::getOperandsOfGroups() {
  return (*this)->getOpOperands().drop_front(1 + getHighMutable().size() +
                                             getTableMutable().size());
}

/// The sizes of matrices whose rows take turns by `unit`, unless that is 0.
static SmallVector<Expr> interleave(SmallVector<Expr> sizes, int64_t unit) {
  if (unit == 0)
    return sizes;
  Expr &rows = sizes[sizes.size() - 2];
  rows = ceilDiv(rows, kInterleavedRows);
  sizes.back() = ceilDiv(sizes.back(), unit);
  sizes.push_back(kInterleavedRows * unit);
  return sizes;
}

/// Where an element lies in such matrices.
static Index interleaveIndex(Index index, int64_t unit) {
  if (unit == 0)
    return index;
  Expr &row = index[index.size() - 2];
  Expr inTurn = mod(row, kInterleavedRows) * unit + mod(index.back(), unit);
  row = floorDiv(row, kInterleavedRows);
  index.back() = floorDiv(index.back(), unit);
  index.push_back(inTurn);
  return index;
}

static LogicalResult verifyPart(DecodeOp op, StringRef name, Value part,
                                const SmallVector<Expr> &sizes, int64_t unit) {
  if (!part)
    return success();
  if (unit != 0 && (mod(sizes[sizes.size() - 2], kInterleavedRows) != 0 ||
                    mod(sizes.back(), unit) != 0))
    return op.emitOpError()
           << "can interleave its " << name << " only in whole turns of "
           << kInterleavedRows << " rows by " << unit;
  return verifyShape(op, name, part, interleave(sizes, unit));
}

LogicalResult DecodeOp::verify() {
  SmallVector<Expr> sizes = getSizes(*this);
  if (sizes.size() < 2)
    return emitOpError("needs a result of at least two dimensions");
  Codes codes = getAllCodes();
  const Encoding &encoding = codes.encoding;
  if (failed(verifyCodes(*this, codes)) ||
      (codes.table && failed(verifyShape(*this, "table", codes.table,
                                         Expr(1 << encoding.bits)))))
    return failure();
  if (codes.high && mod(sizes.back(), kCodesWithHighBits) != 0)
    return emitOpError() << "needs a multiple of " << kCodesWithHighBits
                         << " columns for codes of " << encoding.bits
                         << " bits, but has " << sizes.back();
  auto verifyPlane = [&](StringRef name, Value plane, int64_t bits) {
    SmallVector<Expr> bytes = sizes;
    bytes.back() = ceilDiv(sizes.back() * bits, 8);
    return verifyPart(*this, name, plane, bytes, codes.interleave);
  };
  SmallVector<Expr> groups = sizes;
  for (auto [size, group] :
       llvm::zip_equal(MutableArrayRef(groups).take_back(2), getGroup()))
    size = ceilDiv(size, group);
  auto verifyGroups = [&](StringRef name, Value part) {
    return verifyPart(*this, name, part, groups, part && isInterleaved(part));
  };
  return failure(
      failed(verifyPlane("codes", codes.low, encoding.getLowBits())) ||
      failed(verifyPlane("high bits", codes.high, encoding.getHighBits())) ||
      failed(verifyGroups("zeros", getZeros())) ||
      failed(verifyGroups("scales", getScales())) ||
      failed(verifyGroups("offsets", getOffsets())));
}

//===----------------------------------------------------------------------===//
// Sharding
//===----------------------------------------------------------------------===//

/// Whether the parts of a row start with the bytes, or the words, that hold
/// them.
static bool canCutRows(DecodeOp op) {
  Codes codes = op.getAllCodes();
  int64_t unit =
      codes.encoding.getCodesPerByte() * std::max<int64_t>(codes.interleave, 1);
  if (place::OnAttr on = place::getPlacement(op.getType()); codes.high)
    unit = kCodesWithHighBits *
           (on ? llvm::product_of(on.getMesh().getShape()) : 1);
  return mod(getSizes(op).back(), unit) == 0;
}

SmallVector<Factor> DecodeOp::getFactors() {
  SmallVector<Factor> factors;
  int64_t rows = getType().getRank() - 2;
  for (auto [at, size] : llvm::enumerate(getSizes(*this))) {
    auto dim = static_cast<int64_t>(at);
    int64_t group = dim < rows ? 1 : getGroup()[dim - rows];
    bool isOneGroup = group > 1 && ceilDiv(size, group) == 1;
    if ((dim > rows && !canCutRows(*this)) ||
        (!getOperandsOfGroups().empty() && !isOneGroup &&
         mod(size, group) != 0))
      continue;
    Factor &factor = factors.emplace_back(getFactorOfFirst(*this, dim, dim));
    if (getHigh())
      factor.operandDims[1] = dim;
    for (OpOperand &operand : getOperandsOfGroups())
      if (!isOneGroup)
        factor.operandDims[operand.getOperandNumber()] = dim;
  }
  return factors;
}

/// Repeats each element along `dim`, and keeps the first `count`.
static Value repeat(TensorBuilder &b, Value tensor, int64_t dim, int64_t times,
                    int64_t count) {
  SmallVector<Expr> sizes = getSizes(tensor), repeated = sizes;
  repeated.insert(repeated.begin() + dim + 1, times);
  auto dims = llvm::to_vector(llvm::seq<int64_t>(repeated.size()));
  dims.erase(dims.begin() + dim + 1);
  sizes[dim] = sizes[dim] * times;
  tensor = b.reshape(b.broadcast(tensor, dims, repeated), sizes);
  return sizes[dim] == count ? tensor : b.slice(tensor, dim, 0, count);
}

void DecodeOp::alignGroups(int64_t parts) {
  OpBuilder builder(*this);
  TensorBuilder b(builder, getLoc());
  bool hasInterleaved =
      llvm::any_of(getOperandsOfGroups(), [&](OpOperand &operand) {
        return isInterleaved(operand.get());
      });
  SmallVector<int64_t> group(getGroup());
  for (int64_t axis : llvm::seq<int64_t>(hasInterleaved, 2)) {
    int64_t dim = getType().getRank() - 2 + axis;
    int64_t size = getType().getDimSize(dim);
    if (size <= group[axis] || size % parts != 0)
      continue;
    int64_t smaller = std::gcd(group[axis], size / parts);
    if (smaller != group[axis])
      for (OpOperand &operand : getOperandsOfGroups())
        operand.set(repeat(b, operand.get(), dim, group[axis] / smaller,
                           size / smaller));
    group[axis] = smaller;
  }
  setGroup(group);
}

//===----------------------------------------------------------------------===//
// Elements
//===----------------------------------------------------------------------===//

Access DecodeOp::getAccess(OpOperand &operand, ArrayRef<Expr>,
                           IndexSpace &space) {
  if (operand.getOperandNumber() + getOperandsOfGroups().size() <
      getNumOperands())
    return Access::inMemory();
  return space.accessAnywhere(operand.get(), /*isRepeated=*/true);
}

Value DecodeOp::buildElement(ElementBuilder &b) {
  Codes codes = getAllCodes();
  const Encoding &encoding = codes.encoding;
  SmallVector<Expr> counts = getSizes(codes.low);
  counts.back() = counts.back() * encoding.getCodesPerByte();
  Index index(b.getIndex());
  Value element = b.readEntry(
      codes,
      b.getSpace().linearize(
          interleaveIndex(index, codes.interleave * encoding.getCodesPerByte()),
          counts));

  for (auto [at, group] :
       llvm::zip_equal(MutableArrayRef(index).take_back(2), getGroup()))
    at = floorDiv(at, group);
  Type f32 = element.getType();
  auto read = [&](Value part) {
    return b.cast(b.readAt(part, interleaveIndex(index, isInterleaved(part))),
                  getElementTypeOrSelf(part), f32);
  };
  if (getZeros())
    element = b.make<arith::SubFOp>(element, read(getZeros()));
  if (getScales())
    element = encoding.divides
                  ? b.make<arith::DivFOp>(element, read(getScales()))
                  : b.make<arith::MulFOp>(element, read(getScales()));
  if (encoding.factor != 1)
    element = b.make<arith::MulFOp>(
        element, b.constant(getNumber(f32, encoding.factor)));
  if (getOffsets())
    element = b.make<arith::AddFOp>(element, read(getOffsets()));
  return b.cast(element, f32, getType().getElementType());
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/DecodeOps.cpp.inc"

void partita::addDecodeOps(Dialect &dialect) {
  RegisteredOperationName::insert<DecodeOp>(dialect);
}
