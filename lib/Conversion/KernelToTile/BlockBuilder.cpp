//===- BlockBuilder.cpp - Builds the code of one block --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToTile/BlockBuilder.h"

#include "Conversion/KernelCommon/ExprEmitter.h"
#include "Dialect/Kernel/IR/Access.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;
using Kind = Expr::Atom::Kind;

BlockBuilder::BlockBuilder(kernel::FuncOp source, gpu::GPUFuncOp target,
                           ArrayRef<int64_t> symbolScales, bool hasWarpgroups)
    : ImplicitLocOpBuilder(source.getLoc(), source.getContext()),
      target(target), warpgroups(hasWarpgroups),
      bounds(kernel::getBounds(source)) {
  setInsertionPointToStart(&target.getBody().front());
  for (auto [name, scale, argument] :
       llvm::zip_equal(source.getSymbols().getNames(), symbolScales,
                       target.getArguments().take_back(symbolScales.size())))
    symbols[name] = apply<arith::ShRSIOp>(
        argument, constant(llvm::Log2_64(scale), getI64Type()));
}

Value BlockBuilder::getBuffer(Value buffer) {
  return target.getArgument(cast<BlockArgument>(buffer).getArgNumber());
}

int64_t BlockBuilder::getTotalRunLength() const {
  return llvm::sum_of(llvm::make_second_range(runLengths), int64_t{0});
}

//===----------------------------------------------------------------------===//
// Indices
//===----------------------------------------------------------------------===//

SmallVector<Expr> tile::delinearize(const Expr &index, ArrayRef<Expr> extents) {
  SmallVector<Expr> indices(extents.size());
  Expr rest = index;
  for (size_t at = extents.size() - 1; at > 0; --at) {
    indices[at] = mod(rest, extents[at]);
    rest = floorDiv(rest, extents[at]);
  }
  indices[0] = rest;
  return indices;
}

Expr BlockBuilder::defineVariable(Value value,
                                  const std::optional<Expr> &extent,
                                  Axes withinRuns) {
  if (extent)
    bounds.setVariable(variables.size(), *extent);
  variables.push_back({value, withinRuns});
  return Expr::variable(variables.size() - 1);
}

Axes BlockBuilder::variesWithinRuns(const Expr &expr) const {
  Axes axes;
  expr.walk([&](const Expr::Atom &atom) {
    if (atom.kind == Kind::Variable)
      axes |= variables[atom.position].withinRuns;
  });
  return axes;
}

Axes BlockBuilder::getAxes(const Expr &expr) const {
  Axes axes;
  expr.walk([&](const Expr::Atom &atom) {
    if (atom.kind != Kind::Variable)
      return;
    Type type = variables[atom.position].value.getType();
    for (unsigned axis : {kRowAxis, kColumnAxis})
      if (isTile(type) && getShape(type)[axis] > 1)
        axes.set(axis);
  });
  return axes;
}

SmallVector<Expr> &BlockBuilder::getExtents(Region &region) {
  return regionExtents.try_emplace(&region, kernel::getIndexExtents(region))
      .first->second;
}

int64_t BlockBuilder::estimate(const Expr &extent) const {
  constexpr int64_t kLikelySize = 256, kLargest = int64_t{1} << 24;
  Expr value = extent.substitute([&](const Expr::Atom &atom) {
    Interval range = bounds.getInterval(Expr::symbol(atom.name));
    return Expr(std::clamp(kLikelySize, range.lower, range.upper));
  });
  return std::clamp<int64_t>(value.getConstant().value_or(1), 1, kLargest);
}

Type BlockBuilder::getNarrowestType(const Expr &expr) {
  Interval range = bounds.getInterval(expr);
  return llvm::isInt<32>(range.lower) && llvm::isInt<32>(range.upper)
             ? getI32Type()
             : getI64Type();
}

class BlockBuilder::Emitter final : public lowering::ExprEmitter {
public:
  explicit Emitter(BlockBuilder &b) : ExprEmitter(b), b(b) {}

private:
  void unify(MutableArrayRef<Value> values) override { b.unify(values); }
  const Bounds &getBounds() const override { return b.bounds; }
  Value getLeaf(const Expr::Atom &atom) override {
    return atom.kind == Kind::Symbol ? b.symbols[atom.name]
                                     : b.variables[atom.position].value;
  }
  /// What all threads agree on comes last: that is what changes in a loop.
  unsigned getGroup(const Expr &term) const override {
    return (b.getAxes(term).to_ulong() + kNumGroups - 1) % kNumGroups;
  }
  Type chooseType(ArrayRef<Expr> exprs, Type wanted) const override {
    bool isNarrow =
        (wanted && wanted.isInteger(32)) ||
        llvm::all_of(exprs, [&](const Expr &expr) { return neverWraps(expr); });
    return isNarrow ? b.getI32Type() : b.getI64Type();
  }
  bool neverWraps(const Expr &expr) const override {
    return b.getNarrowestType(expr).isInteger(32);
  }
  Value convert(Value value, Type integer) override {
    return b.convert(value, integer);
  }

  BlockBuilder &b;
};

