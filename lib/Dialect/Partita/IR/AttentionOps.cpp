//===- AttentionOps.cpp - Attention and its gradients ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/IR/Softmax.h"
#include "partita/Dialect/Partita/IR/Causality.h"
#include "partita/Dialect/Partita/IR/Verification.h"
#include "partita/Support/Remarks.h"

using namespace mlir;
using namespace mlir::partita;

/// The shape of `tensor`, with other sizes in its last two dimensions.
static SmallVector<Expr> withMatrix(Value tensor, const Expr &rows,
                                    const Expr &columns) {
  SmallVector<Expr> sizes = getSizes(tensor);
  return {sizes[0], sizes[1], rows, columns};
}

/// Checks the operands from which an attention's scores are computed.
template <typename OpTy>
static LogicalResult verifyScores(OpTy op) {
  SmallVector<Expr> query = getSizes(op.getQuery());
  SmallVector<Expr> key = getSizes(op.getKey());
  if (mod(query[1], key[1]) != 0)
    return op.emitOpError() << "cannot share " << key[1] << " key heads among "
                            << query[1] << " heads";
  if (op.getMask() &&
      failed(verifyShape(op, "mask", op.getMask(),
                         withMatrix(op.getQuery(), query[2], key[2]))))
    return failure();
  return verifyShape(op, "key", op.getKey(),
                     {query[0], key[1], key[2], query[3]});
}

template <typename OpTy>
static LogicalResult verifyScoresAndValue(OpTy op) {
  return failure(
      failed(verifyScores(op)) ||
      failed(verifyShape(op, "value", op.getValue(),
                         withMatrix(op.getKey(), getSizes(op.getKey())[2],
                                    getSizes(op.getValue())[3]))));
}

/// The type of a tensor that has a row of `columns` for each query.
static RankedTensorType getRowsType(Value query, const Expr &columns,
                                    Type element) {
  return withSizes(query.getType(),
                   withMatrix(query, getSizes(query)[2], columns), element);
}

static Type getWideElement(Value tensor) {
  return getAccumulatorType(getElementTypeOrSelf(tensor));
}

/// Checks a tensor that has one wide element for each query.
static LogicalResult verifyStatistic(Operation *op, StringRef name,
                                     Value statistic) {
  Value query = op->getOperand(0);
  Type wide = getWideElement(query);
  if (getElementTypeOrSelf(statistic) != wide)
    return op->emitOpError() << name << " must have elements of " << wide;
  return verifyShape(op, name, statistic,
                     withMatrix(query, getSizes(query)[2], 1));
}

static SmallVector<Factor> getHeadFactors(Operation *op) {
  return getFactorsExcept(op, {2, 3});
}

/// `copies` is how many tiles of each size the kernel holds, next to those of a
/// forward pass.
static bool hasKernelFor(Value key, Value value, int64_t copies,
                         const TargetKernels &target) {
  int64_t headSize = getSizes(key)[3].getConstant().value_or(0);
  int64_t valueSize = getSizes(value)[3].getConstant().value_or(0);
  return headSize > 0 && valueSize > 0 &&
         (!target.hasAttention ||
          target.hasAttention(getElementTypeOrSelf(key), copies * headSize,
                              copies * valueSize));
}

//===----------------------------------------------------------------------===//
// Scores in memory
//===----------------------------------------------------------------------===//

static void remarkDense(Operation *op, const Twine &reason) {
  remarkDeclined(op, kKernelRemarks,
                 "all its scores are written to memory, as " + reason);
}

static void remarkDense(Operation *op, Value key) {
  remarkDense(
      op, "the target has no kernel for its element type and heads of size " +
              getSizes(key)[3].str());
}

/// `tensor` with as many heads as `like` has.
static Value repeatHeads(TensorBuilder &b, Value tensor, Value like) {
  SmallVector<Expr> s = getSizes(tensor);
  Expr heads = getSizes(like)[1];
  if (s[1] == heads)
    return tensor;
  Value repeated = b.broadcast(tensor, {0, 1, 3, 4},
                               {s[0], s[1], floorDiv(heads, s[1]), s[2], s[3]});
  return b.reshape(repeated, {s[0], heads, s[2], s[3]});
}

