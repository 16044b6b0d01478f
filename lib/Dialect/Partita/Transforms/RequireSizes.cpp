//===- RequireSizes.cpp - Checks sizes at each call -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Support/Locations.h"
#include "partita/Dialect/Partita/IR/Verification.h"
#include "partita/Dialect/Partita/Transforms/Passes.h"

namespace mlir::partita {
#define GEN_PASS_DEF_REQUIRESIZESPASS
#include "partita/Dialect/Partita/Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

namespace {
struct RequireSizes final : partita::impl::RequireSizesPassBase<RequireSizes> {
  void runOnOperation() override {
    func::FuncOp func = getOperation();
    Bounds bounds = getSymbolBounds(func);
    DenseSet<ExprAttr> settled;
    for (Operation &op : func.getOps()) {
      if (auto require = dyn_cast<RequireOp>(op))
        settled.insert(require.getSlackAttr());

      SmallVector<SizeCondition> conditions;
      if (auto conditional = dyn_cast<SizeConditionsOpInterface>(op))
        conditions = conditional.getSizeConditions();
      for (Type type : op.getResultTypes())
        for (const Expr &size : getSizes(type))
          if (!size.getConstant())
            conditions.push_back({size, "has the negative size " + size.str()});

      OpBuilder builder(&op);
      for (const auto &[slack, message] : conditions) {
        auto attr = ExprAttr::get(&getContext(), slack);
        if (settled.insert(attr).second && !bounds.isNonNegative(slack))
          RequireOp::create(builder, op.getLoc(), attr,
                            builder.getStringAttr(describe(&op, message)));
      }
    }
  }
};
} // namespace
