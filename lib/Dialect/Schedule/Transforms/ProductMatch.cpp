//===- ProductMatch.cpp - Reads a kernel as a BLAS call -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Schedule/Transforms/ProductMatch.h"

#include "Dialect/Kernel/IR/Access.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::schedule;

//===----------------------------------------------------------------------===//
// Matrices
//===----------------------------------------------------------------------===//

/// Returns none unless a load or a store is linear in its region's indices.
template <typename OpTy>
static Matrix matchMatrix(OpTy op) {
  if (!op || op.getMask())
    return {};
  SmallVector<Expr> layout(4);
  Expr offset = op.getExpr();
  for (auto [position, operand] : llvm::enumerate(op.getIndices())) {
    auto index = dyn_cast<BlockArgument>(operand);
    std::optional<Expr> stride = op.getExpr().getStride(position);
    if (!index || !stride || stride->usesVariables())
      return {};
    Expr &total = layout[1 + index.getArgNumber()];
    total = total + *stride;
    offset = offset - *stride * Expr::variable(position);
  }
  layout[0] = offset;
  return {cast<BlockArgument>(op.getBuffer()).getArgNumber(),
          SizesAttr::get(op.getContext(), layout)};
}

static bool isRowMajor(Matrix matrix) {
  return matrix && matrix.getColumnStride() == 1 && matrix.getRowStride() != 0;
}

static bool isColumnMajor(Matrix matrix) {
  return matrix && matrix.getRowStride() == 1 && matrix.getColumnStride() != 0;
}

static bool isOneRow(Matrix matrix) {
  return matrix && matrix.getColumnStride() == 1 &&
         matrix.getRowStride() == 0 && matrix.getBatchStride() == 0;
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

static Value stripWidening(Value value) {
  auto widening = value.getDefiningOp<arith::ExtFOp>();
  return widening ? widening.getIn() : value;
}

static std::optional<double> matchConstant(Value value) {
  FloatAttr constant;
  if (!matchPattern(stripWidening(value), m_Constant(&constant)))
    return std::nullopt;
  return constant.getValueAsDouble();
}

/// If `value` is an `OpTy` of something and an operand that `isKnown`, in
/// either order, returns the former.
template <typename OpTy>
static Value matchOther(Value value, function_ref<bool(Value)> isKnown) {
  auto op = value ? value.getDefiningOp<OpTy>() : nullptr;
  if (op && isKnown(op.getRhs()))
    return op.getLhs();
  return op && isKnown(op.getLhs()) ? op.getRhs() : nullptr;
}

template <typename OpTy>
static Value matchOther(Value value, Value known) {
  return matchOther<OpTy>(value,
                          [&](Value operand) { return operand == known; });
}

template <typename OpTy>
static Value matchOther(Value value, float known) {
  return matchOther<OpTy>(value, [&](Value operand) {
    return matchConstant(operand) == static_cast<double>(known);
  });
}

/// ReLU commutes with rounding, so `x` may have been rounded already.
static bool isRelu(Value value, Value x) {
  if (auto narrowing = value.getDefiningOp<arith::TruncFOp>())
    value = narrowing.getIn();
  Value input = matchOther<arith::MaximumFOp>(value, 0.0F);
  return input && (input == x || stripWidening(input) == x);
}

/// Returns the result of the only user of `value`, if that is an `OpTy`.
template <typename OpTy>
static Value getOnlyUse(Value value) {
  return value.hasOneUse() && isa<OpTy>(*value.user_begin())
             ? value.user_begin()->getResult(0)
             : Value();
}

/// Follows `sum` through a scale and up to two terms to a value of type `type`,
/// which cuBLASLt also demands of the terms. It rounds only at the end.
static bool matchLinearPart(Value sum, Type type, ProductMatch &match) {
  match.value = sum;
  if (Value scaled = getOnlyUse<arith::MulFOp>(sum)) {
    // With a scale of zero, the library may skip the product and its NaNs.
    if (std::optional<double> alpha =
            matchConstant(matchOther<arith::MulFOp>(scaled, sum));
        alpha && std::isnormal(*alpha)) {
      match.alpha = Builder(sum.getContext()).getF64FloatAttr(*alpha);
      match.value = scaled;
    }
  }
  while (Value total = getOnlyUse<arith::AddFOp>(match.value)) {
    Value term = stripWidening(matchOther<arith::AddFOp>(total, match.value));
    Matrix matrix = matchMatrix(term.getDefiningOp<kernel::LoadOp>());
    if (term.getType() == type && !match.bias && isOneRow(matrix))
      match.bias = matrix;
    else if (term.getType() == type && !match.addend && isRowMajor(matrix))
      match.addend = matrix;
    else
      break;
    match.value = total;
  }
  if (match.value.getType() != type)
    match.value = getOnlyUse<arith::TruncFOp>(match.value);
  return match.value && match.value.getType() == type;
}

/// Completes `match` if the epilogue only activates its value and stores that.
static void matchStore(Region &epilogue, ProductMatch &match) {
  auto stores = llvm::to_vector(epilogue.getOps<kernel::StoreOp>());
  if (stores.size() != 1 || stores[0].getAccumulate())
    return;
  Value stored = stores[0].getValue();
  Matrix matrix = matchMatrix(stores[0]);
  // The library's result must overlap nothing that it reads.
  if (!isRowMajor(matrix) || stored.getType() != match.value.getType() ||
      !stores[0].getBuffer().hasOneUse())
    return;
  match.relu = isRelu(stored, match.value);
  auto gelu = stored.getDefiningOp<kernel::TanhGeluOp>();
  match.gelu =
      gelu && gelu.getInput() == match.value && stored.getType().isF32();
  if (match.relu || match.gelu || stored == match.value) {
    match.result = matrix;
    match.value = stored;
  }
}

std::optional<ProductMatch> schedule::matchProduct(kernel::MatmulOp matmul) {
  Type type = matmul.getOperandType();
  ProductMatch operands;
  operands.lhs = matchMatrix(kernel::matchPlainLoad(matmul.getLhs()));
  operands.rhs = matchMatrix(kernel::matchPlainLoad(matmul.getRhs()));
  for (Matrix operand : {operands.lhs, operands.rhs})
    if (!isa<FloatType>(type) ||
        (!isRowMajor(operand) && !isColumnMajor(operand)))
      return std::nullopt;

  // The sum's own type always matches, but the operands' may be narrower.
  Value sum = matmul.getEpilogue().getArguments().back();
  ProductMatch match = operands;
  if (!matchLinearPart(sum, type, match))
    matchLinearPart(sum, sum.getType(), match = operands);
  matchStore(matmul.getEpilogue(), match);
  return match;
}