/// The dot product of each row of `lhs` with each of `rhs`, kept wide.
static Value buildDots(TensorBuilder &b, Value lhs, Value rhs) {
  return b.matmul(lhs, b.transpose(repeatHeads(b, rhs, lhs), {0, 1, 3, 2}),
                  getAccumulatorType(getElementTypeOrSelf(lhs)));
}

template <typename OpTy>
static Value applyScale(TensorBuilder &b, OpTy op, Value tensor) {
  return b.map<MulOp>(tensor,
                      b.fullLike(tensor, op.getScale().convertToDouble()));
}

template <typename OpTy>
static Value buildScores(TensorBuilder &b, OpTy op) {
  Value scores = applyScale(b, op, buildDots(b, op.getQuery(), op.getKey()));
  auto keep = [&](Value isSeen) {
    scores = b.select(isSeen, scores, b.fullLike(scores, -HUGE_VAL));
  };
  if (Value mask = op.getMask(); mask && getElementTypeOrSelf(mask).isInteger())
    keep(mask);
  else if (mask)
    scores = b.map<AddOp>(scores, b.cast(mask, getElementTypeOrSelf(scores)));
  if (!op.getCausal())
    return scores;
  auto [offset, window] = Causality::get(op.getCausalAttr());
  Value key = b.iotaLike(scores, 3), last = b.iotaLike(scores, 2);
  if (offset != 0)
    last = b.map<AddOp>(last, b.sizeLike(last, offset));
  keep(b.compare(Comparison::Le, key, last));
  if (window)
    keep(b.compare(Comparison::Lt, b.map<SubOp>(last, key),
                   b.sizeLike(last, *window)));
  return scores;
}

//===----------------------------------------------------------------------===//
// AttentionOp
//===----------------------------------------------------------------------===//

LogicalResult AttentionOp::verify() {
  if (failed(verifyScoresAndValue(*this)))
    return failure();
  return getLogsumexp() ? verifyStatistic(*this, "result #1", getLogsumexp())
                        : success();
}

LogicalResult AttentionOp::inferReturnTypes(MLIRContext *,
                                            std::optional<Location>,
                                            Adaptor adaptor,
                                            SmallVectorImpl<Type> &types) {
  types.push_back(getRowsType(adaptor.getQuery(),
                              getSizes(adaptor.getValue())[3],
                              getElementTypeOrSelf(adaptor.getQuery())));
  return success();
}

SmallVector<Factor> AttentionOp::getFactors() { return getHeadFactors(*this); }

Expr AttentionOp::countOperations() {
  return product(getSizes(getResult())) * getSizes(getKey())[2] * 4;
}

bool AttentionOp::hasKernel(const TargetKernels &target) {
  return hasKernelFor(getKey(), getValue(), 1, target);
}

SmallVector<Value> AttentionOp::decompose(TensorBuilder &b) {
  remarkDense(*this, getKey());
  Type element = getResult().getType().getElementType();
  Softmax softmax(b, buildScores(b, *this), 3, /*zeroHiddenRows=*/true);
  Value weights = b.cast(softmax.buildWeights(), element);
  SmallVector<Value> results = {
      b.matmul(weights, repeatHeads(b, getValue(), weights), element)};
  if (getLogsumexp())
    results.push_back(
        b.reshape(softmax.buildLogSumExp(), getSizes(getLogsumexp())));
  return results;
}

//===----------------------------------------------------------------------===//
// AttentionLogSumExpOp
//===----------------------------------------------------------------------===//

LogicalResult AttentionLogSumExpOp::verify() { return verifyScores(*this); }

LogicalResult
AttentionLogSumExpOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                       Adaptor adaptor,
                                       SmallVectorImpl<Type> &types) {
  Value query = adaptor.getQuery();
  types.push_back(getRowsType(query, 1, getWideElement(query)));
  return success();
}

