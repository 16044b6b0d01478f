//===- Partition.cpp - Gives each device its own ops ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/Transforms/Factors.h"
#include "Dialect/Place/Transforms/Locate.h"
#include "Dialect/Place/Transforms/Parts.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Place/Transforms/Passes.h"

namespace mlir::partita::place {
#define GEN_PASS_DEF_PARTITIONPASS
#include "partita/Dialect/Place/Transforms/Passes.h.inc"
} // namespace mlir::partita::place

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::place;

namespace {
/// An argument or a result, as the caller holds it.
struct Boundary {
  /// Whether replicas that nothing needs may be left out.
  bool mayBeSingle() const {
    return parts.placement.getSplitAxes().empty() &&
           isa_and_present<StringAttr>(attrs.get(kSplitAttrName));
  }

  Parts parts;
  NamedAttrList attrs;
};

class Partitioner {
public:
  explicit Partitioner(func::FuncOp func) : func(func), builder(func) {}

  LogicalResult run();

private:
  LogicalResult addArguments();
  LogicalResult visit(Operation *op);
  void cloneForEachDevice(Operation *op);
  Parts move(Value value, OnAttr destination, Location loc) {
    return moveParts(builder, loc, partsOf.at(value), destination);
  }
  void dropSpareResults();
  void replaceSignature();
  SmallVector<DictionaryAttr> describe(ArrayRef<Boundary> boundaries);

  func::FuncOp func;
  OpBuilder builder;
  DenseMap<Value, Parts> partsOf;
  SmallVector<Boundary> arguments, results;
};
} // namespace

static bool isOnOneDevice(Type type) {
  return getPlacement(type).getMesh().getDevices().size() == 1;
}

static LogicalResult verifyAtRest(Operation *op, Type type) {
  if (getPlacement(type).getSplitAxes().size() < 2 &&
      !getPlacement(type).isPartial())
    return success();
  return op->emitOpError() << "has " << type
                           << ", but what outlasts a call may "
                           << "only be split, and along one axis";
}

/// The type in which the caller holds an argument or a result.
static Type getHeldType(Type type, const NamedAttrList &attrs) {
  if (attrs.get(kSplitAttrName))
    return type;
  return withPlacement(
      type, OnAttr::get(type.getContext(), getPlacement(type).getDevice()));
}

LogicalResult Partitioner::addArguments() {
  builder.setInsertionPointToStart(&func.front());
  for (unsigned index : llvm::seq(func.getNumArguments())) {
    Value whole = func.getArgument(index);
    Boundary &argument = arguments.emplace_back();
    argument.attrs = func.getArgAttrDict(index);
    Type type = getHeldType(whole.getType(), argument.attrs);
    if (failed(verifyAtRest(func, type)))
      return failure();
    Parts &parts = argument.parts;
    parts.placement = getPlacement(type);
    for (size_t rank : llvm::seq(parts.placement.getMesh().getDevices().size()))
      parts.values.push_back(
          func.front().addArgument(getLocalType(type, rank), whole.getLoc()));
    partsOf[whole] = moveParts(builder, whole.getLoc(), parts,
                               getPlacement(whole.getType()));
  }
  return success();
}

void Partitioner::cloneForEachDevice(Operation *op) {
  for (Value result : op->getResults())
    partsOf[result].placement = getPlacement(result.getType());
  OnAttr placement = getPlacement(op->getResult(0).getType());
  for (size_t rank : llvm::seq(placement.getMesh().getDevices().size())) {
    SmallVector<Value> operands;
    for (Value operand : op->getOperands())
      operands.push_back(partsOf.at(operand).values[rank]);
    SmallVector<Type> types;
    for (Type type : op->getResultTypes())
      types.push_back(getLocalType(type, rank));
    Operation *part = cloneWith(builder, op, operands, types);
    for (auto [whole, own] :
         llvm::zip_equal(op->getResults(), part->getResults()))
      partsOf[whole].values.push_back(own);
    if (!getStoredName(op))
      continue;
    part->removeDiscardableAttr(kSplitAttrName);
    part->removeDiscardableAttr(kHeldAttrName);
    if (DenseI64ArrayAttr shard = getShard(placement, rank))
      part->setDiscardableAttr(kShardAttrName, shard);
  }
}

