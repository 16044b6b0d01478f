//===- Microbatch.cpp - Cuts a batch into microbatches --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/Transforms/Factors.h"
#include "Dialect/Place/Transforms/Locate.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Place/Transforms/Passes.h"
#include "partita/Support/Remarks.h"

namespace mlir::partita::place {
#define GEN_PASS_DEF_MICROBATCHPASS
#include "partita/Dialect/Place/Transforms/Passes.h.inc"
} // namespace mlir::partita::place

using namespace mlir;
using namespace mlir::partita;

namespace {
/// Rows `start` to `start + size` of the batch.
struct Rows {
  Rows(IntegerAttr number, const Expr &start, const Expr &end)
      : number(number), start(start), size(end - start) {}

  IntegerAttr number;
  Expr start, size;
  /// The microbatch's part of each value, by the dimension that is cut.
  DenseMap<std::pair<Value, int64_t>, Value> parts;
};

/// An op that needs rows of all parts, and one that brings its result back to
/// the rows.
struct Feedback {
  Operation *mixer, *user;
};

/// Sorts a function's ops into three: those that the batch does not reach,
/// those that run once for each microbatch, and those that use the joined
/// results.
class Microbatcher : OpBuilder::Listener {
public:
  Microbatcher(func::FuncOp func, Value batch)
      : func(func), batch(batch), total(getSizes(batch).front()),
        builder(func.front().getTerminator(), this) {}

  std::optional<Feedback> classify();
  void rewrite(int64_t count);

private:
  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    if (current && op->getParentOp() == func)
      op->setDiscardableAttr(place::kMicrobatchAttrName, current->number);
  }
  std::optional<Factor> chooseFactor(Operation *op) const;
  Value getPart(Value value, int64_t dim, Rows &rows);
  Operation *buildPart(Operation *op, const Factor &factor, Rows &rows);
  Value accumulate(Operation *op, const Factor &factor, Rows &rows);
  Value join(OpResult whole, const Factor &factor, MutableArrayRef<Rows> all);

  func::FuncOp func;
  Value batch;
  Expr total;
  OpBuilder builder;
  llvm::MapVector<Operation *, Factor> divided;
  /// For each value that is cut, the dimension that the batch runs along.
  DenseMap<Value, int64_t> cutDims;
  /// For each value that needs all rows, the op that first mixed them.
  DenseMap<Value, Operation *> mixers;
  SmallVector<Operation *> afterward;
  /// For each op that sums or scatters rows, its result for the parts so far.
  DenseMap<Operation *, Value> running;
  const Rows *current = nullptr;
};
} // namespace

/// A scatter of rows to places that are data can take them a few at a time.
static std::optional<Factor> findScatteredRows(OpOperand &operand, int64_t dim,
                                               const Expr &total) {
  auto scatter = dyn_cast<ScatterOp>(operand.getOwner());
  if (!scatter || llvm::is_contained(scatter.getFollows(), dim) ||
      mod(getSizes(operand.get())[dim], total) != 0)
    return std::nullopt;
  Factor factor{SmallVector<int64_t>(scatter->getNumOperands(), dim),
                {Factor::kNone}};
  factor.operandDims[scatter.getDestinationMutable().getOperandNumber()] =
      Factor::kNone;
  return factor;
}

/// Whether the parts are summed as they come, as a weight's gradient must be if
/// it is not to be held once for each.
static bool isAccumulated(Operation *op, const Factor &factor) {
  return factor.isPartial() &&
         (isa<ScatterOp>(op) ||
          (factor.combiner == Combiner::Sum &&
           isa<FloatType>(getElementTypeOrSelf(op->getResult(0)))));
}

std::optional<Factor> Microbatcher::chooseFactor(Operation *op) const {
  std::optional<Factor> factor;
  for (OpOperand &operand : op->getOpOperands()) {
    auto cut = cutDims.find(operand.get());
    if (cut == cutDims.end())
      continue;
    if (!factor)
      factor = findFactor(operand, cut->second, total);
    if (!factor)
      factor = findScatteredRows(operand, cut->second, total);
    if (!factor ||
        factor->operandDims[operand.getOperandNumber()] != cut->second)
      return std::nullopt;
  }
  return factor;
}

