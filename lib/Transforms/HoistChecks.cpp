//===- HoistChecks.cpp - Checks indices at the start of a call ------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/IR/Scratch.h"
#include "Transforms/IndexChecks.h"
#include "Transforms/Passes.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/RegionUtils.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"

namespace mlir::partita {
#define GEN_PASS_DEF_HOISTCHECKSPASS
#include "Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

/// Checked indices stay in memory until they are used, so they must be few.
constexpr int64_t kMaxIndices = 1 << 16;

namespace {
class Hoister {
public:
  Hoister(func::FuncOp func, Operation *start)
      : func(func), start(start), bounds(getSymbolBounds(func)) {}

  void run();

private:
  void findEarlyValues();
  bool isEarly(Value value) const {
    return isa<BlockArgument>(value) || early.contains(value);
  }
  template <typename OpTy>
  bool canHoist(OpTy op) const;
  Value getChecked(Value index, Location loc, size_t dim, const Expr &size);

  func::FuncOp func;
  /// The checks go ahead of this op.
  Operation *start;
  Bounds bounds;
  /// What takes only a little arithmetic on the call's inputs and weights.
  DenseSet<Value> early;
  DenseMap<std::pair<Value, Attribute>, Value> checked;
};
} // namespace

void Hoister::findEarlyValues() {
  for (Operation &op : func.getOps()) {
    bool isSource = op.getNumOperands() == 0 && op.getNumResults() == 1 &&
                    !getReduction(&op);
    if (!isSource && !op.hasTrait<Pointwise>() &&
        !op.hasTrait<MovesElements>() && !isa<place::TransferOp>(op))
      continue;
    Value result = op.getResult(0);
    if (llvm::all_of(op.getOperands(), [&](Value x) { return isEarly(x); }) &&
        !place::getPlacement(result.getType()).getOffloaded() &&
        bounds.getTypicalValue(product(getSizes(result))) <= kMaxIndices)
      early.insert(result);
  }
}

template <typename OpTy>
bool Hoister::canHoist(OpTy op) const {
  return !picksMatrices(op) && llvm::all_of(op.getIndices(), [&](Value index) {
    Value source = getDistinctIndices(index, bounds);
    Expr count = product(getSizes(source));
    return isEarly(source) && bounds.getTypicalValue(count) <= kMaxIndices &&
           (source != index || !index.getDefiningOp<BroadcastOp>());
  });
}

Value Hoister::getChecked(Value index, Location loc, size_t dim,
                          const Expr &size) {
  Value &result = checked[{index, SizesAttr::get(loc.getContext(), size)}];
  if (result)
    return result;

  IRRewriter builder(start);
  if (failed(moveValueDefinitions(builder, index, start)))
    llvm_unreachable("only pure ops compute an early value");
  return result =
             TensorBuilder(builder, loc)
                 .materialize(assertInRange(builder, loc, index, dim, size));
}

void Hoister::run() {
  findEarlyValues();
  // The host waits for the last check, so nothing is gained ahead of one that
  // has to stay.
  SmallVector<Operation *> movable;
  for (Operation *op = start; op; op = op->getNextNode()) {
    auto gather = dyn_cast<GatherOp>(op);
    auto scatter = dyn_cast<ScatterOp>(op);
    if ((gather && canHoist(gather)) || (scatter && canHoist(scatter)))
      movable.push_back(op);
    else if (gather || scatter)
      movable.clear();
  }
  for (Operation *op : movable)
    checkApart(op, bounds, [&](Value index, size_t dim, const Expr &size) {
      return getChecked(index, op->getLoc(), dim, size);
    });
}

namespace {
struct HoistChecks final : partita::impl::HoistChecksPassBase<HoistChecks> {
  void runOnOperation() override {
    func::FuncOp func = getOperation();
    if (failed(place::verifyPlaced(func)))
      return signalPassFailure();
    auto first = llvm::find_if(
        func.front(), [](Operation &op) { return op.hasTrait<IsProduct>(); });
    if (first != func.front().end() && !isUnchecked(func))
      Hoister(func, &*first).run();
  }
};
} // namespace
