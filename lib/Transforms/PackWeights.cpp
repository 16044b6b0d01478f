//===- PackWeights.cpp - Prepares frozen weights --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Transforms/Frozen.h"
#include "Transforms/Passes.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"

namespace mlir::partita {
#define GEN_PASS_DEF_PACKWEIGHTSPASS
#include "Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

static void pack(MatmulOp matmul, int64_t width) {
  OpBuilder builder(matmul);
  TensorBuilder b(builder, matmul.getLoc());
  SmallVector<Expr> sizes = getSizes(matmul.getRhs());
  int64_t last = matmul.getRhs().getType().getRank() - 1;
  Expr columns = sizes[last], panels = ceilDiv(columns, width);
  Value zeroPadded =
      b.pad(matmul.getRhs(), last, panels * width,
            getIdentity(Combiner::Sum, getElementTypeOrSelf(matmul.getRhs())));
  Expr batch = product(ArrayRef(sizes).drop_back(2));
  Value packed = schedule::FrozenOp::create(
      builder, matmul.getLoc(),
      b.transpose(
          b.reshape(zeroPadded, {batch, sizes[last - 1], panels, width}),
          {0, 2, 1, 3}));
  Value unpacked =
      b.reshape(b.transpose(packed, {0, 2, 1, 3}), getSizes(zeroPadded));
  matmul.getRhsMutable().assign(b.slice(unpacked, last, 0, columns));
  matmul.setRhsPanel(width);
}

namespace {
struct PackWeights final : partita::impl::PackWeightsPassBase<PackWeights> {
  using Base::Base;
  void runOnOperation() override {
    func::FuncOp func = getOperation();
    if (failed(place::verifyPlaced(func)))
      return signalPassFailure();

    for (auto matmul : func.getOps<MatmulOp>()) {
      RankedTensorType type = matmul.getRhs().getType();
      // Other batches may be caches, or too narrow to repay their padding.
      bool isPackable = type.getRank() == 2 || matmul.getRhsIsFilter();
      if (panelWidth > 0 && isPackable && isFrozen(matmul.getRhs()) &&
          isa<FloatType>(type.getElementType()) && type.getNumElements() > 0)
        pack(matmul, panelWidth);
    }

    SmallVector<place::TransferOp> copies = llvm::filter_to_vector(
        func.getOps<place::TransferOp>(),
        [](place::TransferOp transfer) { return isFrozen(transfer); });
    OpBuilder builder(func);
    for (place::TransferOp transfer : copies) {
      builder.setInsertionPointAfter(transfer);
      auto kept =
          schedule::FrozenOp::create(builder, transfer.getLoc(), transfer);
      transfer.getResult().replaceAllUsesExcept(kept, kept);
    }
  }
};
} // namespace