LogicalResult Partitioner::visit(Operation *op) {
  builder.setInsertionPoint(op);
  if (auto transfer = dyn_cast<TransferOp>(op)) {
    Parts parts = move(transfer.getInput(), getPlacement(transfer.getType()),
                       op->getLoc());
    partsOf[transfer] = std::move(parts);
  } else if (op->getNumResults() > 0) {
    if (getStoredName(op) &&
        failed(verifyAtRest(op, op->getResult(0).getType())))
      return failure();
    cloneForEachDevice(op);
  } else if (auto update = dyn_cast<UpdateOp>(op)) {
    auto argument = dyn_cast<BlockArgument>(update.getTarget());
    const Parts &target = argument ? arguments[argument.getArgNumber()].parts
                                   : partsOf.at(update.getTarget());
    Parts value = move(update.getValue(), target.placement, op->getLoc());
    for (auto [before, after] : llvm::zip_equal(target.values, value.values))
      UpdateOp::create(builder, op->getLoc(), before, after);
    update.erase();
  } else if (isa<func::ReturnOp>(op)) {
    for (auto [index, value] : llvm::enumerate(op->getOperands())) {
      NamedAttrList attrs = func.getResultAttrDict(index);
      Type type = getHeldType(value.getType(), attrs);
      if (failed(verifyAtRest(func, type)))
        return failure();
      results.push_back({move(value, getPlacement(type), op->getLoc()), attrs});
    }
  }
  return success();
}

/// An "auto" result keeps its replicas only if the devices make them anyway.
void Partitioner::dropSpareResults() {
  DenseSet<Operation *> needed;
  for (const Boundary &result : results)
    for (auto [rank, part] : llvm::enumerate(result.parts.values))
      if (rank == 0 || !result.mayBeSingle())
        needed.insert(part.getDefiningOp());
  for (Operation &op : llvm::reverse(func.front()))
    if (isa<UpdateOp>(op) || needed.contains(&op))
      for (Value operand : op.getOperands())
        needed.insert(operand.getDefiningOp());
  for (Boundary &result : results)
    if (result.mayBeSingle() &&
        llvm::any_of(result.parts.values, [&](Value part) {
          Operation *source = stripViews(part).getDefiningOp();
          return source && !needed.contains(source);
        }))
      result.parts.values.truncate(1);
}

/// The attributes of each part.
SmallVector<DictionaryAttr>
Partitioner::describe(ArrayRef<Boundary> boundaries) {
  bool hasParts = llvm::any_of(boundaries, [](const Boundary &boundary) {
    return boundary.parts.values.size() > 1;
  });
  SmallVector<DictionaryAttr> all;
  for (auto [position, boundary] : llvm::enumerate(boundaries)) {
    for (size_t rank : llvm::seq(boundary.parts.values.size())) {
      NamedAttrList attrs = boundary.attrs;
      attrs.erase(kSplitAttrName);
      if (hasParts)
        attrs.set(kPositionAttrName,
                  builder.getI64IntegerAttr(static_cast<int64_t>(position)));
      if (DenseI64ArrayAttr shard = getShard(boundary.parts.placement, rank))
        attrs.set(kShardAttrName, shard);
      all.push_back(attrs.getDictionary(builder.getContext()));
    }
  }
  return all;
}

void Partitioner::replaceSignature() {
  Block &body = func.front();
  SmallVector<Value> returned;
  for (const Boundary &result : results)
    llvm::append_range(returned, result.parts.values);
  body.getTerminator()->setOperands(returned);
  eraseUnusedOps(body);

  DenseSet<Value> kept;
  for (Boundary &argument : arguments) {
    SmallVector<Value> &parts = argument.parts.values;
    if (argument.mayBeSingle() &&
        llvm::all_of(llvm::drop_begin(parts), std::mem_fn(&Value::use_empty)))
      parts.truncate(1);
    kept.insert_range(parts);
  }
  body.eraseArguments(
      [&](BlockArgument argument) { return !kept.contains(argument); });
  func.setType(builder.getFunctionType(body.getArgumentTypes(),
                                       ValueRange(returned).getTypes()));
  func.setAllArgAttrs(describe(arguments));
  func.setAllResultAttrs(describe(results));
}

LogicalResult Partitioner::run() {
  SmallVector<Operation *> originals(llvm::make_pointer_range(func.getOps()));
  if (failed(addArguments()))
    return failure();
  for (Operation *op : originals)
    if (failed(visit(op)))
      return failure();
  dropSpareResults();
  replaceSignature();
  return success();
}

namespace {
struct Partition final : place::impl::PartitionPassBase<Partition> {
  void runOnOperation() override {
    func::FuncOp func = getOperation();
    if (failed(verifyPlaced(func)))
      return signalPassFailure();
    bool hasMeshes = !llvm::all_of(func.getArgumentTypes(), isOnOneDevice) ||
                     llvm::any_of(func.getOps(), [](Operation &op) {
                       return !llvm::all_of(op.getResultTypes(), isOnOneDevice);
                     });
    if (hasMeshes && failed(Partitioner(func).run()))
      signalPassFailure();
  }
};
} // namespace
