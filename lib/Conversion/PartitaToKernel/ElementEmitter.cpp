//===- ElementEmitter.cpp - Computes one element of a tensor --------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/PartitaToKernel/ElementEmitter.h"

#include "Dialect/Partita/IR/Scratch.h"
#include "Support/Locations.h"
#include "Transforms/IndexChecks.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "partita/Dialect/Partita/IR/ElementBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"
#include "llvm/Support/SaveAndRestore.h"

#include <map>

using namespace mlir;
using namespace mlir::partita;

SmallVector<Expr> partita::atLeastOneLoop(ArrayRef<Expr> extents) {
  return extents.empty() ? SmallVector<Expr>{1} : SmallVector<Expr>(extents);
}

/// Booleans take a byte each.
static Type getStoredType(Type element) {
  return element.isInteger(1) ? IntegerType::get(element.getContext(), 8)
                              : getScalarType(element);
}

/// Either may be null, for true.
static Value both(OpBuilder &builder, Value lhs, Value rhs) {
  if (!lhs || !rhs)
    return lhs ? lhs : rhs;
  return builder.createOrFold<arith::AndIOp>(rhs.getLoc(), lhs, rhs);
}

ElementEmitter::ElementEmitter(Operation *root, const FusionPlan &plan,
                               kernel::FuncOp func)
    : root(root), plan(plan), own(plan.kernels.at(root)), func(func),
      space(getSymbolBounds(root)) {
  for (auto [position, result] : llvm::enumerate(own.results))
    addBuffer(position, getElementTypeOrSelf(result));
}

Value ElementEmitter::addBuffer(unsigned position, Type element) {
  auto type = MemRefType::get(ShapedType::kDynamic, getStoredType(element));
  return func.getBody()->insertArgument(position, type, func.getLoc());
}

Scope ElementEmitter::open(Region &region, Type value) {
  Block *block = kernel::addScalarBlock(region, value);
  Scope scope(OpBuilder::atBlockEnd(block));
  scope.index = space.addLoops(kernel::getIndexExtents(region));
  llvm::append_range(variables,
                     block->getArguments().take_front(scope.index.size()));
  return scope;
}

//===----------------------------------------------------------------------===//
// Indices and memory
//===----------------------------------------------------------------------===//

/// Renumbers the variables of `expr` from 0, and gives their values.
std::pair<Expr, SmallVector<Value>>
ElementEmitter::bindVariables(const Expr &expr, bool isMasked) const {
  const Bounds &bounds = space.getBounds();
  Expr simple = bounds.simplify(expr);
  std::map<unsigned, unsigned> positions;
  simple.walk([&](const Expr::Atom &atom) {
    if (atom.kind == Expr::Atom::Kind::Variable)
      positions.try_emplace(atom.position);
  });
  SmallVector<Value> operands;
  for (auto &[old, position] : positions) {
    position = operands.size();
    operands.push_back(variables[old]);
  }

  std::function<Expr(const Expr::AtomRef &)> rebuild =
      [&](const Expr::AtomRef &atom) -> Expr {
    if (atom->kind == Expr::Atom::Kind::Variable)
      return Expr::variable(positions[atom->position]);
    if (atom->isLeaf())
      return Expr(atom);
    Expr rhs = atom->rhs.mapAtoms(rebuild);
    // A masked access may be to an empty tensor, and must not divide by zero.
    if (isMasked && atom->kind == Expr::Atom::Kind::FloorDiv &&
        !bounds.isAtMost(1, rhs))
      rhs = max(rhs, 1);
    return atom->apply(atom->lhs.mapAtoms(rebuild), rhs);
  };
  return {simple.mapAtoms(rebuild), operands};
}

Value ElementEmitter::emit(Scope &scope, const Expr &expr, Value mask) {
  auto [value, operands] = bindVariables(expr, mask != nullptr);
  return kernel::IndexOp::create(scope.builder, root->getLoc(),
                                 scope.builder.getIndexType(), value, operands);
}