Value BlockBuilder::emit(const Expr &expr) {
  Expr simple = bounds.simplify(expr);
  return emit(simple, getNarrowestType(simple));
}

Value BlockBuilder::emit(const Expr &expr, Type integer) {
  return Emitter(*this).emit(bounds.simplify(expr), integer);
}

Value BlockBuilder::emitComparison(arith::CmpIPredicate predicate,
                                   const Expr &lhs, const Expr &rhs) {
  Type type = getNarrowestType(lhs).isInteger(32) ? getNarrowestType(rhs)
                                                  : getI64Type();
  std::array<Value, 2> operands = {emit(lhs, type), emit(rhs, type)};
  unify(operands);
  return createOrFold<arith::CmpIOp>(predicate, operands[0], operands[1]);
}

//===----------------------------------------------------------------------===//
// Control
//===----------------------------------------------------------------------===//

Value BlockBuilder::skipBlocks(const Expr &first) {
  Value number = arith::IndexCastOp::create(
      *this, getI32Type(), gpu::BlockIdOp::create(*this, gpu::Dimension::x));
  return blockNumber = apply<arith::SubIOp>(number, emit(first, getI32Type()));
}

SmallVector<Expr> BlockBuilder::launch(ArrayRef<Expr> counts,
                                       int64_t numThreads) {
  this->numThreads = numThreads;
  numBlocks = product(counts);
  // Only the grid's x may exceed 65535. No count is greater than it, or zero.
  Value rest = blockNumber ? blockNumber : skipBlocks(0);
  SmallVector<Expr> point(counts.size());
  for (size_t at = counts.size(); at-- > 0;) {
    if (counts[at] == 0 || counts[at] == 1)
      continue;
    Value index = rest;
    if (product(counts.take_front(at)) != 1) {
      Value count = emit(counts[at], getI32Type());
      index = apply<arith::RemUIOp>(rest, count);
      rest = apply<arith::DivUIOp>(rest, count);
    }
    point[at] = defineVariable(index, counts[at]);
  }
  return point;
}

SmallVector<Value> BlockBuilder::loop(const Expr &count, ValueRange initial,
                                      LoopBody body,
                                      const std::optional<Expr> &limit) {
  Expr steps = bounds.simplify(limit ? min(count, *limit) : count);
  if (steps == 1)
    return body(0, initial);
  Type type = getNarrowestType(steps);
  Value first = constant(0, type), stride = constant(1, type);
  return scf::ForOp::create(
             *this, first, emit(steps, type), stride, initial,
             [&](OpBuilder &, Location, Value step, ValueRange values) {
               scf::YieldOp::create(*this,
                                    body(defineVariable(step, count), values));
             })
      .getResults();
}

void BlockBuilder::loop(const Expr &count,
                        function_ref<void(const Expr &)> body,
                        const std::optional<Expr> &limit) {
  auto withoutValues = [&](const Expr &step, ValueRange) {
    body(step);
    return SmallVector<Value>();
  };
  loop(count, ValueRange(), withoutValues, limit);
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

Value BlockBuilder::constant(double value, Type scalarOrTile) {
  Type element = getElementTypeOrSelf(scalarOrTile);
  Value scalar =
      isa<FloatType>(element)
          ? arith::ConstantOp::create(*this, getFloatAttr(element, value))
          : arith::ConstantIntOp::create(*this, element, std::llround(value));
  return isTile(scalarOrTile) ? createOrFold<SplatOp>(scalarOrTile, scalar)
                              : scalar;
}

Value BlockBuilder::expand(Value value, Coord shape, LayoutAttr layout) {
  Type type = getTileType(shape, getElementTypeOrSelf(value), layout);
  return isTile(value.getType()) ? createOrFold<BroadcastOp>(type, value)
                                 : createOrFold<SplatOp>(type, value);
}

void BlockBuilder::unify(MutableArrayRef<Value> values) {
  Coord shape = {1, 1};
  LayoutAttr layout;
  for (Value value : values) {
    if (!isTile(value.getType()))
      continue;
    Coord own = getShape(value.getType());
    shape = {std::max(shape.row, own.row), std::max(shape.column, own.column)};
    layout = getLayout(value.getType());
  }
  if (layout)
    for (Value &value : values)
      value = expand(value, shape, layout);
}

Type BlockBuilder::withElement(Type like, Type element) {
  auto tile = dyn_cast<RankedTensorType>(like);
  return tile ? tile.clone(element) : element;
}

Value BlockBuilder::convert(Value value, Type element, bool isSigned) {
  Type type = withElement(value.getType(), element);
  if (type == value.getType())
    return value;
  bool widens = getElementTypeOrSelf(value).getIntOrFloatBitWidth() <
                element.getIntOrFloatBitWidth();
  if (isa<FloatType>(element))
    return widens ? createOrFold<arith::ExtFOp>(type, value)
                  : createOrFold<arith::TruncFOp>(type, value);
  if (!widens)
    return createOrFold<arith::TruncIOp>(type, value);
  return isSigned ? createOrFold<arith::ExtSIOp>(type, value)
                  : createOrFold<arith::ExtUIOp>(type, value);
}
