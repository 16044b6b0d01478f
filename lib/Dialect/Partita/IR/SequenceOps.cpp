//===- SequenceOps.cpp - Ops in which tokens meet -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/SequenceOps.h"

#include "Dialect/Partita/IR/Softmax.h"
#include "Dialect/Partita/IR/StepBuilder.h"
#include "partita/Dialect/Partita/IR/PagedOps.h"
#include "partita/Dialect/Partita/IR/SlotOps.h"
#include "partita/Dialect/Partita/IR/Verification.h"

using namespace mlir;
using namespace mlir::partita;

#include "partita/Dialect/Partita/IR/SequenceInterfaces.cpp.inc"

constexpr int64_t kNone = Factor::kNone;

/// The other dimensions size what a step keeps.
static LogicalResult verifyOnlyTokensVary(Operation *op) {
  for (auto [number, type] : llvm::enumerate(op->getOperandTypes()))
    if (llvm::any_of(cast<ShapedType>(type).getShape().drop_front(),
                     [](int64_t size) { return size < 1; }))
      return op->emitOpError() << "operand #" << number << " needs fixed, "
                               << "positive sizes after its first";
  return success();
}

//===----------------------------------------------------------------------===//
// SequenceAttentionOp
//===----------------------------------------------------------------------===//

LogicalResult SequenceAttentionOp::verify() {
  if (failed(verifyOnlyTokensVary(*this)))
    return failure();
  SmallVector<Expr> query = getSizes(getQuery());
  Expr keyHeads = getSizes(getKey())[1];
  if (mod(query[1], keyHeads) != 0)
    return emitOpError() << "cannot share " << keyHeads << " key heads among "
                         << query[1] << " heads";
  if (FloatAttr cap = getSoftCapAttr();
      cap && !(cap.getValue().isFinite() && cap.getValueAsDouble() > 0))
    return emitOpError("needs a positive, finite soft cap");
  return failure(
      failed(verifyShape(*this, "key", getKey(),
                         {query[0], keyHeads, query[2]})) ||
      failed(verifyShape(*this, "value", getValue(),
                         {query[0], keyHeads, getSizes(getValue())[2]})) ||
      (getSinks() &&
       failed(verifyShape(*this, "sinks", getSinks(), query[1]))));
}

LogicalResult
SequenceAttentionOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                      Adaptor adaptor,
                                      SmallVectorImpl<Type> &types) {
  SmallVector<Expr> sizes = getSizes(adaptor.getQuery());
  sizes[2] = getSizes(adaptor.getValue())[2];
  types.push_back(withSizes(adaptor.getQuery().getType(), sizes));
  return success();
}

SmallVector<Factor> SequenceAttentionOp::getFactors() {
  int64_t keyDim = getKey().getType().getDimSize(1) == 1 ? kNone : 1;
  Factor heads = {{1, keyDim, keyDim}, {1}};
  if (getSinks())
    heads.operandDims.push_back(0);
  return {heads};
}

Expr SequenceAttentionOp::countOperations() {
  return (product(getSizes(getQuery())) + product(getSizes(getResult()))) *
         getSizes(getKey())[0] * 2;
}

/// Takes and gives `[heads, queries, keys]`.
static Value hideKeys(TensorBuilder &b, SequenceAttentionOp op, Value scores) {
  Value query = b.iotaLike(scores, 1);
  Value age = b.map<SubOp>(query, b.iotaLike(scores, 2));
  auto number = [&](IntegerAttr value) { return b.fullLike(age, value); };
  Value isSeen = b.compare(Comparison::Ge, age, b.fullLike(age, 0));
  if (IntegerAttr window = op.getWindowAttr())
    isSeen =
        b.map<AndOp>(isSeen, b.compare(Comparison::Lt, age, number(window)));
  if (IntegerAttr chunk = op.getChunkAttr())
    isSeen =
        b.map<AndOp>(isSeen, b.compare(Comparison::Le, age,
                                       b.map<RemOp>(query, number(chunk))));
  return b.select(isSeen, scores, b.fullLike(scores, -HUGE_VAL));
}