std::optional<Feedback> Microbatcher::classify() {
  cutDims[batch] = 0;
  // What follows from tokens, labels and masks alone is cheap. It stays whole
  // for the ops that need all of it, and `getPart` makes it again for the rest.
  DenseSet<Value> cheap(
      llvm::from_range,
      llvm::make_filter_range(func.getArguments(), [](Value input) {
        return getElementTypeOrSelf(input).isInteger();
      }));
  for (Operation &op : func.front().without_terminator()) {
    if (op.getNumResults() == 1 && !getStoredName(&op) &&
        llvm::all_of(op.getOperands(),
                     [&](Value operand) { return cheap.contains(operand); })) {
      cheap.insert(op.getResult(0));
      if (std::optional<Factor> factor = chooseFactor(&op);
          factor && !factor->isPartial())
        cutDims[op.getResult(0)] = factor->resultDims.front();
      continue;
    }
    Operation *mixer = nullptr;
    bool usesRows = false;
    for (Value operand : op.getOperands()) {
      mixer = mixer ? mixer : mixers.lookup(operand);
      usesRows |= cutDims.contains(operand);
    }
    if (!mixer && !usesRows)
      continue;
    if (op.getNumResults() == 0) {
      afterward.push_back(&op);
      continue;
    }
    if (mixer && usesRows)
      return Feedback{mixer, &op};

    std::optional<Factor> factor = chooseFactor(&op);
    if (factor)
      divided[&op] = *factor;
    else
      afterward.push_back(&op);
    if (!factor && !mixer)
      remarkDeclined(
          &op, kShardingRemarks,
          "it waits for all microbatches, as it cannot be cut along the batch");
    for (OpResult result : op.getResults())
      if (factor && !factor->isPartial())
        cutDims[result] = factor->resultDims[result.getResultNumber()];
      else
        mixers[result] = mixer ? mixer : &op;
  }
  return std::nullopt;
}

Value Microbatcher::getPart(Value value, int64_t dim, Rows &rows) {
  if (dim == Factor::kNone)
    return value;
  if (Value known = rows.parts.lookup({value, dim}))
    return known;

  std::optional<Factor> factor;
  if (auto result = dyn_cast<OpResult>(value))
    factor = findFactor(result, dim, total);
  if (factor) {
    buildPart(value.getDefiningOp(), *factor, rows);
    return rows.parts.at({value, dim});
  }
  Expr scale = floorDiv(getSizes(value)[dim], total);
  return rows.parts[{value, dim}] =
             TensorBuilder(builder, value.getLoc())
                 .slice(value, dim, rows.start * scale, rows.size * scale);
}

/// Builds `op` for one microbatch, and notes its results among the parts.
Operation *Microbatcher::buildPart(Operation *op, const Factor &factor,
                                   Rows &rows) {
  SmallVector<Value> operands;
  for (auto [operand, dim] : llvm::zip(op->getOperands(), factor.operandDims))
    operands.push_back(getPart(operand, dim, rows));
  SmallVector<Type> types;
  for (auto [type, dim] : llvm::zip(op->getResultTypes(), factor.resultDims))
    types.push_back(getPartType(type, dim, rows.size, total));
  // Partial results stay wide, so that they are rounded once, as the whole is.
  auto first = cast<RankedTensorType>(types.front());
  if (factor.isPartial() && !isa<ScatterOp>(op) &&
      isa<FloatType>(first.getElementType())) {
    types.front() = first.clone(getAccumulatorType(first.getElementType()));
    if (isa<ReduceOp>(op))
      operands[0] = TensorBuilder(builder, op->getLoc()).widen(operands[0]);
  }
  Operation *part = cloneWith(builder, op, operands, types);
  for (auto [whole, dim, own] :
       llvm::zip(op->getResults(), factor.resultDims, part->getResults()))
    rows.parts[{whole, dim}] = own;
  return part;
}

Value Microbatcher::accumulate(Operation *op, const Factor &factor,
                               Rows &rows) {
  Value part = buildPart(op, factor, rows)->getResult(0);
  Value before = running.lookup(op);
  if (auto scatter = part.getDefiningOp<ScatterOp>()) {
    if (before)
      scatter.getDestinationMutable().set(before);
    return part;
  }
  if (before)
    part = TensorBuilder(builder, op->getLoc()).map<AddOp>(before, part);
  // Fused into the next part's sum, this one would keep its operands alive.
  return MaterializeOp::create(builder, op->getLoc(), part.getType(), part);
}

