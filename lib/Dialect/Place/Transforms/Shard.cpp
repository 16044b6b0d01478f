//===- Shard.cpp - Splits ops over their meshes ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Place/Transforms/Locate.h"
#include "Dialect/Place/Transforms/Splits.h"
#include "partita/Dialect/Partita/IR/DecodeOps.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Place/Transforms/Passes.h"
#include "partita/Support/Remarks.h"
#include "llvm/Support/FormatVariadic.h"

#include <numeric>

namespace mlir::partita::place {
#define GEN_PASS_DEF_SHARDPASS
#include "partita/Dialect/Place/Transforms/Passes.h.inc"
} // namespace mlir::partita::place

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::place;

static int64_t countRanks(Value tensor) {
  MeshAttr mesh = getPlacement(tensor).getMesh();
  return mesh.getShape()[getSplitAxis(mesh)];
}

/// Shows the scales as if the blocks were so small that none crosses a row, or
/// a cut of the rows. The tensor then splits wherever its codes do, and scales
/// that cannot follow stay whole.
static void alignBlocks(DequantizeOp op) {
  SmallVector<Expr> sizes = getSizes(op);
  if (!op.codesHaveRows())
    return;
  int64_t ranks = countRanks(op);
  int64_t row = sizes.back().getKnownDivisor();
  int64_t block = op.getBlockAttr().getInt();
  int64_t smaller = std::gcd(block, row % ranks == 0 ? row / ranks : row);
  if (smaller == block && op.scalesHaveRows())
    return;

  OpBuilder builder(op);
  TensorBuilder b(builder, op.getLoc());
  Value scales = op.getScales();
  SmallVector<Expr> repeated = getSizes(scales);
  auto dims = llvm::to_vector(llvm::seq<int64_t>(repeated.size()));
  repeated.push_back(block / smaller);
  scales = b.broadcast(scales, dims, repeated);
  sizes.back() = floorDiv(sizes.back(), smaller);
  if (product(repeated) != product(sizes))
    scales =
        b.slice(b.reshape(scales, product(repeated)), 0, 0, product(sizes));
  op.getScalesMutable().assign(b.reshape(scales, sizes));
  op.setBlock(smaller);
}

namespace {
/// Writes the cuts into types, and adds the transfers between them.
class Sharder {
public:
  Sharder(func::FuncOp func, const Splits &splits)
      : func(func), splits(splits), builder(func) {}

  void run();

private:
  void apply(Operation *op, const Cut &cut);
  void combine(Operation *op, const Cut &cut);
  Value get(Value value, ArrayRef<int64_t> spread);
  void set(OpOperand &operand, ArrayRef<int64_t> spread) {
    operand.set(get(operand.get(), spread));
  }

  func::FuncOp func;
  const Splits &splits;
  OpBuilder builder;
  DenseMap<std::pair<Value, Type>, Value> made;
};
} // namespace

/// `value`, spread in that way.
Value Sharder::get(Value value, ArrayRef<int64_t> spread) {
  RankedTensorType type = withSpread(value, spread);
  if (Value known = made.lookup({value, type}))
    return known;
  Operation *op = value.getDefiningOp();
  // A broadcast's input is the smaller thing to cut or to move.
  if (splits.isPliable(value)
          ? !isa<WeightOp>(op)
          : isa_and_present<BroadcastOp>(op) && value.getType() != type) {
    Cut cut(value, spread);
    SmallVector<Value> operands;
    for (auto [operand, needed] : llvm::zip(op->getOperands(), cut.operands))
      operands.push_back(get(operand, needed));
    Value clone =
        cloneWith(builder, op, operands, withSpread(value, cut.get(value)))
            ->getResult(0);
    return made[{value, type}] =
               builder.createOrFold<TransferOp>(op->getLoc(), type, clone);
  }
  if (value.getType() == type)
    return value;
  return made[{value, type}] = TransferOp::create(
             builder, value.getLoc(),
             withPlacement(type, getResident(getPlacement(value)).with(spread)),
             value);
}

