//===- PagedOps.cpp - Attention over a cache of pages ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/PagedOps.h"

#include "Base/Step.h"
#include "Dialect/Partita/IR/Softmax.h"
#include "partita/Dialect/Partita/IR/Directives.h"
#include "partita/Dialect/Partita/IR/IndexSpace.h"
#include "partita/Dialect/Partita/IR/Verification.h"
#include "partita/Support/Remarks.h"

using namespace mlir;
using namespace mlir::partita;
namespace step = partita_base::step;

PagedSizes::PagedSizes(Value query, Value keys, Value values, Value table,
                       IntegerAttr leadingColumns)
    : tokens(getSizes(query)[0]), heads(getSizes(query)[1]),
      headSize(getSizes(query)[2]),
      valueSize(leadingColumns ? leadingColumns.getInt()
                               : getSizes(values ? values : keys)[3]),
      pages(getSizes(keys)[0]), keyHeads(getSizes(keys)[1]),
      pageTokens(getSizes(keys)[2]), runs(getSizes(table)[0]),
      runPages(getSizes(table)[1]) {}

/// Checks the keys or the values, which `kind` names in the singular.
static LogicalResult verifyRows(Operation *op, StringRef kind, Value pages,
                                Value scales, SmallVector<Expr> shape) {
  std::string name = (kind + "s").str();
  if (failed(verifyShape(op, name, pages, shape)))
    return failure();
  Type element = getElementTypeOrSelf(pages);
  Type wanted = scales ? IntegerType::get(op->getContext(), 8)
                       : getElementTypeOrSelf(op->getOperand(0));
  if (element != wanted)
    return op->emitOpError()
           << "needs " << name << (scales ? " with" : " without")
           << " scales to be " << wanted << ", but they are " << element;
  if (!scales)
    return success();
  Expr groups = getSizes(scales)[3];
  if (groups.getConstant().value_or(0) <= 0 || mod(shape[3], groups) != 0)
    return op->emitOpError() << "cannot share " << groups << " scales among "
                             << shape[3] << " columns of " << name;
  shape[3] = groups;
  return verifyShape(op, (kind + "_scales").str(), scales, shape);
}

template <typename OpTy>
static LogicalResult verifyPages(OpTy op) {
  PagedSizes s(op);
  if (!op.getValues() == !op.getValueSize())
    return op.emitOpError("needs either values or a value_size");
  for (const Expr &size :
       {s.heads, s.keyHeads, s.pageTokens, s.headSize, s.valueSize})
    if (size.getConstant().value_or(0) <= 0)
      return op.emitOpError()
             << "needs fixed, positive sizes of heads and pages, but has "
             << size;
  if (mod(s.heads, s.keyHeads) != 0)
    return op.emitOpError() << "cannot share " << s.keyHeads
                            << " key heads among " << s.heads << " heads";
  if (std::optional<APFloat> cap = op.getSoftCap();
      cap && (cap->isNegative() || !cap->isFiniteNonZero()))
    return op.emitOpError("needs a positive, finite soft_cap");

  SmallVector<Expr> shape = {s.pages, s.keyHeads, s.pageTokens, s.headSize};
  if (failed(verifyRows(op, "key", op.getKeys(), op.getKeyScales(), shape)) ||
      failed(verifyShape(op, "runs", op.getRuns(),
                         {s.runs, int64_t{step::kRunFieldCount}})))
    return failure();
  if (!op.getValues()) {
    if (op.getValueScales())
      return op.emitOpError("has scales for values, but no values");
    if (s.valueSize.getConstant() > s.headSize.getConstant())
      return op.emitOpError() << "cannot take values of " << s.valueSize
                              << " from keys of " << s.headSize;
    return success();
  }
  shape.back() = s.valueSize;
  return verifyRows(op, "value", op.getValues(), op.getValueScales(), shape);
}

//===----------------------------------------------------------------------===//
// PagedAttentionOp
//===----------------------------------------------------------------------===//

LogicalResult PagedAttentionOp::verify() {
  PagedSizes s(*this);
  return failure(
      failed(verifyPages(*this)) ||
      failed(verifyShape(*this, "owners", getOwners(), s.tokens)) ||
      (getSinks() && failed(verifyShape(*this, "sinks", getSinks(), s.heads))));
}

LogicalResult PagedAttentionOp::inferReturnTypes(MLIRContext *,
                                                 std::optional<Location>,
                                                 Adaptor adaptor,
                                                 SmallVectorImpl<Type> &types) {
  PagedSizes s(adaptor);
  types.push_back(withSizes(adaptor.getQuery().getType(),
                            {s.tokens, s.heads, s.valueSize}));
  return success();
}

