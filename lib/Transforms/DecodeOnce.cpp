//===- DecodeOnce.cpp - Decodes ahead of products with many rows ----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Transforms/Passes.h"
#include "partita/Dialect/Partita/IR/DecodeOps.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"

namespace mlir::partita {
#define GEN_PASS_DEF_DECODEONCEPASS
#include "Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

constexpr int64_t kFewestRows = 256;
/// A smaller matrix does not repay the launch. A larger one, such as a head,
/// would take memory that a quantised model may not have.
constexpr int64_t kLeastBytes = 1 << 20, kMostBytes = 1 << 29;

/// Each product gets a copy of its own, so that none is kept from the forward
/// pass for the backward one.
static Value cloneViews(OpBuilder &builder, Value value, Operation *decoding) {
  Operation *op = value.getDefiningOp();
  IRMapping operands;
  if (op != decoding)
    operands.map(op->getOperand(0),
                 cloneViews(builder, op->getOperand(0), decoding));
  return builder.clone(*op, operands)->getResult(0);
}

static void decodeOnce(MatmulOp op, const Bounds &bounds) {
  Operation *decoding = findDecoding(op.getRhs());
  std::optional<int64_t> bytes =
      getByteSize(op.getRhs().getType()).getConstant();
  if (!decoding || op.getType().getRank() != 2 || !bytes ||
      *bytes < kLeastBytes || *bytes > kMostBytes ||
      !bounds.isAtMost(kFewestRows, getSizes(op).front()))
    return;
  // The copy has the layout of the codes.
  auto transpose = op.getRhs().getDefiningOp<TransposeOp>();
  OpBuilder builder(op);
  TensorBuilder b(builder, op.getLoc());
  Value matrix = b.materialize(cloneViews(
      builder, transpose ? transpose.getInput() : op.getRhs(), decoding));
  op.getRhsMutable().assign(
      transpose ? b.transpose(matrix, transpose.getPermutation()) : matrix);
}

namespace {
struct DecodeOnce final : partita::impl::DecodeOncePassBase<DecodeOnce> {
  void runOnOperation() override {
    func::FuncOp func = getOperation();
    Bounds bounds = getSymbolBounds(func);
    for (auto matmul : func.getOps<MatmulOp>())
      decodeOnce(matmul, bounds);
    eraseUnusedOps(func.front());
  }
};
} // namespace
