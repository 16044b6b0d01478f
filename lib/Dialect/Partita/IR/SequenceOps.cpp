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
  Value keys = b.writeToPages(getKey()), values;
  IntegerAttr valueSize;
  if (isLatent(getKey(), getValue()))
    valueSize = b.getBuilder().getI64IntegerAttr(getType().getDimSize(2));
  else
    values = b.writeToPages(getValue());
  return b.create<PagedAttentionOp>(
      getQuery(), keys, values, b.getInput(step::kRuns),
      b.getInput(step::kTable), b.getInput(step::kOwners), getSinks(),
      ExprAttr::get(getContext(), StepBuilder::getLongest()), getScaleAttr(),
      getWindowAttr(), getChunkAttr(), getSoftCapAttr(), valueSize);
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/SequenceOps.cpp.inc"

void partita::addSequenceOps(Dialect &dialect) {
  RegisteredOperationName::insert<SequenceAttentionOp>(dialect);
}
