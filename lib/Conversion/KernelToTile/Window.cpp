//===- Window.cpp - Evaluates scalar regions on tiles ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToTile/Window.h"

#include "Dialect/Kernel/IR/Access.h"
#include "mlir/IR/Matchers.h"

#include <numeric>

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;
using Predicate = arith::CmpIPredicate;

Window::Window(BlockBuilder &b, const Tiling &tiling, Region &region,
               TileArguments arguments, ArrayRef<Expr> origin)
    : Window(b, tiling) {
  SmallVector<Expr> extents = b.getExtents(region);
  SmallVector<Expr> point(origin);
  for (auto [axis, at] : llvm::enumerate(arguments))
    point[at] = open(axis, origin[at], extents[at]);
  bindIndices(region, point);
}

Expr Window::open(unsigned axis, const Expr &start,
                  const std::optional<Expr> &extent) {
  int64_t size = tiling.shape[axis];
  int64_t runLength = axis == tiling.axis ? tiling.runLength : 1;
  Type type =
      getTileType(Coord::along(axis, size, 1), b.getI32Type(), tiling.layout);
  Expr index = start;
  if (size > runLength) {
    Value run = IotaOp::create(b, type, axis, runLength, IntegerAttr());
    index = index + runLength * b.defineVariable(run, size / runLength);
  }
  if (runLength > 1) {
    Value place =
        IotaOp::create(b, type, axis, 1, b.getI64IntegerAttr(runLength));
    placeInRun = b.defineVariable(place, runLength, Axes().set(axis));
    index = index + placeInRun;
  }
  sides[axis] = {start, index, extent, size};
  return index;
}

void Window::bindIndices(Region &region, ArrayRef<Expr> values) {
  for (auto [argument, value] : llvm::zip(region.getArguments(), values))
    indices[argument] = b.getBounds().simplify(value);
}

void Window::bind(Value scalar, Value tile) {
  values[scalar] = {
      tile, Axes().set(tiling.axis, getShape(tile.getType())[tiling.axis] > 1)};
}

//===----------------------------------------------------------------------===//
// Indices
//===----------------------------------------------------------------------===//

Window::Evaluated Window::lookUp(Value scalar) {
  if (auto found = values.find(scalar); found != values.end())
    return found->second;
  if (Value uniform = b.lookUpUniform(scalar))
    return {uniform, {}};
  Expr index = b.getBounds().simplify(indices.at(scalar));
  return {b.convert(b.emit(index), b.getI64Type()), b.variesWithinRuns(index)};
}

Expr Window::getIndex(Value scalar) {
  if (auto found = indices.find(scalar); found != indices.end())
    return found->second;
  Evaluated computed = values.at(scalar);
  return b.defineVariable(computed.value, std::nullopt, computed.withinRuns);
}

template <typename Op>
Expr Window::getSubscript(Op op) {
  SmallVector<Expr> operands = llvm::map_to_vector(
      op.getIndices(), [&](Value index) { return getIndex(index); });
  return b.getBounds().simplify(op.getExpr().substitute(
      [&](const Expr::Atom &atom) -> std::optional<Expr> {
        if (atom.kind != Expr::Atom::Kind::Variable)
          return std::nullopt;
        return operands[atom.position];
      }));
}

//===----------------------------------------------------------------------===//
// Masks
//===----------------------------------------------------------------------===//

/// Returns the least value in the run of `index`, if the run lies wholly on one
/// side of `bound`, and otherwise `index`.
Expr Window::withoutPlaceInRun(const Expr &index, const Expr &bound) const {
  auto isAligned = [&](const Expr &expr) {
    return b.variesWithinRuns(expr).none() &&
           expr.getKnownDivisor() % tiling.runLength == 0;
  };
  // An index may count up or down through the run.
  for (const Expr &least :
       {index - placeInRun, index + placeInRun - (tiling.runLength - 1)})
    if (isAligned(least) && isAligned(bound))
      return least;
  return index;
}

