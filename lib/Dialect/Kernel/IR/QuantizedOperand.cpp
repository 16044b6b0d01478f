//===- QuantizedOperand.cpp - Recognises quantised operands ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Kernel/IR/QuantizedOperand.h"

#include "Dialect/Kernel/IR/Access.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::kernel;

SmallVector<Operation *> kernel::getOpsFor(Region &region, ValueRange values) {
  DenseSet<Value> needed(llvm::from_range, values);
  SmallVector<Operation *> ops;
  for (Operation &op : llvm::reverse(region.front())) {
    if (op.getNumResults() == 1 && needed.contains(op.getResult(0))) {
      ops.push_back(&op);
      needed.insert_range(op.getOperands());
    }
  }
  std::reverse(ops.begin(), ops.end());
  return ops;
}

/// Whether `op` gives one value for each run of `index`, provided that the ops
/// before it do.
static bool isUniform(Operation *op, Value index, int64_t runLength) {
  if (!llvm::is_contained(op->getOperands(), index))
    return true;
  return TypeSwitch<Operation *, bool>(op)
      .Case<LoadOp, IndexOp, DecodeOp>([&](auto indexed) {
        OperandRange indices = indexed.getIndices();
        unsigned position = llvm::find(indices, index) - indices.begin();
        return llvm::count(indices, index) == 1 &&
               getBounds(op, indices)
                   .analyzeRun(indexed.getExpr(), position, runLength)
                   .isUniform();
      })
      .Default(false);
}

/// Follows the entry to the yield.
static bool matchSteps(QuantizedOperand &operand) {
  for (Value value = operand.decode; value.hasOneUse();) {
    OpOperand &use = *value.use_begin();
    Operation *step = use.getOwner();
    if (isa<YieldOp>(step))
      return true;
    if (isa<arith::AddFOp, arith::MulFOp>(step) ||
        (isa<arith::SubFOp, arith::DivFOp>(step) && !use.getOperandNumber()))
      operand.terms.push_back(step->getOperand(1 - use.getOperandNumber()));
    // A product that sums first skips roundings, which `f32` would show.
    else if (!isa<arith::ExtFOp, arith::TruncFOp>(step) ||
             operand.element.isF32())
      return false;
    operand.steps.push_back(step);
    value = step->getResult(0);
    if (value.getType().isF64())
      return false;
  }
  return false;
}

/// The subscript of the codes, with `replace(variable)` in place of `index`.
static Expr getSubscript(DecodeOp decode, const Expr &expr, Value index,
                         function_ref<Expr(const Expr &)> replace) {
  return expr.substitute([&](const Expr::Atom &atom) -> std::optional<Expr> {
    if (atom.kind != Expr::Atom::Kind::Variable ||
        decode.getIndices()[atom.position] != index)
      return std::nullopt;
    return replace(Expr::variable(atom.position));
  });
}

/// Checks that each column starts at a word of both planes, and goes on word by
/// word.
static bool matchLayout(QuantizedOperand &operand) {
  DecodeOp decode = operand.decode;
  int64_t perWord = operand.encoding.getCodesPerWord();
  int64_t alignment = perWord * operand.encoding.getWordsPerHighWord();
  Expr start = getSubscript(decode, decode.getExpr(), operand.depth,
                            [](const Expr &) { return Expr(0); });
  if (decode.getInterleave() == 0) {
    operand.columnStride = analyzeRun(decode, operand.column, 0).stride;
    return analyzeRun(decode, operand.depth, 0).isContiguous() &&
           start.getKnownDivisor() % alignment == 0 && operand.columnStride &&
           !operand.columnStride->usesVariables();
  }
  Expr next = getSubscript(decode, decode.getExpr(), operand.depth,
                           [&](const Expr &k) { return k + perWord; });
  Expr first = getSubscript(decode, start, operand.column,
                            [](const Expr &n) { return n * kInterleavedRows; });
  return decode.getInterleave() == kWordBytes &&
         analyzeRun(decode, operand.depth, perWord).isContiguous() &&
         next - decode.getExpr() == kInterleavedRows * perWord &&
         analyzeRun(decode, operand.column, kInterleavedRows).stride ==
             Expr(perWord) &&
         first.getKnownDivisor() % (kInterleavedRows * alignment) == 0;
}

std::optional<QuantizedOperand> QuantizedOperand::match(Region &region,
                                                        BlockArgument depth) {
  if (!isa<MatmulOp>(region.getParentOp()))
    return std::nullopt;
  Expr extent = getIndexExtents(region)[depth.getArgNumber()];
  for (DecodeOp decode : region.getOps<DecodeOp>()) {
    QuantizedOperand operand{decode, decode.getEncoding(), depth,
                             region.getArgument(3 - depth.getArgNumber())};
    operand.element = getYieldedValue(region).getType();
    int64_t unit = operand.encoding.getCodesPerWord() *
                   operand.encoding.getWordsPerHighWord();
    if (decode.getMask() || extent.getKnownDivisor() % unit != 0 ||
        !matchSteps(operand) || !matchLayout(operand))
      continue;
    SmallVector<Operation *> ops = getOpsFor(region, operand.terms);
    for (int64_t length = kLongestRun; length >= kShortestRun; length /= 2) {
      operand.runLength = length;
      if (extent.getKnownDivisor() % length == 0 &&
          llvm::all_of(
              ops, [&](Operation *op) { return isUniform(op, depth, length); }))
        return operand;
    }
  }
  return std::nullopt;
}

Value QuantizedOperand::apply(ImplicitLocOpBuilder &b, Value entries,
                              ValueRange values) const {
  auto term = values.begin();
  for (Operation *step : steps) {
    SmallVector<Value> operands = {entries};
    if (step->getNumOperands() == 2)
      operands.push_back(*term++);
    Type type =
        cast<ShapedType>(entries.getType()).clone(step->getResult(0).getType());
    entries = b.OpBuilder::create(b.getLoc(), step->getName().getIdentifier(),
                                  operands, type)
                  ->getResult(0);
  }
  return entries;
}

QuantizedOperand::Affine QuantizedOperand::compose(ImplicitLocOpBuilder &b,
                                                   ValueRange values,
                                                   size_t first) const {
  Affine affine;
  auto next = values.begin();
  for (auto [number, step] : llvm::enumerate(steps)) {
    if (step->getNumOperands() == 1)
      continue;
    Value term = *next++;
    if (number < first)
      continue;
    auto type = cast<ShapedType>(term.getType());
    if (isa<arith::SubFOp>(step))
      term = arith::NegFOp::create(b, term);
    if (isa<arith::DivFOp>(step))
      term = arith::DivFOp::create(
          b, arith::ConstantOp::create(b, DenseElementsAttr::get(type, 1.0F)),
          term);
    if (isa<arith::AddFOp, arith::SubFOp>(step)) {
      affine.shift =
          affine.shift ? arith::AddFOp::create(b, affine.shift, term) : term;
      continue;
    }
    affine.scale =
        affine.scale ? arith::MulFOp::create(b, affine.scale, term) : term;
    if (affine.shift)
      affine.shift = arith::MulFOp::create(b, affine.shift, term);
  }
  return affine;
}