Expr ElementEmitter::emitVariable(Scope &scope, Value tensor,
                                  ArrayRef<Expr> index) {
  return addIndex(scope, emit(scope, tensor, index));
}

Value ElementEmitter::getBuffer(Value tensor) {
  // A reshape of a tensor in memory is that same memory.
  while (auto reshape = tensor.getDefiningOp<ReshapeOp>())
    tensor = reshape.getInput();
  if (inputs.insert(tensor))
    addBuffer(inputs.size() - 1, getElementTypeOrSelf(tensor));
  return func.getBuffers()[llvm::find(inputs, tensor) - inputs.begin()];
}

Value ElementEmitter::load(Scope &scope, Value tensor, ArrayRef<Expr> index,
                           Value mask) {
  Type element = getElementTypeOrSelf(tensor);
  Value buffer = getBuffer(tensor);
  auto [offset, operands] =
      bindVariables(space.linearize(index, getSizes(tensor)), mask != nullptr);
  Value value = kernel::LoadOp::create(scope.builder, root->getLoc(),
                                       getStoredType(element), buffer, offset,
                                       operands, mask);
  if (!element.isInteger(1))
    return value;
  return ScalarBuilder(scope.builder, root->getLoc())
      .cast(value, value.getType(), element);
}

Value ElementEmitter::getResultBuffer(Value result) {
  size_t position = llvm::find(own.results, result) - own.results.begin();
  return func.getBuffers()[inputs.size() + position];
}

Value ElementEmitter::loadResult(Scope &scope, Value result,
                                 ArrayRef<Expr> index, Value mask) {
  auto [offset, operands] =
      bindVariables(space.linearize(index, getSizes(result)), mask != nullptr);
  return kernel::LoadOp::create(
      scope.builder, root->getLoc(), getElementTypeOrSelf(result),
      getResultBuffer(result), offset, operands, mask);
}

Expr ElementEmitter::addIndex(Scope &scope, Value integer) {
  variables.push_back(arith::IndexCastOp::create(
      scope.builder, root->getLoc(), scope.builder.getIndexType(), integer));
  return space.addData();
}

void ElementEmitter::store(Scope &scope, Value result, Value element,
                           ArrayRef<Expr> index, Value mask, bool accumulate) {
  Type type = getElementTypeOrSelf(result);
  if (type.isInteger(1))
    element = ScalarBuilder(scope.builder, root->getLoc())
                  .cast(element, type, getStoredType(type));
  auto [offset, operands] =
      bindVariables(space.linearize(index, getSizes(result)), mask != nullptr);
  kernel::StoreOp::create(scope.builder, root->getLoc(), element,
                          getResultBuffer(result), offset, operands, mask,
                          accumulate);
}

void ElementEmitter::reportIf(Scope &scope, Operation *op, Value condition,
                              Value mask, const Twine &problem) {
  if (isUnchecked(op->getParentOp()))
    return;
  OpBuilder &builder = scope.builder;
  Attribute message = builder.getStringAttr(describe(op, problem));
  if (checks.insert(message))
    addBuffer(func.getBuffers().size(), builder.getI32Type());
  size_t position = llvm::find(checks, message) - checks.begin();
  Value one = arith::ConstantIntOp::create(builder, op->getLoc(), 1, 32);
  kernel::StoreOp::create(
      builder, op->getLoc(), one,
      func.getBuffers()[inputs.size() + own.results.size() + position], Expr(0),
      ValueRange(), both(builder, mask, condition));
}

