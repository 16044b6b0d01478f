//===- Locate.cpp - Decides where each op runs ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Place/Transforms/Locate.h"

#include "Dialect/Partita/IR/Scratch.h"
#include "Support/Locations.h"
#include "Support/Saturating.h"
#include "partita/Dialect/Partita/IR/Partita.h"
#include "partita/Dialect/Partita/IR/Verification.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::place;

static bool isView(Operation *op) { return op && op->hasTrait<IsView>(); }

Value place::stripViews(Value value) {
  while (isView(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

bool place::isRecall(Operation *op) {
  if (!isa<MaterializeOp>(op))
    return false;
  Operation *source = stripViews(op->getOperand(0)).getDefiningOp();
  return !source || isa<MaterializeOp>(source);
}

StoredKey place::getStoredKey(Value stored) {
  return {getStoredName(stored.getDefiningOp()),
          withPlacement(stored.getType(), {})};
}

Homes::Homes(func::FuncOp func, const DeviceMap &map, const StoredHomes &known,
             OnAttr fallback)
    : bounds(getSymbolBounds(func)) {
  for (Value argument : func.getArguments())
    homes[argument] = getPlacement(argument.getType());
  for (Operation &op : func.getOps()) {
    if (op.getNumResults() == 0)
      continue;
    Value result = op.getResult(0);
    OnAttr home;
    for (Type type : op.getResultTypes())
      home = home ? home : getPlacement(type);
    std::optional<StringRef> name = getWeightName(&op);
    if (OnAttr mapped = name && !home ? map.lookup(*name) : nullptr)
      home = isa<WeightOp>(op) ? mapped : getResident(mapped);
    else if (!home &&
             (isa<ReadOp>(op) ||
              (isa<WeightOp>(op) && known.contains(getStoredKey(result)))))
      home = known.lookup(getStoredKey(result));
    else if (!home && !tryRemake(&op))
      home = chooseByOperands(&op, map);
    else if (!home && (isView(&op) || isRecall(&op)))
      home = lookup(op.getOperand(0));
    // The results of an op share a mesh, but each may have its own split.
    for (Value each : op.getResults()) {
      OnAttr own = getPlacement(each.getType());
      homes[each] = op.getNumResults() == 1 || !home ? home
                    : own ? own
                          : OnAttr::getWhole(home.getMesh());
    }
  }
  fillFromUsers(func, fallback);
}

bool Homes::tryRemake(Operation *op) {
  constexpr unsigned maxDepth = 64;
  if (isa<WeightOp>(op) || op->getNumResults() > 1)
    return false;
  auto countElements = [&](Value tensor) {
    return bounds.getTypicalValue(product(getSizes(tensor)));
  };
  bool isIndexing = op->hasTrait<Pointwise>() || isView(op) ||
                    op->getNumOperands() == 0 || op->hasTrait<MovesElements>();
  int64_t data = 0;
  unsigned depth = 0;
  for (Value input : op->getOperands()) {
    depth = std::max(depth, remadeDepths.lookup(input) + 1);
    if (auto known = dataCounts.find(input); known != dataCounts.end())
      data = saturatingAdd(data, known->second);
    else if (isIndexing && getElementTypeOrSelf(input).isInteger() &&
             !input.getDefiningOp<WeightOp>())
      data = saturatingAdd(data, std::max<int64_t>(countElements(input), 1));
    else
      isIndexing = false;
  }
  // A mask is as long as a cache, but the positions that it comes from are few.
  Value result = op->getResult(0);
  bool isCheaper = isIndexing && (data == 0 || data < countElements(result));
  if (depth > maxDepth || (!isCheaper && !isView(op) && !isRecall(op)))
    return false;
  remadeDepths[result] = depth;
  if (isIndexing)
    dataCounts[result] = data;
  return true;
}

/// The target of an update that `op` scatters into; null if there is none.
static Value findScatteredTarget(Operation *op) {
  Value target;
  while (auto scatter = dyn_cast_if_present<ScatterOp>(op)) {
    target = stripViews(scatter.getDestination());
    op = target.getDefiningOp();
  }
  return target && getUpdatedValue(target) ? target : nullptr;
}

OnAttr Homes::chooseByOperands(Operation *op, const DeviceMap &map) const {
  // New rows go to a cache, which stays where it is.
  if (Value target = findScatteredTarget(op); target && lookup(target))
    return getResident(lookup(target));
  // So do the queries of a layer that shares another's pages.
  if (op->getParentOp()->hasAttr(kInPlaceAttrName))
    for (Value operand : op->getOperands())
      if (findScatteredTarget(operand.getDefiningOp()) && lookup(operand))
        return lookup(operand);
  std::optional<StringRef> module = getModuleName(op);
  OnAttr ofModule = module ? map.lookup(*module) : nullptr;
  OnAttr ofWeight, ofNewest;
  Operation *newest = nullptr;
  for (Value operand : op->getOperands()) {
    OnAttr home = lookup(operand);
    if (!home)
      continue;
    Operation *source = stripViews(operand).getDefiningOp();
    std::optional<StringRef> name = getWeightName(source);
    // A global that the map does not name counts as an input.
    if (auto read = dyn_cast_if_present<ReadOp>(source)) {
      if (map.lookupNamed(read.getGlobal()))
        name = read.getGlobal();
      source = nullptr;
    }
    // A tied weight belongs to another module, and comes to this one.
    if (name && !ofWeight && (!ofModule || covers(*module, *name)))
      ofWeight = home;
    if (!newest || (source && newest->isBeforeInBlock(source))) {
      newest = source;
      ofNewest = home;
    }
  }
  for (OnAttr choice : {ofWeight, ofModule, ofNewest})
    if (choice)
      return getResident(choice);
  return {};
}

void Homes::fillFromUsers(func::FuncOp func, OnAttr fallback) {
  // Going backward, a value's first user is the last to speak.
  DenseMap<Value, OnAttr> wanted;
  auto settle = [&](Value value) {
    OnAttr &home = homes[value];
    if (!home)
      home = wanted.lookup_or(value, fallback);
    return home ? getResident(home) : home;
  };
  for (Operation &op : llvm::reverse(func.front())) {
    if (auto update = dyn_cast<UpdateOp>(op);
        update && lookup(update.getValue()))
      wanted[update.getTarget()] = getResident(lookup(update.getValue()));
    if (op.getNumResults() == 0)
      continue;
    auto isWanted = [&](Value result) { return wanted.contains(result); };
    auto first = llvm::find_if(op.getResults(), isWanted);
    OnAttr home = settle(first == op.result_end() ? op.getResult(0) : *first);
    if (!home)
      continue;
    for (Value result : op.getResults())
      if (!lookup(result))
        homes[result] = home;
    for (Value operand : op.getOperands())
      wanted[operand] = home;
  }
  for (Value argument : func.getArguments())
    settle(argument);
}