SmallVector<Value> SequenceAttentionOp::decompose(TensorBuilder &b) {
  Expr tokens = getSizes(getQuery())[0], heads = getSizes(getQuery())[1];
  auto byHead = [&](Value rows) {
    SmallVector<Expr> s = getSizes(rows);
    rows = b.broadcast(rows, {0, 1, 3},
                       {tokens, s[1], floorDiv(heads, s[1]), s[2]});
    return b.transpose(b.reshape(rows, {tokens, heads, s[2]}), {1, 0, 2});
  };
  auto times = [&](Value tensor, double factor) {
    return b.map<MulOp>(tensor, b.fullLike(tensor, factor));
  };
  Type element = getType().getElementType(), wide = getAccumulatorType(element);
  Value scores = times(b.matmul(byHead(getQuery()),
                                b.transpose(byHead(getKey()), {0, 2, 1}), wide),
                       getScale().convertToDouble());
  if (FloatAttr cap = getSoftCapAttr())
    scores = times(b.map<TanhOp>(times(scores, 1 / cap.getValueAsDouble())),
                   cap.getValueAsDouble());
  scores = hideKeys(b, *this, scores);
  if (getSinks())
    scores = b.concat(
        {scores, b.broadcast(b.cast(getSinks(), wide), 0, {heads, tokens, 1})},
        2);
  Value weights =
      Softmax(b, scores, 2, /*zeroHiddenRows=*/false).buildWeights();
  weights = b.cast(b.slice(weights, 2, 0, tokens), element);
  return {
      b.transpose(b.matmul(weights, byHead(getValue()), element), {1, 0, 2})};
}

/// Whether `value` is the leading columns of `key`.
static bool isLatent(Value key, Value value) {
  auto slice = value.getDefiningOp<SliceOp>();
  if (!slice || slice.getInput() != key)
    return value == key;
  return llvm::count(slice.getStarts(), Expr(0)) == 3 &&
         llvm::count(slice.getSteps(), 1) == 3;
}

Value SequenceAttentionOp::page(StepBuilder &b) {
  Pages keys = b.writeToPages(getKey()), values;
  IntegerAttr valueSize;
  if (isLatent(getKey(), getValue()))
    valueSize = b.getBuilder().getI64IntegerAttr(getType().getDimSize(2));
  else
    values = b.writeToPages(getValue());
  return b.create<PagedAttentionOp>(
      getQuery(), keys.rows, keys.scales, values.rows, values.scales,
      b.getInput(step::kRuns), b.getInput(step::kTable),
      b.getInput(step::kOwners), getSinks(),
      ExprAttr::get(getContext(), StepBuilder::getLongest()), getScaleAttr(),
      getWindowAttr(), getChunkAttr(), getSoftCapAttr(), valueSize);
}

//===----------------------------------------------------------------------===//
// SequenceConvolutionOp
//===----------------------------------------------------------------------===//

/// The table of one run over all of `rows`, which uses no slot.
static Value buildOnlyRun(TensorBuilder &b, Value rows) {
  Type type = withSizes(rows.getType(), {1, int64_t{step::kRunFieldCount}},
                        b.getBuilder().getI32Type());
  Value zeros = b.full(type, 0), field = b.iotaLike(zeros, 1);
  auto compare = [&](Comparison comparison, step::RunField other) {
    return b.compare(comparison, field, b.sizeLike(field, int64_t{other}));
  };
  Value rest = b.select(compare(Comparison::Ge, step::kSourceSlot),
                        b.full(type, -1), zeros);
  return b.select(compare(Comparison::Eq, step::kLength),
                  b.sizeLike(zeros, getSizes(rows)[0]), rest);
}

static Value buildUnusedSlot(TensorBuilder &b, Value like,
                             SmallVector<Expr> sizes) {
  sizes.insert(sizes.begin(), 1);
  return b.full(withSizes(like.getType(), sizes), 0);
}

static SmallVector<Expr> getSlotSizes(SequenceConvolutionOp op) {
  SmallVector<Expr> filter = getSizes(op.getFilter());
  return {filter[1] - 1, filter[0]};
}