Index ElementEmitter::emitSubscripts(Scope &scope, Operation *op, Value indexed,
                                     ValueRange indices,
                                     ArrayRef<int64_t> follows, bool isChecked,
                                     ArrayRef<Expr> index, Value &mask) {
  OpBuilder &builder = scope.builder;
  Location loc = op->getLoc();
  Value outerMask = mask;
  Index subscripts;
  auto next = indices.begin();
  for (auto [dim, size, followed] :
       llvm::enumerate(getSizes(indexed), follows)) {
    if (followed != GatherOp::kIndexed) {
      subscripts.push_back(index[followed]);
      continue;
    }
    Value at =
        arith::IndexCastOp::create(builder, loc, builder.getIndexType(),
                                   emit(scope, *next++, index, outerMask));
    subscripts.push_back(space.addData());
    if (picksMatrices(op)) {
      variables.push_back(
          arith::MinUIOp::create(builder, loc, at, emit(scope, size - 1)));
      continue;
    }
    variables.push_back(at);
    Value limit = emit(scope, size);
    auto compare = [&](arith::CmpIPredicate predicate) -> Value {
      return arith::CmpIOp::create(builder, loc, predicate, at, limit);
    };
    if (!isChecked)
      reportIf(scope, op, compare(arith::CmpIPredicate::uge), outerMask,
               "has an index out of range for dimension " + Twine(dim) +
                   ", of size " + size.str());
    mask = both(builder, mask, compare(arith::CmpIPredicate::ult));
  }
  return subscripts;
}

//===----------------------------------------------------------------------===//
// Elements
//===----------------------------------------------------------------------===//

Value ElementEmitter::emit(Scope &scope, Value tensor, ArrayRef<Expr> index,
                           Value mask) {
  if (Value element = bound.lookup(tensor))
    return element;
  Operation *op = tensor.getDefiningOp();
  if (own.rowOps.contains(op) && (&scope != rowScope || mask))
    return emit(*rowScope, tensor, index);
  if (own.uniformOps.contains(op) && &scope != rowScope)
    return emitUniform(scope, tensor);

  std::tuple<Value, Attribute, Value> key = {
      tensor, SizesAttr::get(tensor.getContext(), index), mask};
  if (Value element = scope.elements.lookup(key))
    return element;
  bool isInMemory =
      isGiven(tensor) || plan.writers.lookup_or(tensor, root) != root;
  Value element = isInMemory ? load(scope, tensor, index, mask)
                             : compute(scope, op, index, mask);
  return scope.elements[key] = element;
}

Value ElementEmitter::emit(Scope &scope, Value tensor,
                           const OperandIndex &access, Value otherwise,
                           Value mask) {
  OpBuilder &builder = scope.builder;
  Location loc = root->getLoc();
  Value exists;
  for (const Expr &condition : access.conditions) {
    if (space.getBounds().isNonNegative(-1 - condition) && otherwise)
      return otherwise;
    exists = both(
        builder, exists,
        arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::sge,
                              emit(scope, condition, mask),
                              arith::ConstantIndexOp::create(builder, loc, 0)));
  }
  Value element =
      emit(scope, tensor, access.index, both(builder, mask, exists));
  if (!exists || !otherwise)
    return element;
  // A load that is masked off gives zero anyway.
  auto load = element.getDefiningOp<kernel::LoadOp>();
  if (load && load.getMask() == exists &&
      (matchPattern(otherwise, m_Zero()) ||
       matchPattern(otherwise, m_PosZeroFloat())))
    return element;
  return builder.createOrFold<arith::SelectOp>(loc, exists, element, otherwise);
}

/// The emitter, as one op sees it at one point of its loops.
class ElementEmitter::Builder final : public ElementBuilder {
public:
  Builder(ElementEmitter &emitter, Scope &scope, Operation *op,
          ArrayRef<Expr> index, Value mask)
      : ElementBuilder(scope.builder, op, index), emitter(emitter),
        scope(scope), mask(mask) {}

  Value build() {
    return llvm::cast<ElementOpInterface>(getOp()).buildElement(*this);
  }

  const IndexSpace &getSpace() const override { return emitter.space; }

  Value evaluate(const Expr &expr) override {
    return emitter.emit(scope, expr, mask);
  }

  Value readOr(OpOperand &operand, Value otherwise) override {
    Access access = llvm::cast<IndexingOpInterface>(getOp()).getAccess(
        operand, getIndex(), emitter.space);
    return emitter.emit(scope, operand.get(), access, otherwise, mask);
  }

  Value applyTanhGelu(Value x) override {
    return make<kernel::TanhGeluOp>(x.getType(), x);
  }

