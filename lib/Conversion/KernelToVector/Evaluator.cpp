//===- Evaluator.cpp - Scalar regions on vectors --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/Evaluator.h"

#include "Conversion/KernelToVector/Cost.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

static bool isVector(Value value) {
  return value && isa<VectorType>(value.getType());
}

Evaluator Evaluator::along(Value index, Lanes newLanes) const {
  Evaluator copy = *this;
  copy.laneIndex = newLanes.width > 1 ? index : Value();
  copy.lanes = newLanes;
  return copy;
}

void Evaluator::bind(Region &region, ArrayRef<Index> indices) {
  for (auto [argument, index] : llvm::zip(region.getArguments(), indices))
    bind(argument, index);
}

Value Evaluator::evaluate(Region &region, ArrayRef<Index> indices,
                          Value value) {
  bind(region, indices);
  if (value)
    bind(region.getArguments().back(), value);
  for (Operation &op : region.front().without_terminator())
    emit(op);
  Value result = kernel::getYieldedValue(region);
  return result ? b.spread(lookup(result), lanes.width) : Value();
}

Value Evaluator::lookup(Value source) {
  if (!source)
    return {};
  Value value = values.lookup(source);
  if (source != laneIndex)
    return value;
  return b.add(b.spread(value, lanes.width),
               b.getLaneNumbers(b.getIndexType(), lanes.width));
}

void Evaluator::emitElementwise(Operation &op) {
  Values operands = llvm::map_to_vector(
      op.getOperands(), [&](Value operand) { return lookup(operand); });
  b.unify(operands);
  // An inactive lane holds any value, and a division by zero would trap.
  if (lanes.mask && dividesIntegers(op) && isVector(operands[1]))
    operands[1] =
        b.select(lanes.mask, operands[1], b.constant(operands[1].getType(), 1));
  values.map(op.getResults(), cloneOnto(b, op, operands, b.getIndexType()));
}

//===----------------------------------------------------------------------===//
// Addresses
//===----------------------------------------------------------------------===//

template <typename OpT>
ExprEmitter Evaluator::getEmitter(OpT op) {
  Values variables;
  SmallVector<bool> steps;
  for (Value index : op.getIndices()) {
    variables.push_back(values.lookup(index));
    steps.push_back(index == laneIndex);
  }
  return ExprEmitter(b, kernel::getBounds(op, op.getIndices()), variables,
                     steps, lanes.width);
}

template <typename OpT>
Evaluator::Address::Kind Evaluator::getKind(OpT op,
                                            const ExprEmitter &emitter) {
  if (emitter.usesVectors(op.getExpr()))
    return Address::Kind::Scattered;
  if (!llvm::is_contained(op.getIndices(), laneIndex))
    return Address::Kind::Uniform;
  Run run = kernel::analyzeRun(op, laneIndex, lanes.width);
  if (run.isUniform())
    return Address::Kind::Uniform;
  if (readsAlternately(op, run))
    return Address::Kind::Alternate;
  return run.isContiguous() ? Address::Kind::Contiguous
                            : Address::Kind::Scattered;
}

template <typename OpT>
Evaluator::Address Evaluator::getAddress(OpT op) {
  ExprEmitter emitter = getEmitter(op);
  Expr expr = op.getExpr();
  Address::Kind kind = getKind(op, emitter);
  if (kind != Address::Kind::Scattered)
    return {kind, emitter.emitScalar(expr), {}};
  Expr varying = emitter.getVaryingTerms(expr);
  return {kind, emitter.emitScalar(expr - varying),
          emitter.emitVector(varying)};
}

Index Evaluator::getOffset(kernel::LoadOp load) {
  return getEmitter(load).emitScalar(load.getExpr());
}

Index Evaluator::getOffset(kernel::DecodeOp decode) {
  return getEmitter(decode).emitScalar(decode.getExpr());
}

Value Evaluator::getIndex(kernel::IndexOp op) {
  ExprEmitter emitter = getEmitter(op);
  if (getKind(op, emitter) == Address::Kind::Uniform)
    return emitter.emitScalar(op.getExpr());
  // LLVM sees through the cast, and compares 32 bits where they are enough.
  return b.toIndex(emitter.emitVector(op.getExpr()));
}

//===----------------------------------------------------------------------===//
// Loads and stores
//===----------------------------------------------------------------------===//

Value Evaluator::getActiveLanes(Value mask) {
  if (!isVector(mask))
    return lanes.mask;
  return lanes.mask ? arith::AndIOp::create(b, mask, lanes.mask) : mask;
}

/// Before AVX-512, x86 has masked accesses only for 32 and 64 bits.
static bool isSlowToMask(Value buffer) {
  return getElementTypeOrSelf(buffer).getIntOrFloatBitWidth() < 32;
}

