//===- ExpandGelu.cpp - Spells out GELU -----------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Kernel/Transforms/Passes.h"
#include "partita/Dialect/Partita/IR/ScalarBuilder.h"

namespace mlir::partita::kernel {
#define GEN_PASS_DEF_EXPANDGELUPASS
#include "Dialect/Kernel/Transforms/Passes.h.inc"
} // namespace mlir::partita::kernel

using namespace mlir;
using namespace mlir::partita;

namespace {
struct ExpandGelu final : kernel::impl::ExpandGeluPassBase<ExpandGelu> {
  void runOnOperation() override {
    getOperation().walk([](kernel::TanhGeluOp op) {
      OpBuilder builder(op);
      ScalarBuilder scalars(builder, op.getLoc());
      op.replaceAllUsesWith(
          expandGelu(scalars, op.getInput(), /*withTanh=*/true));
      op.erase();
    });
  }
};
} // namespace