Window::Evaluated Window::compare(Predicate predicate, Expr lhs, Expr rhs) {
  if (llvm::is_contained(
          {Predicate::slt, Predicate::ult, Predicate::sge, Predicate::uge},
          predicate))
    lhs = withoutPlaceInRun(lhs, rhs);
  else if (predicate != Predicate::eq && predicate != Predicate::ne)
    rhs = withoutPlaceInRun(rhs, lhs);
  return {b.emitComparison(predicate, lhs, rhs),
          b.variesWithinRuns(lhs) | b.variesWithinRuns(rhs)};
}

/// Either may be null, for true. A select, unlike `andi`, stops the poison that
/// `second` may have where `first` is false.
Window::Evaluated Window::conjoin(Evaluated first, Evaluated second) {
  if (!first.value || !second.value)
    return first.value ? first : second;
  return {b.apply<arith::SelectOp>(first.value, second.value,
                                   b.constant(0, b.getI1Type())),
          first.withinRuns | second.withinRuns};
}

/// Returns which elements of a value of `shape` are used by a point within the
/// extents; null if all are.
Window::Evaluated Window::getMask(Coord shape, Axes axes) {
  Evaluated mask;
  for (auto [axis, side] : llvm::enumerate(sides)) {
    const Expr &index = shape[axis] > 1 ? side.index : side.start;
    if (axes[axis] && side.extent &&
        !b.getBounds().isAtMost(index + 1, *side.extent))
      mask = conjoin(mask, compare(Predicate::slt, index, *side.extent));
  }
  return mask;
}