Value Microbatcher::join(OpResult whole, const Factor &factor,
                         MutableArrayRef<Rows> all) {
  TensorBuilder b(builder, whole.getLoc());
  int64_t dim = factor.resultDims[whole.getResultNumber()];
  if (Value last = running.lookup(whole.getOwner()))
    return b.cast(last, getElementTypeOrSelf(whole));
  SmallVector<Value> parts = llvm::map_to_vector(
      all, [&](Rows &rows) { return rows.parts.lookup({whole, dim}); });
  if (!factor.isPartial())
    return b.concat(parts, dim);

  SmallVector<Expr> stacked = getSizes(whole);
  stacked.insert(stacked.begin(), 1);
  for (Value &part : parts)
    part = b.reshape(part, stacked);
  return b.cast(b.reduce(factor.combiner, b.concat(parts, 0), 0),
                getElementTypeOrSelf(whole));
}

void Microbatcher::rewrite(int64_t count) {
  // With a symbolic size, the last takes the rest, so the others share kernels.
  auto getStart = [&](int64_t index) {
    if (index == count)
      return total;
    return total.getConstant() ? floorDiv(total * index, count)
                               : floorDiv(total, count) * index;
  };
  SmallVector<Rows, 0> all;
  for (int64_t index = 0; index < count; ++index) {
    Rows &rows = all.emplace_back(builder.getI64IntegerAttr(index),
                                  getStart(index), getStart(index + 1));
    current = &rows;
    for (auto &[op, factor] : divided) {
      if (isAccumulated(op, factor)) {
        Value sum = accumulate(op, factor, rows);
        running[op] = sum;
      } else {
        buildPart(op, factor, rows);
      }
    }
  }
  current = nullptr;

  for (auto &[op, factor] : llvm::reverse(divided)) {
    for (OpResult result : op->getResults())
      if (!result.use_empty())
        result.replaceAllUsesWith(join(result, factor, all));
    op->erase();
  }
  for (Operation *op : afterward)
    op->moveBefore(func.front().getTerminator());
  eraseUnusedOps(func.front());
}

/// Whether `op` sees the rows only through integers, such as the experts that
/// a router chose.
static bool takesOnlyChoices(Operation *op) {
  SetVector<Value> seen(llvm::from_range, op->getOperands());
  for (size_t next = 0; next < seen.size(); ++next) {
    if (getElementTypeOrSelf(seen[next]).isInteger())
      continue;
    Operation *source = seen[next].getDefiningOp();
    if (!source || getStoredName(source))
      return false;
    seen.insert_range(source->getOperands());
  }
  return true;
}

/// Statistics of the batch are refused, since whoever asks for microbatches may
/// expect those of each part. What only rearranges or routes rows has one
/// meaning, which the whole batch gives.
static LogicalResult report(Feedback feedback) {
  Operation *mixer = feedback.mixer;
  bool isHarmless = isa<ReshapeOp>(mixer) || takesOnlyChoices(mixer);
  InFlightDiagnostic diagnostic =
      isHarmless ? emitWarning(mixer->getLoc(),
                               "the batch runs whole, not in microbatches: '")
                 : emitError(mixer->getLoc(),
                             "cannot cut the batch into microbatches: '");
  diagnostic << mixer->getName()
             << "' combines its rows, and the result feeds back into them";
  diagnostic.attachNote(feedback.user->getLoc())
      << "in this '" << feedback.user->getName() << "'";
  return success(isHarmless);
}

namespace {
struct Microbatch final : place::impl::MicrobatchPassBase<Microbatch> {
  using Base::Base;
  void runOnOperation() override {
    func::FuncOp func = getOperation();
    auto *batch = llvm::find_if(func.getArguments(), [](Value argument) {
      return !getSizes(argument).empty();
    });
    if (batch == func.getArguments().end() || func->hasAttr(kNoBatchAttrName))
      return;
    int64_t rows = getSizes(*batch).front().getConstant().value_or(count);
    if (std::min<int64_t>(rows, count) <= 1)
      return;
    Microbatcher microbatcher(func, *batch);
    std::optional<Feedback> feedback = microbatcher.classify();
    if (!feedback)
      microbatcher.rewrite(std::min<int64_t>(rows, count));
    else if (failed(report(*feedback)))
      signalPassFailure();
  }
};
} // namespace