SmallVector<Factor> AttentionLogSumExpOp::getFactors() {
  return getHeadFactors(*this);
}

bool AttentionLogSumExpOp::hasKernel(const TargetKernels &target) {
  return hasKernelFor(getKey(), *this, 1, target);
}

SmallVector<Value> AttentionLogSumExpOp::decompose(TensorBuilder &b) {
  remarkDense(*this, getKey());
  Softmax softmax(b, buildScores(b, *this), 3, /*zeroHiddenRows=*/true);
  return {b.reshape(softmax.buildLogSumExp(), getSizes(*this))};
}

//===----------------------------------------------------------------------===//
// AttentionGradientOp
//===----------------------------------------------------------------------===//

/// The operand that the gradient is of; null for a mask that is not there.
template <typename OpOrAdaptor>
static Value getDifferentiated(OpOrAdaptor op) {
  if (op.getOf() == AttentionOperand::Mask)
    return op.getMask();
  return op.getOperands()[llvm::to_underlying(op.getOf())];
}

LogicalResult AttentionGradientOp::verify() {
  if (failed(verifyScoresAndValue(*this)) ||
      failed(verifyShape(*this, "gradient", getGradient(),
                         withMatrix(getQuery(), getSizes(getQuery())[2],
                                    getSizes(getValue())[3]))) ||
      failed(verifyStatistic(*this, "logsumexp", getLogsumexp())) ||
      failed(verifyStatistic(*this, "expected", getExpected())))
    return failure();
  Value operand = getDifferentiated(*this);
  if (!operand || getElementTypeOrSelf(operand).isInteger())
    return emitOpError("has no mask of floats to give the gradient of");
  return success();
}

LogicalResult
AttentionGradientOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                      Adaptor adaptor,
                                      SmallVectorImpl<Type> &types) {
  Value query = adaptor.getQuery();
  SmallVector<Expr> sizes = getSizes(getDifferentiated(adaptor));
  types.push_back(withSizes(query.getType(),
                            withMatrix(query, sizes[2], sizes[3]),
                            getWideElement(query)));
  return success();
}

SmallVector<Factor> AttentionGradientOp::getFactors() {
  return getHeadFactors(*this);
}

bool AttentionGradientOp::hasKernel(const TargetKernels &target) {
  return getOf() != AttentionOperand::Mask &&
         hasKernelFor(getKey(), getValue(), 2, target);
}

static Value buildGradient(TensorBuilder &b, AttentionGradientOp op) {
  auto subtract = [&](Value scores, Value statistic) {
    return b.map<SubOp>(scores,
                        b.broadcast(statistic, {0, 1, 2, 3}, getSizes(scores)));
  };
  auto multiply = [&](Value weights, Value rows) {
    if (op.getOf() != AttentionOperand::Query)
      weights = b.transpose(weights, {0, 1, 3, 2});
    return b.matmul(b.cast(weights, getElementTypeOrSelf(rows)),
                    repeatHeads(b, rows, weights),
                    op.getType().getElementType());
  };
  Value weights = b.map<ExpOp>(subtract(buildScores(b, op), op.getLogsumexp()));
  if (op.getOf() == AttentionOperand::Value)
    return multiply(weights, op.getGradient());
  Value dots = buildDots(b, op.getGradient(), op.getValue());
  Value ofScores = b.map<MulOp>(weights, subtract(dots, op.getExpected()));
  if (op.getOf() == AttentionOperand::Mask)
    return ofScores;
  return multiply(applyScale(b, op, ofScores),
                  op.getOf() == AttentionOperand::Key ? op.getQuery()
                                                      : op.getKey());
}

SmallVector<Value> AttentionGradientOp::decompose(TensorBuilder &b) {
  if (getOf() == AttentionOperand::Mask)
    remarkDense(*this, "a mask's gradient has an element for each");
  else
    remarkDense(*this, getKey());
  return {buildGradient(b, *this)};
}
