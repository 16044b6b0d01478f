//===- MarkMutable.cpp - Finds the weights that cannot be frozen ----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Transforms/Passes.h"
#include "partita/Dialect/Partita/IR/Partita.h"

namespace mlir::partita {
#define GEN_PASS_DEF_MARKMUTABLEPASS
#include "Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

namespace {
struct MarkMutable final : partita::impl::MarkMutablePassBase<MarkMutable> {
  void runOnOperation() override {
    DenseSet<StringAttr> written;
    getOperation().walk([&](WeightOp weight) {
      if (weight->hasAttr(kMutableAttrName) || getUpdatedValue(weight))
        written.insert(weight.getNameAttr());
    });
    getOperation().walk([&](WeightOp weight) {
      if (written.contains(weight.getNameAttr()))
        weight->setDiscardableAttr(kMutableAttrName,
                                   UnitAttr::get(&getContext()));
    });
  }
};
} // namespace