  Value readAt(Value operand, ArrayRef<Expr> at) override {
    return emitter.emit(scope, operand, at, at.empty() ? Value() : mask);
  }

  Value readGathered(Value source, ValueRange indices,
                     ArrayRef<int64_t> follows, bool isChecked) override {
    Value isValid = mask;
    Index at = emitter.emitSubscripts(scope, getOp(), source, indices, follows,
                                      isChecked, getIndex(), isValid);
    return emitter.emit(scope, source, at, isValid);
  }

  Value readEntry(const Codes &codes, const Expr &position) override {
    auto getBuffer = [&](Value tensor) {
      return tensor ? emitter.getBuffer(tensor) : tensor;
    };
    Value low = getBuffer(codes.low);
    Value high = getBuffer(codes.high);
    Value table = getBuffer(codes.table);
    auto [offset, operands] = emitter.bindVariables(position, mask != nullptr);
    return kernel::DecodeOp::create(builder, loc, builder.getF32Type(), low,
                                    offset, operands, high, table, mask,
                                    codes.encoding, codes.interleave);
  }

  void reportIf(Value condition, const Twine &problem) override {
    emitter.reportIf(scope, getOp(), condition, mask, problem);
  }

private:
  ElementEmitter &emitter;
  Scope &scope;
  Value mask;
};

Value ElementEmitter::emitReduction(Operation *op, const Reduction &reduction,
                                    ArrayRef<Expr> index) {
  Type element = getElementTypeOrSelf(op->getResult(0));
  Type wide = getAccumulatorType(element);
  const auto &[combiner, extents] = reduction;
  OpBuilder &builder = rowScope->builder;
  auto reduce = kernel::ReduceOp::create(builder, op->getLoc(), wide, combiner,
                                         atLeastOneLoop(extents));
  {
    // The statistics that this one needs come before it.
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPoint(reduce);
    Scope body = open(reduce.getRegion());
    Index loops(index);
    llvm::append_range(loops, ArrayRef(body.index).take_front(extents.size()));
    Value point = Builder(*this, body, op, loops, /*mask=*/{}).build();
    kernel::YieldOp::create(
        body.builder, op->getLoc(),
        ScalarBuilder(body.builder, op->getLoc()).cast(point, element, wide));
  }

  ScalarBuilder scalars(builder, op->getLoc());
  Value result = reduce;
  // With no elements, a wide integer's identity must become the narrow one's.
  if (element != wide && element.isInteger() &&
      (combiner == Combiner::Max || combiner == Combiner::Min)) {
    Value identity = scalars.cast(
        scalars.constant(getIdentity(combiner, element)), element, wide);
    if (combiner == Combiner::Max)
      result = arith::MaxSIOp::create(builder, op->getLoc(), result, identity);
    else
      result = arith::MinSIOp::create(builder, op->getLoc(), result, identity);
  }
  return scalars.cast(result, wide, element);
}

Value ElementEmitter::emitUniform(Scope &user, Value tensor) {
  if (Value known = uniforms.lookup(tensor))
    return known;
  OpBuilder builder(func.getBody()->findAncestorOpInBlock(
      *user.builder.getBlock()->getParentOp()));
  auto uniform = kernel::UniformOp::create(builder, tensor.getLoc(),
                                           getElementTypeOrSelf(tensor));
  Scope scope(OpBuilder::atBlockEnd(&uniform.getRegion().emplaceBlock()));
  llvm::SaveAndRestore inUniform(rowScope, &scope);
  kernel::YieldOp::create(scope.builder, tensor.getLoc(),
                          emit(scope, tensor, Index(getSizes(tensor).size())));
  return uniforms[tensor] = uniform;
}

Value ElementEmitter::compute(Scope &scope, Operation *op, ArrayRef<Expr> index,
                              Value mask) {
  if (std::optional<Reduction> reduction = getReduction(op))
    return emitReduction(op, *reduction, index);
  return Builder(*this, scope, op, index, mask).build();
}