SmallVector<Factor> PagedAttentionOp::getFactors() {
  Factor heads = getFactorOfFirst(*this, 1, 1);
  // A lone key head serves each part whole.
  if (PagedSizes(*this).keyHeads != 1)
    std::fill(heads.operandDims.begin() + 1,
              heads.operandDims.begin() + getRunsMutable().getOperandNumber(),
              1);
  if (getSinks())
    heads.operandDims.back() = 0;
  return {heads};
}

Expr PagedAttentionOp::countOperations() {
  PagedSizes s(*this);
  return s.tokens * s.heads * s.getKeys() * (s.headSize + s.valueSize) * 2;
}

Expr PagedAttentionOp::countBytesRead(Value source) {
  PagedSizes s(*this);
  SmallVector<Expr> sizes = getSizes(source);
  if (sizes.size() == 4 && sizes[0] == s.pages)
    sizes[0] = min(s.pages, s.runs * s.runPages);
  return getByteSize(withSizes(source.getType(), sizes));
}

/// One field of each run, as `i64`.
static Value buildField(TensorBuilder &b, Value runs, step::RunField field) {
  return b.cast(
      b.reshape(b.slice(runs, 1, int64_t{field}, 1), getSizes(runs)[0]),
      b.getBuilder().getI64Type());
}

/// How far each token is from the start of its run.
static Value buildOffsets(TensorBuilder &b, PagedAttentionOp op) {
  Value starts =
      b.takeRows(buildField(b, op.getRuns(), step::kStart), op.getOwners());
  return b.map<SubOp>(b.iotaLike(starts, 0), starts);
}

Value PagedAttentionOp::buildIsReal(TensorBuilder &b) {
  Value lengths =
      b.takeRows(buildField(b, getRuns(), step::kLength), getOwners());
  return b.compare(Comparison::Lt, buildOffsets(b, *this), lengths);
}

//===----------------------------------------------------------------------===//
// Scores in memory
//===----------------------------------------------------------------------===//

/// `[runs, key heads, keys, columns]`, with zeros beyond the end of each run.
static Value gatherPages(TensorBuilder &b, PagedAttentionOp op, Value pages,
                         Value scales) {
  PagedSizes s(op);
  SmallVector<Expr> sizes = {s.runs, s.keyHeads, s.getKeys(),
                             getSizes(pages)[3]};
  auto gather = [&](Value source) {
    return b.reshape(
        b.transpose(b.takeRows(source, op.getTable()), {0, 2, 1, 3, 4}),
        {s.runs, s.keyHeads, s.getKeys(), getSizes(source)[3]});
  };
  Value rows = gather(pages);
  if (scales) {
    Value factors = gather(scales);
    SmallVector<Expr> grouped = getSizes(factors);
    grouped.push_back(getColumnsOfScale(pages, scales));
    factors = b.reshape(b.broadcast(factors, {0, 1, 2, 3}, grouped), sizes);
    rows = b.map<MulOp>(b.cast(rows, getElementTypeOrSelf(scales)), factors);
    rows = b.cast(rows, op.getType().getElementType());
  }
  Value ends = b.map<AddOp>(buildField(b, op.getRuns(), step::kPast),
                            buildField(b, op.getRuns(), step::kLength));
  Value isFilled = b.compare(Comparison::Lt, b.iotaLike(rows, 2),
                             b.broadcast(ends, 0, sizes));
  return b.select(isFilled, rows, b.fullLike(rows, 0));
}

/// `[runs, key heads, longest * group, head size]`. Rows beyond a run are junk.
static Value gatherQueries(TensorBuilder &b, PagedAttentionOp op) {
  PagedSizes s(op);
  Expr longest = op.getLongest();
  Value starts = b.broadcast(buildField(b, op.getRuns(), step::kStart), 0,
                             {s.runs, longest});
  Value rows =
      b.takeRows(op.getQuery(), b.map<AddOp>(starts, b.iotaLike(starts, 1)));
  rows =
      b.reshape(rows, {s.runs, longest, s.keyHeads, s.getGroup(), s.headSize});
  return b.reshape(b.transpose(rows, {0, 2, 1, 3, 4}),
                   {s.runs, s.keyHeads, longest * s.getGroup(), s.headSize});
}

