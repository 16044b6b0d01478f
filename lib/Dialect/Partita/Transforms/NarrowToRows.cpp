//===- NarrowToRows.cpp - Computes only the rows that are taken -----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Base/Step.h"
#include "Dialect/Partita/Transforms/Factors.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/Transforms/Passes.h"

namespace mlir::partita {
#define GEN_PASS_DEF_NARROWTOROWSPASS
#include "partita/Dialect/Partita/Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

constexpr int64_t kNone = Factor::kNone;

namespace {
/// Moves one gather up.
class Narrower {
public:
  /// `gather` takes the slices of dimension `dim` that `picks` lists.
  Narrower(GatherOp gather, int64_t dim, Value picks)
      : gather(gather), dim(dim), picks(picks),
        total(getSizes(gather.getSource())[dim]), count(getSizes(gather)[dim]) {
  }

  void run();

private:
  int64_t getPickedDim(OpOperand &use) const;
  std::optional<Factor> findRowFactor(OpResult result) const;
  Value pick(TensorBuilder &b, Value whole, int64_t along);
  RankedTensorType getPickedType(Value whole, int64_t along) const {
    SmallVector<Expr> sizes = getSizes(whole);
    sizes[along] = count;
    return withSizes(whole.getType(), sizes);
  }

  GatherOp gather;
  int64_t dim;
  Value picks;
  Expr total, count;
  /// The ops that need compute only the picked rows, from the last to the
  /// first.
  llvm::MapVector<Operation *, Factor> narrowed;
  DenseMap<std::pair<Value, int64_t>, Value> picked;
};
} // namespace

/// The dimension of which `use` needs only the picks; else kNone.
int64_t Narrower::getPickedDim(OpOperand &use) const {
  if (use.getOwner() == gather)
    return use.getOperandNumber() == 0 ? dim : kNone;
  const auto *found = narrowed.find(use.getOwner());
  return found == narrowed.end()
             ? kNone
             : found->second.operandDims[use.getOperandNumber()];
}

/// The factor along which all users pick from `result`, if each row of that
/// comes from one row of the operands.
std::optional<Factor> Narrower::findRowFactor(OpResult result) const {
  int64_t along = getPickedDim(*result.use_begin());
  if (along == kNone || llvm::any_of(result.getUses(), [&](OpOperand &use) {
        return getPickedDim(use) != along;
      }))
    return std::nullopt;
  std::optional<Factor> factor = findFactor(result, along, 1);
  if (!factor || !llvm::all_of_zip(
                     result.getOwner()->getOperands(), factor->operandDims,
                     [&](Value operand, int64_t own) {
                       return own == kNone || getSizes(operand)[own] == total;
                     }))
    return std::nullopt;
  return factor;
}

Value Narrower::pick(TensorBuilder &b, Value whole, int64_t along) {
  if (along == kNone)
    return whole;
  Value &part = picked[{whole, along}];
  if (!part) {
    RankedTensorType type = getPickedType(whole, along);
    auto follows = llvm::to_vector(llvm::seq(type.getRank()));
    follows[along] = GatherOp::kIndexed;
    Value index = b.broadcast(b.reshape(picks, count), along, getSizes(type));
    part = b.create<GatherOp>(type, whole, index, follows,
                              gather.getIndicesChecked());
  }
  return part;
}

void Narrower::run() {
  for (Operation *op = gather->getPrevNode(); op; op = op->getPrevNode())
    if (op->getNumResults() == 1 && !op->use_empty())
      if (std::optional<Factor> factor = findRowFactor(op->getResult(0)))
        narrowed[op] = *factor;
  if (llvm::none_of(llvm::make_first_range(narrowed),
                    [](Operation *op) { return op->hasTrait<IsProduct>(); }))
    return;

  OpBuilder builder(gather);
  for (auto &[op, factor] : llvm::reverse(narrowed)) {
    TensorBuilder b(builder, op->getLoc());
    SmallVector<Value> operands;
    for (auto [operand, along] :
         llvm::zip_equal(op->getOperands(), factor.operandDims))
      operands.push_back(pick(b, operand, along));
    Value whole = op->getResult(0);
    int64_t along = factor.resultDims.front();
    picked[{whole, along}] =
        cloneWith(builder, op, operands, Type(getPickedType(whole, along)))
            ->getResult(0);
  }
  gather.replaceAllUsesWith(picked.at({gather.getSource(), dim}));
}

static void narrow(GatherOp gather) {
  ArrayRef<int64_t> follows = gather.getFollows();
  SmallVector<Expr> sizes = getSizes(gather.getSource());
  if (gather.getIndices().size() != 1 ||
      getSizes(gather).size() != sizes.size())
    return;
  int64_t dim = llvm::find(follows, GatherOp::kIndexed) - follows.begin();
  sizes[dim] = getSizes(gather)[dim];
  auto index = gather.getIndices().front().getDefiningOp<BroadcastOp>();
  if (!index || sizes != getSizes(gather))
    return;
  for (auto [own, followed] : llvm::enumerate(follows))
    if (followed != GatherOp::kIndexed && followed != static_cast<int64_t>(own))
      return;
  for (auto [size, along] :
       llvm::zip_equal(getSizes(index.getInput()), index.getDims()))
    if (size != 1 && along != dim)
      return;
  if (product(getSizes(index.getInput())) == sizes[dim])
    Narrower(gather, dim, index.getInput()).run();
}

namespace {
struct NarrowToRows final : partita::impl::NarrowToRowsPassBase<NarrowToRows> {
  void runOnOperation() override {
    // Other gathers, such as those of experts, may take more rows than they
    // find.
    Expr rows = Expr::symbol(partita_base::step::kRowsSymbol);
    for (Block &block : getOperation().getBody()) {
      for (GatherOp gather : llvm::to_vector(block.getOps<GatherOp>()))
        if (llvm::is_contained(getSizes(gather), rows) &&
            !llvm::is_contained(getSizes(gather.getSource()), rows))
          narrow(gather);
      eraseUnusedOps(block);
    }
  }
};
} // namespace
