//===- LayerOps.cpp - The layers that are kept whole ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/IR/Softmax.h"
#include "partita/Dialect/Partita/IR/Causality.h"
#include "partita/Dialect/Partita/IR/Directives.h"
#include "partita/Dialect/Partita/IR/Verification.h"

using namespace mlir;
using namespace mlir::partita;

/// A product has its operands' element type, or that of their accumulator.
static LogicalResult verifyProductType(Operation *op) {
  Type operand = getElementTypeOrSelf(op->getOperand(0));
  Type result = getElementTypeOrSelf(op->getResult(0));
  if (result != operand && result != getAccumulatorType(operand))
    return op->emitOpError()
           << "cannot give " << result << " from operands of " << operand;
  return success();
}

static LogicalResult verifyRanks(Operation *op, size_t lhs, size_t rhs,
                                 size_t least) {
  if (lhs != rhs || lhs < least)
    return op->emitOpError() << "needs operands of one rank, at least " << least
                             << ", but has ranks " << lhs << " and " << rhs;
  return success();
}

//===----------------------------------------------------------------------===//
// MatmulOp
//===----------------------------------------------------------------------===//

LogicalResult MatmulOp::verify() {
  SmallVector<Expr> lhs = getSizes(getLhs()), rhs = getSizes(getRhs());
  if (failed(verifyRanks(*this, lhs.size(), rhs.size(), 2)))
    return failure();
  SmallVector<Expr> expectedRhs(ArrayRef(lhs).drop_back(2));
  expectedRhs.append({lhs.back(), rhs.back()});
  return failure(
      failed(verifyShape(*this, "right operand", getRhs(), expectedRhs)) ||
      failed(verifyProductType(*this)));
}

LogicalResult MatmulOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  SmallVector<Expr> sizes = getSizes(adaptor.getLhs());
  sizes.back() = getSizes(adaptor.getRhs()).back();
  types.push_back(withSizes(adaptor.getLhs().getType(), sizes));
  return success();
}

SmallVector<Factor> MatmulOp::getFactors() {
  int64_t columns = getType().getRank() - 1, rows = columns - 1;
  SmallVector<Factor> factors = getFactorsExcept(*this, {rows, columns});
  factors.push_back({{rows, Factor::kNone}, {rows}});
  factors.push_back({{Factor::kNone, columns}, {columns}});
  factors.push_back({{columns, rows}, {Factor::kNone}});
  return factors;
}

Expr MatmulOp::countOperations() {
  return product(getSizes(*this)) * getSizes(getLhs()).back() * 2;
}

//===----------------------------------------------------------------------===//
// ConvolutionOp
//===----------------------------------------------------------------------===//

LogicalResult ConvolutionOp::verify() {
  SmallVector<Expr> input = getSizes(getInput());
  SmallVector<Expr> filter = getSizes(getFilter());
  if (failed(verifyRanks(*this, input.size(), filter.size(), 3)))
    return failure();
  size_t rank = input.size() - 2;
  if (failed(verifyCount(*this, "strides", getStrides().size(), rank)) ||
      failed(verifyCount(*this, "paddings", getPadding().size(), rank)) ||
      failed(verifyCount(*this, "dilations", getDilations().size(), rank)))
    return failure();

  int64_t groups = getGroupsAttr().getInt();
  if (filter[1] * groups != input[1])
    return emitOpError() << "input has " << input[1] << " channels, but the "
                         << "filter takes " << filter[1] * groups;
  if (mod(filter[0], groups) != 0)
    return emitOpError() << "cannot divide " << filter[0] << " features into "
                         << groups << " groups";

  for (auto [stride, padding, dilation] :
       llvm::zip(getStrides(), getPadding(), getDilations()))
    if (stride <= 0 || dilation <= 0 || padding < 0)
      return emitOpError("needs positive strides and dilations, and padding "
                         "that is not negative");
  return verifyProductType(*this);
}

LogicalResult ConvolutionOp::inferReturnTypes(MLIRContext *,
                                              std::optional<Location>,
                                              Adaptor adaptor,
                                              SmallVectorImpl<Type> &types) {
  SmallVector<Expr> input = getSizes(adaptor.getInput());
  SmallVector<Expr> filter = getSizes(adaptor.getFilter());
  SmallVector<Expr> sizes = {input[0], filter[0]};
  for (auto [dim, stride, padding, dilation] :
       llvm::enumerate(adaptor.getStrides(), adaptor.getPadding(),
                       adaptor.getDilations())) {
    Expr span = (filter[dim + 2] - 1) * dilation + 1;
    sizes.push_back(
        floorDiv(input[dim + 2] + Expr(padding) * 2 - span, stride) + 1);
  }
  types.push_back(withSizes(adaptor.getInput().getType(), sizes));
  return success();
}