/// `dots` is `[runs, key heads, longest, group, keys]`.
static Value buildScores(TensorBuilder &b, PagedAttentionOp op, Value dots) {
  Value scores =
      b.map<MulOp>(dots, b.fullLike(dots, op.getScale().convertToDouble()));
  if (std::optional<APFloat> softCap = op.getSoftCap()) {
    Value cap = b.fullLike(scores, softCap->convertToDouble());
    scores = b.map<MulOp>(b.map<TanhOp>(b.map<DivOp>(scores, cap)), cap);
  }
  auto keep = [&](Comparison comparison, Value lhs, Value rhs) {
    scores = b.select(b.compare(comparison, lhs, rhs), scores,
                      b.fullLike(scores, -HUGE_VAL));
  };
  Value key = b.iotaLike(scores, 4);
  Value own = b.map<AddOp>(
      b.broadcast(buildField(b, op.getRuns(), step::kPast), 0, getSizes(dots)),
      b.iotaLike(scores, 2));
  keep(Comparison::Le, key, own);
  if (IntegerAttr window = op.getWindowAttr())
    keep(Comparison::Lt, b.map<SubOp>(own, key), b.fullLike(own, window));
  if (IntegerAttr chunk = op.getChunkAttr())
    keep(Comparison::Eq, b.map<DivOp>(key, b.fullLike(key, chunk)),
         b.map<DivOp>(own, b.fullLike(own, chunk)));
  return scores;
}

SmallVector<Value> PagedAttentionOp::decompose(TensorBuilder &b) {
  remarkDeclined(*this, kKernelRemarks,
                 "all its scores are written to memory, as the target has no "
                 "kernel for its element type");
  PagedSizes s(*this);
  Expr longest = getLongest(), group = s.getGroup();
  Type element = getType().getElementType(), wide = getAccumulatorType(element);
  Value keys = gatherPages(b, *this, getKeys(), getKeyScales());
  Value values = getValues()
                     ? gatherPages(b, *this, getValues(), getValueScales())
                     : b.slice(keys, 3, 0, s.valueSize);
  Value dots =
      b.matmul(gatherQueries(b, *this), b.transpose(keys, {0, 1, 3, 2}), wide);
  Value scores = buildScores(
      b, *this,
      b.reshape(dots, {s.runs, s.keyHeads, longest, group, s.getKeys()}));
  if (getSinks()) {
    Value sinks = b.reshape(b.cast(getSinks(), wide), {s.keyHeads, group});
    scores =
        b.concat({scores, b.broadcast(sinks, {1, 3},
                                      {s.runs, s.keyHeads, longest, group, 1})},
                 4);
  }
  Value weights = Softmax(b, scores, 4, /*zeroHiddenRows=*/true).buildWeights();
  weights = b.reshape(b.slice(weights, 4, 0, s.getKeys()), getSizes(dots));
  Value rows = b.reshape(b.matmul(b.cast(weights, element), values, element),
                         {s.runs, s.keyHeads, longest, group, s.valueSize});
  rows = b.reshape(b.transpose(rows, {0, 2, 1, 3, 4}),
                   {s.runs * longest, s.heads, s.valueSize});

  Value offsets = buildOffsets(b, *this);
  Value firstRows =
      b.map<MulOp>(b.cast(getOwners(), getElementTypeOrSelf(offsets)),
                   b.sizeLike(offsets, longest));
  rows = b.takeRows(rows, b.map<AddOp>(firstRows, offsets));
  return {b.select(b.broadcast(buildIsReal(b), 0, getSizes(rows)), rows,
                   b.fullLike(rows, 0))};
}

//===----------------------------------------------------------------------===//
// PagedAttentionPartsOp
//===----------------------------------------------------------------------===//

LogicalResult PagedAttentionPartsOp::verify() { return verifyPages(*this); }

LogicalResult
PagedAttentionPartsOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                        Adaptor adaptor,
                                        SmallVectorImpl<Type> &types) {
  PagedSizes s(adaptor);
  Type query = adaptor.getQuery().getType();
  Type wide = getAccumulatorType(getElementTypeOrSelf(query));
  Expr parts = adaptor.getParts();
  types.append({withSizes(query, {parts, s.tokens, s.heads, s.valueSize}, wide),
                withSizes(query, {parts, s.tokens, s.heads}, wide)});
  return success();
}

Access PagedAttentionPartsOp::getAccess(OpOperand &operand, ArrayRef<Expr>,
                                        IndexSpace &space) {
  return &operand == &getQueryMutable()
             ? space.accessAnywhere(getQuery(), /*isRepeated=*/true)
             : Access::inMemory();
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/PagedOps.cpp.inc"

void partita::addPagedOps(Dialect &dialect) {
  RegisteredOperationName::insert<PagedAttentionOp>(dialect);
  RegisteredOperationName::insert<PagedAttentionPartsOp>(dialect);
}