static Value orAllLanes(LoopBuilder &b, Value mask, int64_t width) {
  return mask ? mask : b.constant(getLaneType(b.getI1Type(), width), -1);
}

Value Evaluator::loadLanes(Value buffer, const Address &address, Value mask) {
  auto type = VectorType::get(lanes.width, getElementTypeOrSelf(buffer));
  if (address.kind == Address::Kind::Scattered)
    return vector::GatherOp::create(
        b, type, buffer, Value(address.offset), address.laneOffsets,
        orAllLanes(b, mask, lanes.width), b.constant(type, 0));
  if (address.kind == Address::Kind::Alternate) {
    // The elements in between are masked off, as the last may be out of range.
    int64_t width = lanes.width;
    Value active = orAllLanes(b, mask, width);
    active = vector::ShuffleOp::create(
        b, active, b.constant(active.getType(), 0),
        llvm::map_to_vector(llvm::seq(2 * width), [&](int64_t lane) {
          return (lane / 2) + (lane % 2 * width);
        }));
    Value both = b.load(buffer, address.offset, {2 * width, active});
    return vector::ShuffleOp::create(
        b, both, both, llvm::map_to_vector(llvm::seq(width), [](int64_t lane) {
          return 2 * lane;
        }));
  }
  if (address.kind == Address::Kind::Uniform) {
    Value value = b.load(buffer, address.offset, {1, b.isAny(mask)});
    return b.select(mask, b.spread(value, lanes.width), b.constant(type, 0));
  }
  auto load = [&](Value active) -> Values {
    return {b.load(buffer, address.offset, {lanes.width, active})};
  };
  if (mask == lanes.mask || !isSlowToMask(buffer))
    return load(mask)[0];
  return b.choose(
      b.isAll(mask), [&] { return load({}); }, [&] { return load(mask); })[0];
}

Value Evaluator::load(kernel::LoadOp op) {
  Value buffer = lookup(op.getBuffer());
  Value mask = lookup(op.getMask());
  Address address = getAddress(op);
  if (address.kind == Address::Kind::Uniform && !isVector(mask))
    return b.load(buffer, address.offset, {1, mask});

  auto load = [&]() -> Values {
    return {loadLanes(buffer, address, getActiveLanes(mask))};
  };
  if (!mask || isVector(mask))
    return load()[0];
  return b.choose(mask, load, [&]() -> Values {
    return {b.constant(getLaneType(op.getType(), lanes.width), 0)};
  })[0];
}

void Evaluator::emitDecode(kernel::DecodeOp op) {
  bind(op, decode(op, getEmitter(op)));
}

void Evaluator::storeLanes(Value value, Value buffer, const Address &address,
                           Value mask, bool accumulate) {
  auto store = [&](Value stored, Index offset, Lanes active) {
    if (accumulate)
      stored = b.add(b.load(buffer, offset, active), stored);
    b.store(stored, buffer, offset, active);
  };
  if (address.kind == Address::Kind::Contiguous || lanes.width == 1)
    return store(value, address.offset, {lanes.width, mask});
  if (address.kind == Address::Kind::Scattered && !mask && !accumulate) {
    vector::ScatterOp::create(b, Type(), buffer, Value(address.offset),
                              address.laneOffsets,
                              orAllLanes(b, mask, lanes.width), value);
    return;
  }

  // Lanes may hit one element, and a loop is less code than a masked scatter.
  auto storeEachLane = [&] {
    Value flags = orAllLanes(b, mask, lanes.width);
    flags = arith::ExtSIOp::create(b, getLaneType(b.getI32Type(), lanes.width),
                                   flags);
    b.loop(b.upTo(lanes.width), 1, [&](Index lane) {
      auto extract = [&](Value from) -> Value {
        return vector::ExtractOp::create(b, from, OpFoldResult(Value(lane)));
      };
      Index offset = address.offset;
      if (address.laneOffsets)
        offset = offset + b.index(b.toIndex(extract(address.laneOffsets)));
      Value isActive =
          arith::TruncIOp::create(b, b.getI1Type(), extract(flags));
      store(extract(value), offset, {1, isActive});
    });
  };
  if (mask)
    b.when(b.isAny(mask), storeEachLane);
  else
    storeEachLane();
}

void Evaluator::emitStore(kernel::StoreOp op) {
  Value buffer = lookup(op.getBuffer());
  Value value = b.spread(lookup(op.getValue()), lanes.width);
  Value mask = lookup(op.getMask());
  auto store = [&] {
    storeLanes(value, buffer, getAddress(op), getActiveLanes(mask),
               op.getAccumulate());
  };
  if (mask && !isVector(mask))
    b.when(mask, store);
  else
    store();
}