/// Sums the parts that `op` gives, unless the program says itself how to.
void Sharder::combine(Operation *op, const Cut &cut) {
  Value partial = op->getResult(0);
  if (llvm::all_of(partial.getUsers(), llvm::IsaPred<TransferOp>))
    return;
  SmallVector<OpOperand *> uses(llvm::make_pointer_range(partial.getUses()));
  Type element = getElementTypeOrSelf(partial);
  // The parts stay wide, so that the sum is rounded once, as the whole is.
  TensorBuilder b(builder, op->getLoc());
  if (isa<ReduceOp>(op))
    op->setOperand(0, b.widen(op->getOperand(0)));
  partial.setType(cast<RankedTensorType>(partial.getType())
                      .clone(getAccumulatorType(element)));
  builder.setInsertionPointAfter(op);
  Value sum = b.cast(get(partial, cut.getSummed(partial)), element);
  for (OpOperand *use : uses)
    use->set(sum);
}

static void remarkGathers(OpOperand &operand, ArrayRef<int64_t> needed) {
  OnAttr placement = getPlacement(operand.get());
  for (auto [has, needs, ranks] :
       llvm::zip(placement.getSpread(), needed, placement.getMesh().getShape()))
    if (has >= 0 && has != needs && ranks > 1)
      remarkDeclined(
          operand.getOwner(), kShardingRemarks,
          llvm::formatv("operand #{0} is gathered along dimension {1}, as {2}",
                        operand.getOperandNumber(), has,
                        explainWhole(operand, has, ranks)));
}

void Sharder::apply(Operation *op, const Cut &cut) {
  for (Value each : op->getResults())
    each.setType(withSpread(each, cut.get(each)));
  Value result = op->getResult(0);
  if (splits.isPliable(result))
    return;
  for (auto [operand, needed] : llvm::zip(op->getOpOperands(), cut.operands)) {
    remarkGathers(operand, needed);
    set(operand, needed);
  }
  if (getPlacement(result).isPartial())
    combine(op, cut);
}

void Sharder::run() {
  Operation *terminator = func.front().getTerminator();
  SmallVector<std::pair<OpOperand *, Spread>> results;
  for (OpOperand &result : terminator->getOpOperands()) {
    Value value = result.get();
    if (isOnMesh(value) &&
        func.getResultAttr(result.getOperandNumber(), kSplitAttrName))
      results.emplace_back(&result, splits.getReturned(result));
    else if (splits.isPliable(value))
      results.emplace_back(&result,
                           getResident(getPlacement(value)).getSpread());
  }

  for (Operation &op : llvm::make_early_inc_range(func.getOps())) {
    builder.setInsertionPoint(&op);
    if (const Cut *cut = splits.lookup(&op))
      apply(&op, *cut);
    else if (isa<TransferOp>(op) && splits.isPliable(op.getOperand(0)))
      set(op.getOpOperand(0), getSpread(op.getOperand(0)));
    else if (auto update = dyn_cast<UpdateOp>(op);
             update && splits.isPliable(update.getValue()))
      set(update.getValueMutable(), getSpread(update.getTarget()));
  }
  for (auto &[result, spread] : results)
    set(*result, spread);
  eraseUnusedOps(func.front());
  func.setType(builder.getFunctionType(func.front().getArgumentTypes(),
                                       terminator->getOperandTypes()));
}

namespace {
struct Shard final : place::impl::ShardPassBase<Shard> {
  void runOnOperation() override {
    auto funcs = getOperation().getOps<func::FuncOp>();
    for (auto func : funcs) {
      if (failed(verifyPlaced(func)))
        return signalPassFailure();
      for (auto dequantize : func.getOps<DequantizeOp>())
        if (isOnMesh(dequantize))
          alignBlocks(dequantize);
      for (auto decode : func.getOps<DecodeOp>())
        if (isOnMesh(decode))
          decode.alignGroups(countRanks(decode));
    }
    FailureOr<std::vector<Splits>> splits = chooseSplits(getOperation());
    if (failed(splits))
      return signalPassFailure();
    for (auto [func, own] : llvm::zip_equal(funcs, *splits))
      Sharder(func, own).run();
  }
};
} // namespace