LogicalResult SequenceConvolutionOp::verify() {
  if (failed(verifyOnlyTokensVary(*this)))
    return failure();
  int64_t taps = getFilter().getType().getDimSize(1);
  if (taps < 2)
    return emitOpError("needs at least two taps");
  return verifyShape(*this, "filter", getFilter(),
                     {getSizes(getInput())[1], taps});
}

SmallVector<SizeCondition> SequenceConvolutionOp::getSizeConditions() {
  return {{getSizes(getInput())[0] - 1, "needs at least one token"}};
}

SmallVector<Factor> SequenceConvolutionOp::getFactors() {
  Factor channels = {{1, 0}, {1}};
  return {channels};
}

Expr SequenceConvolutionOp::countOperations() {
  return product(getSizes(getFilter())) * getSizes(getInput())[0] * 2;
}

SmallVector<Value> SequenceConvolutionOp::decompose(TensorBuilder &b) {
  Value runs = buildOnlyRun(b, getInput());
  Value owners = b.full(withSizes(runs.getType(), getSizes(getInput())[0]), 0);
  return {SlotConvolutionOp::create(
              b.getBuilder(), getLoc(), getInput(), getFilter(), runs, owners,
              buildUnusedSlot(b, getInput(), getSlotSizes(*this)))
              .getOutput()};
}

Value SequenceConvolutionOp::page(StepBuilder &b) {
  Value slots = b.declareSlots(getSlotSizes(*this), getType().getElementType());
  auto convolution = SlotConvolutionOp::create(
      b.getBuilder(), getLoc(), getInput(), getFilter(),
      b.getInput(step::kRuns), b.getInput(step::kOwners), slots);
  b.update(slots, convolution.getUpdated());
  return convolution.getOutput();
}

//===----------------------------------------------------------------------===//
// SequenceRecurrenceOp
//===----------------------------------------------------------------------===//

static SmallVector<Expr> getSlotSizes(SequenceRecurrenceOp op) {
  SmallVector<Expr> value = getSizes(op.getValue());
  return {value[1], value[2], getSizes(op.getKey())[2]};
}

static SlotRecurrenceOp buildOverRuns(TensorBuilder &b, SequenceRecurrenceOp op,
                                      Value runs, Value slots) {
  return SlotRecurrenceOp::create(b.getBuilder(), op.getLoc(), op.getQuery(),
                                  op.getKey(), op.getValue(), op.getDecay(),
                                  op.getRate(), runs, slots);
}

LogicalResult SequenceRecurrenceOp::verify() {
  return failure(failed(verifyOnlyTokensVary(*this)) ||
                 failed(verifyRecurrence(*this, getQuery(), getKey(),
                                         getValue(), getDecay(), getRate())));
}

SmallVector<SizeCondition> SequenceRecurrenceOp::getSizeConditions() {
  return {{getSizes(getQuery())[0] - 1, "needs at least one token"}};
}

SmallVector<Factor> SequenceRecurrenceOp::getFactors() {
  Factor heads = {SmallVector<int64_t>(getNumOperands(), 1), {1}};
  return {heads};
}

Expr SequenceRecurrenceOp::countOperations() {
  return product(getSizes(getQuery())) * getSizes(getValue())[2] *
         (getRate() ? 7 : 5);
}

SmallVector<Value> SequenceRecurrenceOp::decompose(TensorBuilder &b) {
  Value runs = buildOnlyRun(b, getValue());
  Value slots = buildUnusedSlot(b, getValue(), getSlotSizes(*this));
  return {buildOverRuns(b, *this, runs, slots).getOutput()};
}

Value SequenceRecurrenceOp::page(StepBuilder &b) {
  Value slots = b.declareSlots(getSlotSizes(*this), getType().getElementType());
  SlotRecurrenceOp recurrence =
      buildOverRuns(b, *this, b.getInput(step::kRuns), slots);
  b.update(slots, recurrence.getUpdated());
  return recurrence.getOutput();
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/SequenceOps.cpp.inc"

void partita::addSequenceOps(Dialect &dialect) {
  RegisteredOperationName::insert<SequenceAttentionOp>(dialect);
  RegisteredOperationName::insert<SequenceConvolutionOp>(dialect);
  RegisteredOperationName::insert<SequenceRecurrenceOp>(dialect);
}
