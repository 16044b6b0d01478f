//===- Decode.cpp - Evaluates kernel.decode on vectors --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/Codebook.h"
#include "Conversion/KernelToVector/Evaluator.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

namespace {
/// The low or the high bits of the codes that a `kernel.decode` reads. Offsets
/// count fields. What is read is of i32, with junk above each field.
struct Plane {
  Value readAnywhere(Value offsets, Value mask) const;
  Value readUnits(Index offset, int64_t unitBits, Lanes lanes) const;
  Value readAdjacent(Index offset, int64_t width) const;

  KernelBuilder &b;
  Value buffer;
  int64_t bits;
  /// 1 if the two fields of a byte are swapped.
  int64_t swap;
};
} // namespace

Value Plane::readAnywhere(Value offsets, Value mask) const {
  int64_t perByte = 8 / bits;
  Value at = applyConstant<arith::ShRUIOp>(b, offsets, llvm::Log2_64(perByte));
  auto type = dyn_cast<VectorType>(offsets.getType());
  Value bytes;
  if (type)
    bytes = vector::GatherOp::create(
        b, type.clone(b.getI8Type()), buffer, Value(b.index(0)), at,
        mask ? mask : b.constant(type.clone(b.getI1Type()), -1),
        b.constant(type.clone(b.getI8Type()), 0));
  else
    bytes = b.load(buffer, at, {1, mask});
  Type words = getLaneType(b.getI32Type(), type ? type.getNumElements() : 1);
  Value field = applyConstant<arith::AndIOp>(
      b, arith::IndexCastOp::create(b, words, b.toIndex(offsets)),
      static_cast<double>(perByte - 1));
  field = applyConstant<arith::XOrIOp>(b, field, static_cast<double>(swap));
  return arith::ShRUIOp::create(
      b, arith::ExtUIOp::create(b, words, bytes),
      applyConstant<arith::ShLIOp>(b, field, llvm::Log2_64(bits)));
}

/// Each lane has the same field of the next byte or word.
Value Plane::readUnits(Index offset, int64_t unitBits, Lanes lanes) const {
  int64_t perUnit = unitBits / bits;
  Value units = b.load(unitBits == 8 ? buffer : viewWords(b, buffer),
                       offset / perUnit, lanes);
  if (unitBits == 8)
    units = arith::ExtUIOp::create(b, getLaneType(b.getI32Type(), lanes.width),
                                   units);
  Index field = b.index(applyConstant<arith::XOrIOp>(
      b, offset % perUnit, static_cast<double>(swap)));
  Value distance = arith::IndexCastOp::create(b, b.getI32Type(), field * bits);
  return arith::ShRUIOp::create(b, units, b.spread(distance, lanes.width));
}

Value Plane::readAdjacent(Index offset, int64_t width) const {
  int64_t perWord = 32 / bits;
  Value words = reinterpret(
      b, b.load(buffer, offset / (8 / bits), {width * bits / 8, {}}),
      b.getI32Type());
  SmallVector<int64_t> sources;
  SmallVector<int32_t> distances;
  for (int64_t lane : llvm::seq(width)) {
    sources.push_back(lane / perWord);
    distances.push_back(static_cast<int32_t>(bits * ((lane % perWord) ^ swap)));
  }
  return arith::ShRUIOp::create(
      b, vector::ShuffleOp::create(b, words, words, sources),
      arith::ConstantOp::create(b, b.getI32VectorAttr(distances)));
}

Value Evaluator::decode(kernel::DecodeOp op, ExprEmitter emitter) {
  Encoding encoding = op.getEncoding();
  Value mask = lookup(op.getMask());
  bool hasLaneMask = mask && isa<VectorType>(mask.getType());
  auto read = [&](const Plane &plane, const Expr &offset) {
    Run run{0};
    if (emitter.usesVectors(offset))
      run = {};
    else if (llvm::is_contained(op.getIndices(), laneIndex))
      run = kernel::analyzeRun(op, offset, op.getIndices(), laneIndex,
                               lanes.width);
    if (run.isUniform() && !hasLaneMask)
      return plane.readAnywhere(emitter.emitScalar(offset), mask);
    Value active = getActiveLanes(mask ? b.spread(mask, lanes.width) : mask);
    for (int64_t unitBits : {8, op.getInterleave() == kWordBytes ? 32 : 8})
      if (run.stride == Expr(unitBits / plane.bits))
        return plane.readUnits(emitter.emitScalar(offset), unitBits,
                               {lanes.width, active});
    if (run.isContiguous() && !active && lanes.width * plane.bits % 32 == 0 &&
        run.alignment * plane.bits % 8 == 0)
      return plane.readAdjacent(emitter.emitScalar(offset), lanes.width);
    return plane.readAnywhere(b.spread(emitter.emitVector(offset), lanes.width),
                              active);
  };

  int64_t low = encoding.getLowBits();
  Value codes =
      read({b, lookup(op.getBuffer()), low, encoding.highFirst}, op.getExpr());
  if (op.getHigh()) {
    Values parts = {
        applyConstant<arith::AndIOp>(b, codes, (1 << low) - 1),
        applyConstant<arith::ShLIOp>(
            b,
            read({b, lookup(op.getHigh()), encoding.getHighBits(), 0},
                 op.getHighExpr()),
            static_cast<double>(low))};
    b.unify(parts);
    codes = arith::OrIOp::create(b, parts[0], parts[1]);
  }
  return Codebook(b, op).lookUp(codes);
}