SmallVector<Factor> ConvolutionOp::getFactors() {
  SmallVector<Factor> factors = {getFactorOfFirst(*this, 0, 0)};
  if (getGroups() == 1)
    factors.push_back({{1, 1}, {Factor::kNone}});
  return factors;
}

Expr ConvolutionOp::countOperations() {
  SmallVector<Expr> filter = getSizes(getFilter());
  return product(getSizes(*this)) * product(ArrayRef(filter).drop_front()) * 2;
}

//===----------------------------------------------------------------------===//
// SoftmaxOp
//===----------------------------------------------------------------------===//

LogicalResult SoftmaxOp::verify() {
  return verifyDims(*this, getDimAttr().getInt(), getType().getRank());
}

SmallVector<Factor> SoftmaxOp::getFactors() {
  return getFactorsExcept(*this, getDimAttr().getInt());
}

SmallVector<Value> SoftmaxOp::decompose(TensorBuilder &b) {
  Softmax softmax(b, b.widen(getInput()), getDimAttr().getInt(),
                  /*zeroHiddenRows=*/false);
  return {softmax.buildWeights()};
}

//===----------------------------------------------------------------------===//
// LayerNormOp and RmsNormOp
//===----------------------------------------------------------------------===//

template <typename OpTy>
static LogicalResult verifyNorm(OpTy op) {
  SmallVector<Expr> sizes = getSizes(op.getInput());
  if (sizes.empty())
    return op.emitOpError("needs an input with at least one dimension");
  return verifyShape(op, "weight", op.getWeight(), sizes.back());
}

static int64_t getLastDim(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getRank() - 1;
}

static SmallVector<Factor> getRowFactors(Operation *op) {
  return llvm::map_to_vector(
      llvm::seq(getLastDim(op->getResult(0))),
      [&](int64_t dim) { return getFactorOfFirst(op, dim, dim); });
}

static Value buildRowMean(TensorBuilder &b, Value input) {
  Value sum = b.reduce(Combiner::Sum, input, getLastDim(input));
  return b.map<DivOp>(sum, b.sizeLike(sum, getSizes(input).back()));
}

/// `input * rsqrt(mean(input * input) + epsilon) * weight`
static Value buildRootMeanSquareScaling(TensorBuilder &b, Value input,
                                        Value weight, const APFloat &epsilon) {
  int64_t last = getLastDim(input);
  Value square = buildRowMean(b, b.map<MulOp>(input, input));
  Value scale = b.map<RsqrtOp>(
      b.map<AddOp>(square, b.fullLike(square, epsilon.convertToDouble())));
  Value scaled = b.map<MulOp>(input, b.spread(scale, last, input));
  weight = b.broadcast(weight, last, getSizes(input));
  return b.map<MulOp>(scaled, b.cast(weight, getElementTypeOrSelf(input)));
}

LogicalResult LayerNormOp::verify() {
  if (failed(verifyNorm(*this)))
    return failure();
  return verifyShape(*this, "bias", getBias(), getSizes(getWeight()));
}

SmallVector<Factor> LayerNormOp::getFactors() { return getRowFactors(*this); }

SmallVector<Value> LayerNormOp::decompose(TensorBuilder &b) {
  Value input = b.widen(getInput());
  int64_t last = getLastDim(input);
  // Measured from one of the elements, the mean of equal ones is exact.
  Value pivot = b.reshape(
      b.pad(input, last, 1, FloatAttr::get(getElementTypeOrSelf(input), 0)),
      ArrayRef(getSizes(input)).drop_back());
  auto subtract = [&](Value ofRow) {
    return b.map<SubOp>(input, b.spread(ofRow, last, input));
  };
  Value centred =
      subtract(b.map<AddOp>(pivot, buildRowMean(b, subtract(pivot))));
  Value scaled =
      buildRootMeanSquareScaling(b, centred, getWeight(), getEpsilon());
  Value bias = b.broadcast(getBias(), last, getSizes(input));
  return {b.map<AddOp>(scaled, b.cast(bias, getElementTypeOrSelf(input)))};
}

LogicalResult RmsNormOp::verify() { return verifyNorm(*this); }

SmallVector<Factor> RmsNormOp::getFactors() { return getRowFactors(*this); }

SmallVector<Value> RmsNormOp::decompose(TensorBuilder &b) {
  return {buildRootMeanSquareScaling(b, b.widen(getInput()), getWeight(),
                                     getEpsilon())};
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/LayerOps.cpp.inc"

void PartitaDialect::addLayerOps() {
  addOperations<
#define GET_OP_LIST
#include "partita/Dialect/Partita/IR/LayerOps.cpp.inc"
      >();
}