Value Window::fillBeyond(Value tile, Value filler, Axes axes) {
  Value mask = getMask(getOpenShape(), axes).value;
  return mask ? b.apply<arith::SelectOp>(mask, tile, filler) : tile;
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

template <typename Op>
Access Window::getAccess(Op op, bool isWhole) {
  Expr offset = getSubscript(op);
  Evaluated ownMask = op.getMask() ? lookUp(op.getMask()) : Evaluated();
  SmallVector<Value> parts = {b.emit(offset)};
  if (ownMask.value)
    parts.push_back(ownMask.value);
  b.unify(parts);
  Coord shape = {1, 1};
  if (isWhole)
    shape = getOpenShape();
  else if (isTile(parts[0].getType()))
    shape = getShape(parts[0].getType());

  Access access;
  access.buffer = b.getBuffer(op.getBuffer());
  access.offsets = b.expand(parts[0], shape, tiling.layout);
  Evaluated mask = conjoin(getMask(shape), ownMask);
  if (mask.value)
    access.mask = b.expand(mask.value, shape, tiling.layout);

  access.withinRuns = b.variesWithinRuns(offset) | mask.withinRuns;
  Expr start = offset - placeInRun;
  if (placeInRun != 0 && (b.variesWithinRuns(start) | mask.withinRuns).none()) {
    int64_t widest =
        kMaxAccessBytes / getElementBytes(op.getBuffer().getType());
    if constexpr (std::is_same_v<Op, kernel::DecodeOp>)
      widest = DecodeOp::getLongestRun(op.getCodes());
    access.run[tiling.axis] =
        std::gcd(std::min(tiling.runLength, widest), start.getKnownDivisor());
  }
  b.noteRunLength(op, access.run[tiling.axis]);
  return access;
}

Access Window::getAccess(kernel::LoadOp load) {
  return getAccess(load, /*isWhole=*/true);
}

void Window::emitIndex(kernel::IndexOp op) { indices[op] = getSubscript(op); }

void Window::emitLoad(kernel::LoadOp op) {
  Access access = getAccess(op, /*isWhole=*/false);
  Value tile =
      LoadOp::create(b, access.buffer, access.offsets, access.mask, access.run);
  values[op] = {tile, access.withinRuns};
}

Access Window::getAccess(kernel::DecodeOp decode) {
  return getAccess(decode, /*isWhole=*/true);
}

Value tile::buildDecode(BlockBuilder &b, const Codes &codes,
                        const Access &access, Type element,
                        std::array<Value, 3> terms) {
  auto getBuffer = [&](Value buffer) {
    return buffer ? b.getBuffer(buffer) : buffer;
  };
  return DecodeOp::create(b, b.withElement(access.offsets.getType(), element),
                          access.buffer, access.offsets, getBuffer(codes.high),
                          getBuffer(codes.table), access.mask, terms[0],
                          terms[1], terms[2], codes.encoding, codes.interleave,
                          access.run);
}

void Window::emitDecode(kernel::DecodeOp op) {
  Access access = getAccess(op, /*isWhole=*/false);
  values[op] = {buildDecode(b, op.getCodes(), access, b.getF32Type()),
                access.withinRuns};
}

void Window::emitStore(kernel::StoreOp op) {
  Access access = getAccess(op, /*isWhole=*/true);
  if (op.getAccumulate())
    access.run = {1, 1};
  StoreOp::create(b, getTile(op.getValue()), access.buffer, access.offsets,
                  access.mask, access.run, op.getAccumulate());
}

bool Window::emitOnIndices(Operation &op) {
  if (auto constant = dyn_cast<arith::ConstantIndexOp>(op)) {
    indices[constant] = constant.value();
    return true;
  }
  auto comparison = dyn_cast<arith::CmpIOp>(op);
  if (!comparison || !indices.contains(comparison.getLhs()) ||
      !indices.contains(comparison.getRhs()))
    return false;
  values[comparison] =
      compare(comparison.getPredicate(), getIndex(comparison.getLhs()),
              getIndex(comparison.getRhs()));
  return true;
}

void Window::emitElementwise(Operation &op) {
  if (emitOnIndices(op))
    return;
  SmallVector<Value> operands;
  Axes withinRuns;
  for (Value scalar : op.getOperands()) {
    Evaluated operand = lookUp(scalar);
    operands.push_back(operand.value);
    withinRuns |= operand.withinRuns;
  }
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op)) {
    Value result = op.getResult(0);
    Type type = result.getType().isIndex() ? b.getI64Type() : result.getType();
    values[result] = {b.convert(operands[0], type, isa<arith::IndexCastOp>(op)),
                      withinRuns};
    return;
  }

  // A masked load gives zero, and LLVM may assume that nothing divides by that.
  if (dividesIntegers(op)) {
    Value &divisor = operands[1];
    Coord shape =
        isTile(divisor.getType()) ? getShape(divisor.getType()) : Coord{1, 1};
    Evaluated mask = getMask(shape);
    if (mask.value && !matchPattern(divisor, m_Constant())) {
      divisor = b.apply<arith::SelectOp>(
          mask.value, divisor, b.constant(1, getElementTypeOrSelf(divisor)));
      withinRuns |= mask.withinRuns;
    }
  }

  b.unify(operands);
  for (auto [scalar, result] : llvm::zip_equal(
           op.getResults(), cloneOnto(b, op, operands, b.getI64Type())))
    values[scalar] = {result, withinRuns};
}

void Window::evaluate(Operation &op) {
  if (op.getNumResults() != 1 || !values.contains(op.getResult(0)))
    dispatch(b, op);
}

Value Window::evaluate(Region &region, Value argument) {
  if (argument)
    bind(region.getArguments().back(), argument);
  for (Operation &op : region.front().without_terminator())
    evaluate(op);
  Value yielded = kernel::getYieldedValue(region);
  return yielded ? getTile(yielded) : Value();
}

void Window::loadThrough(Window &other, kernel::LoadOp load) {
  for (Operation &op : *load->getBlock())
    if (llvm::any_of(op.getResults(), [&](Value result) {
          return kernel::dependsOn(load, result);
        }))
      other.evaluate(op);
  bind(load, ConvertLayoutOp::create(
                 b, getTileType(tiling.shape, load.getType(), tiling.layout),
                 other.getTile(load)));
}

Value Window::getTile(Value scalar) {
  return b.expand(lookUp(scalar).value, getOpenShape(), tiling.layout);
}
