//===- Propagate.cpp - Places every value ---------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Place/Transforms/Locate.h"
#include "mlir/IR/Builders.h"
#include "partita/Dialect/Partita/IR/Partita.h"
#include "partita/Dialect/Place/Transforms/Passes.h"

namespace mlir::partita::place {
#define GEN_PASS_DEF_PROPAGATEPASS
#include "partita/Dialect/Place/Transforms/Passes.h.inc"
} // namespace mlir::partita::place

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::place;

namespace {
/// Writes homes into types, and brings each operand to the op that uses it.
class Placer {
public:
  Placer(func::FuncOp func, const Homes &homes)
      : func(func), homes(homes), builder(func) {}

  void run();

private:
  void settle(Value value) {
    value.setType(withPlacement(value.getType(), homes.lookup(value)));
  }
  void bringOperands(Operation *op);
  Value bring(Value value, OnAttr where);

  func::FuncOp func;
  const Homes &homes;
  OpBuilder builder;
  DenseMap<std::pair<Value, OnAttr>, Value> copies;
  /// Copies of offloaded weights, which serve only ops that follow closely.
  DenseMap<std::pair<Value, OnAttr>, Value> streamedCopies;
};
} // namespace

Value Placer::bring(Value value, OnAttr where) {
  bool isRemade = homes.isRemade(value);
  OnAttr home = homes.lookup(value);
  if (!isRemade && !home.getOffloaded() && home.getMesh() == where.getMesh())
    return value;
  auto &known = home.getOffloaded() ? streamedCopies : copies;
  if (Value copy = known.lookup({value, where}))
    return copy;

  RankedTensorType type = withPlacement(value.getType(), where);
  Value copy;
  if (isRemade) {
    Operation *original = value.getDefiningOp();
    SmallVector<Value> operands =
        llvm::map_to_vector(original->getOperands(),
                            [&](Value input) { return bring(input, where); });
    Operation *clone = builder.clone(*original);
    clone->setOperands(operands);
    copy = clone->getResult(0);
    copy.setType(type);
  } else {
    copy = TransferOp::create(builder, value.getLoc(), type, value);
  }
  return known[{value, where}] = copy;
}

void Placer::bringOperands(Operation *op) {
  builder.setInsertionPoint(op);
  streamedCopies.clear();
  for (OpOperand &operand : op->getOpOperands()) {
    Value value = operand.get();
    // A result stays where it is, and a transfer takes its input from anywhere.
    if (isa<func::ReturnOp>(op))
      operand.set(bring(value, getResident(homes.lookup(value))));
    else if (isa<UpdateOp>(op))
      operand.set(bring(value, getResident(homes.lookup(op->getOperand(0)))));
    else if (!isa<TransferOp>(op) || homes.isRemade(value))
      operand.set(bring(value, getResident(homes.lookup(op->getResult(0)))));
  }
}

void Placer::run() {
  for (Value argument : func.getArguments())
    settle(argument);
  SmallVector<Operation *> remade;
  for (Operation &op : func.getOps()) {
    if (op.getNumResults() == 1 && homes.isRemade(op.getResult(0))) {
      remade.push_back(&op);
      continue;
    }
    bringOperands(&op);
    for (Value result : op.getResults())
      settle(result);
  }
  for (Operation *op : llvm::reverse(remade))
    op->erase();

  func.walk([](TransferOp transfer) {
    if (transfer.getInput().getType() == transfer.getType()) {
      transfer.replaceAllUsesWith(transfer.getInput());
      transfer.erase();
    }
  });
  func.setType(
      builder.getFunctionType(func.front().getArgumentTypes(),
                              func.front().getTerminator()->getOperandTypes()));
}

/// Leaves one op for each weight or global, so that an update cannot reach it
/// under a second name.
static void mergeStored(func::FuncOp func) {
  DenseMap<std::pair<StringAttr, Type>, Value> firsts;
  for (Operation &op : llvm::make_early_inc_range(func.getOps())) {
    StringAttr name = getStoredName(&op);
    if (!name)
      continue;
    Value stored = op.getResult(0);
    Value first =
        firsts.try_emplace({name, stored.getType()}, stored).first->second;
    if (first == stored)
      continue;
    for (NamedAttribute attr : op.getDiscardableAttrs())
      first.getDefiningOp()->setDiscardableAttr(attr.getName(),
                                                attr.getValue());
    stored.replaceAllUsesWith(first);
    op.erase();
  }
}

static StoredKey getKey(GlobalOp global) {
  return {global.getSymNameAttr(), withPlacement(global.getType(), {})};
}

/// The homes that types give, and that the map gives to globals.
static FailureOr<StoredHomes> findDeclaredHomes(ModuleOp module,
                                                const DeviceMap &map) {
  StoredHomes known;
  for (auto global : module.getOps<GlobalOp>())
    if (OnAttr home = getPlacement(global.getType()))
      known[getKey(global)] = home;
  for (auto func : module.getOps<func::FuncOp>()) {
    for (Operation &op : func.getOps()) {
      OnAttr home = getStoredName(&op) ? getPlacement(op.getResult(0).getType())
                                       : nullptr;
      if (!home)
        continue;
      OnAttr first =
          known.try_emplace(getStoredKey(op.getResult(0)), home).first->second;
      if (isa<ReadOp>(op) && first != home)
        return op.emitOpError()
               << "has " << Attribute(home) << ", but global "
               << getStoredName(&op) << " has " << Attribute(first);
    }
  }
  for (auto global : module.getOps<GlobalOp>())
    if (OnAttr mapped = map.lookupNamed(global.getSymName()))
      known.try_emplace(getKey(global), getResident(mapped));
  return known;
}

static void noteHomes(func::FuncOp func, const Homes &homes,
                      StoredHomes &known) {
  for (Operation &op : func.getOps())
    if (getStoredName(&op))
      if (OnAttr home = homes.lookup(op.getResult(0)))
        known.try_emplace(getStoredKey(op.getResult(0)), home);
}

namespace {
struct Propagate final : place::impl::PropagatePassBase<Propagate> {
  using Base::Base;
  void runOnOperation() override {
    DeviceMap map(getOperation(), tensorParallel);
    WalkResult checked =
        getOperation().walk([&](UpdateOp update) -> WalkResult {
          auto weight = update.getTarget().getDefiningOp<WeightOp>();
          OnAttr home = weight ? map.lookup(weight.getName()) : nullptr;
          if (home && home.getOffloaded())
            return emitError(update.getLoc())
                   << "weight " << weight.getNameAttr()
                   << " is offloaded, so the program cannot change it";
          return WalkResult::advance();
        });
    if (checked.wasInterrupted())
      return signalPassFailure();
    FailureOr<StoredHomes> known = findDeclaredHomes(getOperation(), map);
    if (failed(known))
      return signalPassFailure();

    auto funcs = getOperation().getOps<func::FuncOp>();
    // A function that only clears a cache does not choose where that lives.
    if (!llvm::hasSingleElement(funcs))
      for (auto func : funcs)
        noteHomes(func, Homes(func, map, *known, /*fallback=*/{}), *known);
    for (auto func : funcs) {
      mergeStored(func);
      Homes homes(func, map, *known, map.getDefault());
      noteHomes(func, homes, *known);
      Placer(func, homes).run();
      mergeStored(func);
    }
    for (auto global : getOperation().getOps<GlobalOp>())
      global.setType(
          withPlacement(global.getType(),
                        known->lookup_or(getKey(global), map.getDefault())));
  }
};
} // namespace
