//===- Splits.cpp - How the ops on a mesh are split -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// One walk forward gives each op the split of its operands. Two things flow the
// other way: a demand, from the first real use of an open source to that
// source; and a wish, from a split that is to be stored to the ops that make
// it.

#include "Dialect/Place/Transforms/Splits.h"

#include "Dialect/Partita/IR/Scratch.h"
#include "Dialect/Place/Transforms/Locate.h"
#include "partita/Dialect/Partita/IR/SlotOps.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::place;

constexpr int64_t kWhole = OnAttr::kWhole;
static_assert(Factor::kNone == kWhole);

static bool isWhole(ArrayRef<int64_t> spread) {
  return llvm::all_of(spread, [](int64_t entry) { return entry == kWhole; });
}

static MeshAttr getMesh(Value value) { return getPlacement(value).getMesh(); }

static Spread getWhole(Value value) {
  return Spread(getMesh(value).getAxes().size(), kWhole);
}

size_t place::getSplitAxis(MeshAttr mesh) {
  return mesh.findAxis(MeshAttr::kTensorAxis)
      .value_or(mesh.getAxes().size() - 1);
}

/// What rests between calls is cut along one dimension at most.
static Spread keepOneSplit(MeshAttr mesh, ArrayRef<int64_t> spread) {
  size_t axis = getSplitAxis(mesh);
  for (size_t other = 0; other < spread.size() && spread[axis] < 0; ++other)
    if (spread[other] >= 0)
      axis = other;
  Spread kept(spread.size(), kWhole);
  kept[axis] = std::max(spread[axis], kWhole);
  return kept;
}

//===----------------------------------------------------------------------===//
// Cut
//===----------------------------------------------------------------------===//

Cut::Cut(Operation *op)
    : operands(op->getNumOperands(), getWhole(op->getResult(0))),
      results(op->getNumResults(), getWhole(op->getResult(0))) {}

Cut::Cut(Value result, ArrayRef<int64_t> wanted) : Cut(result.getDefiningOp()) {
  auto value = cast<OpResult>(result);
  for (auto [axis, dim, ranks] :
       llvm::enumerate(wanted, getMesh(value).getShape()))
    if (dim >= 0 && ranks > 1)
      tryAdd(axis, findFactor(value, dim, ranks));
}

bool Cut::tryAdd(size_t axis, const std::optional<Factor> &factor) {
  auto isFree = [](const Spread &spread, int64_t dim) {
    return dim == kWhole || !llvm::is_contained(spread, dim);
  };
  if (!factor || factor->combiner != Combiner::Sum || !isWhole(axis) ||
      !llvm::all_of_zip(results, factor->resultDims, isFree) ||
      !llvm::all_of_zip(operands, factor->operandDims, isFree))
    return false;
  for (auto [spread, dim] : llvm::zip_equal(operands, factor->operandDims))
    spread[axis] = dim;
  for (auto [spread, dim] : llvm::zip_equal(results, factor->resultDims))
    spread[axis] = factor->isPartial() ? OnAttr::kPartial : dim;
  return true;
}

Spread Cut::getSummed(Value result) const {
  Spread summed = get(result);
  llvm::replace(summed, OnAttr::kPartial, kWhole);
  return summed;
}

//===----------------------------------------------------------------------===//
// Backward
//===----------------------------------------------------------------------===//

void Splits::decide(Value source, ArrayRef<int64_t> spread) {
  open.erase(source);
  floating.erase(source);
  Spread kept = keepOneSplit(getMesh(source), spread);
  source.setType(withSpread(source, kept));
  spreads[source] = kept;
  if (Value updated = getUpdatedValue(source))
    wish(updated, kept, /*passesSharedValues=*/true);
}

void Splits::demand(Value value, ArrayRef<int64_t> spread) {
  SmallVector<std::pair<Value, Spread>> work = {{value, Spread(spread)}};
  while (!work.empty()) {
    auto [next, wanted] = work.pop_back_val();
    if (!floating.erase(next))
      continue;
    if (open.contains(next)) {
      decide(next, wanted);
      continue;
    }
    Operation *op = next.getDefiningOp();
    Cut cut(next, wanted);
    spreads[next] = cut.get(next);
    for (auto [operand, needed] : llvm::zip(op->getOperands(), cut.operands))
      work.emplace_back(operand, needed);
  }
}

/// Whether `op` only shows its operands in another way, or works on each of
/// their elements by itself.
static bool isLight(Operation *op) {
  return isCheapToDivide(op) || op->hasTrait<Pointwise>() ||
         isa<SliceOp, MaterializeOp>(op) || spansProcesses(op);
}

/// This is how a gradient and an optimiser's state follow their weight.
void Splits::wish(Value value, ArrayRef<int64_t> spread,
                  bool passesSharedValues) {
  SmallVector<std::pair<Value, Spread>> work = {{value, Spread(spread)}};
  while (!work.empty()) {
    auto [next, wanted] = work.pop_back_val();
    if (isWhole(wanted) || repeated.contains(next) ||
        (!passesSharedValues && !next.hasOneUse()) ||
        !wishes.try_emplace(next, wanted).second)
      continue;
    if (open.contains(next))
      decide(next, wanted);
    Operation *op = next.getDefiningOp();
    if (!op || !isLight(op))
      continue;
    Cut cut(next, wanted);
    for (auto [operand, needed] : llvm::zip(op->getOperands(), cut.operands))
      work.emplace_back(operand, needed);
  }
}

//===----------------------------------------------------------------------===//
// Forward
//===----------------------------------------------------------------------===//

/// The cache that a scatter or a concat adds rows to, if its split is settled.
OpOperand *Splits::findCacheOperand(Operation *op) const {
  auto isSettledCache = [&](OpOperand &operand) {
    Value value = operand.get();
    return caches.contains(value) && !floating.contains(value) &&
           !value.getDefiningOp<BroadcastOp>();
  };
  if (auto scatter = dyn_cast<ScatterOp>(op))
    return isSettledCache(scatter.getDestinationMutable())
               ? &scatter.getDestinationMutable()
               : nullptr;
  OpOperand *found = llvm::find_if(op->getOpOperands(), isSettledCache);
  return isa<ConcatOp>(op) && found != op->getOpOperands().end() ? found
                                                                 : nullptr;
}

/// Whether the products that `input` comes from all split their columns.
static bool followsColumns(const Splits &splits, Value input, size_t axis) {
  bool hasProduct = false;
  SetVector<Value> sources;
  sources.insert(input);
  for (size_t next = 0; next < sources.size(); ++next) {
    Value source = sources[next];
    Operation *op = source.getDefiningOp();
    if (!op || splits.isPliable(source) || isa<ReadOp, BroadcastOp>(op) ||
        !isa<FloatType>(getElementTypeOrSelf(source)))
      continue;
    const Cut *cut = splits.lookup(op);
    if (!cut)
      return false;
    if (!isa<MatmulOp, GroupedMatmulOp>(op)) {
      sources.insert_range(op->getOperands());
      continue;
    }
    if (cut->get(source)[axis] !=
        cast<ShapedType>(source.getType()).getRank() - 1)
      return false;
    hasProduct = true;
  }
  return hasProduct;
}

Cut Splits::choose(Operation *op) const {
  MeshAttr mesh = getMesh(op->getResult(0));
  Cut cut(op);
  auto follow = [&](OpOperand &operand) {
    for (auto [axis, dim, ranks] :
         llvm::enumerate(spreads.at(operand.get()), mesh.getShape()))
      if (dim >= 0 && ranks > 1 && cut.isWhole(axis))
        cut.tryAdd(axis, findFactor(operand, dim, ranks));
  };
  auto tryResult = [&](OpResult result, size_t axis, int64_t dim) {
    if (int64_t ranks = mesh.getShape()[axis]; dim >= 0 && ranks > 1)
      cut.tryAdd(axis, findFactor(result, dim, ranks));
  };
  for (OpResult result : op->getResults())
    for (auto [axis, dim] : llvm::enumerate(getSpread(result)))
      tryResult(result, axis, dim);
  // The new rows move, and the cache does not.
  if (OpOperand *cache = findCacheOperand(op)) {
    follow(*cache);
    return cut;
  }
  llvm::for_each(op->getOpOperands(), follow);
  for (OpResult result : op->getResults())
    for (auto [axis, dim] : llvm::enumerate(wishes.lookup(result)))
      tryResult(result, axis, dim);

  // A product whose input is whole splits its weight by columns. The next one
  // then finds its input split, and so splits its own weight by rows.
  std::optional<size_t> axis = mesh.findAxis(MeshAttr::kTensorAxis);
  if (axis && findsPairs && isa<MatmulOp, GroupedMatmulOp>(op) &&
      pliable.lookup(op->getOperand(1))) {
    // In a step a pair holds even if the input had to be gathered, as the
    // halves of a joint gate are. Else all later pairs are the wrong way round,
    // and leave heads and their pages whole.
    OpOperand &input = op->getOpOperand(0);
    if (isUnchecked(func) && cut.isWhole(*axis) && mesh.getShape()[*axis] > 1 &&
        followsColumns(*this, input.get(), *axis))
      cut.tryAdd(
          *axis,
          findFactor(input,
                     cast<ShapedType>(input.get().getType()).getRank() - 1,
                     mesh.getShape()[*axis]));
    tryResult(op->getResult(0), *axis,
              cast<ShapedType>(op->getResultTypes()[0]).getRank() - 1);
  }
  // The state dwarfs the other operands, even if those had to be gathered.
  if (auto recurrence = dyn_cast<SlotRecurrenceOp>(op);
      axis && recurrence && floating.contains(recurrence.getSlots()))
    tryResult(op->getResult(0), *axis, 1);
  return cut;
}

/// Whether `op` can leave the split of an open source to a later op.
bool Splits::floats(Operation *op) const {
  auto isFloating = [&](Value value) { return floating.contains(value); };
  auto suitsAnySplit = [&](Value value) {
    return isFloating(value) || repeated.contains(value);
  };
  return llvm::any_of(op->getOperands(), isFloating) &&
         (isPliable(op->getResult(0)) ||
          (isLight(op) && llvm::all_of(op->getOperands(), suitsAnySplit)));
}

void Splits::noteUse(OpOperand &operand, const Cut &cut) {
  Value value = operand.get();
  Value cache = caches.lookup(value);
  for (auto [has, needs, gives] :
       llvm::zip(spreads.at(value), cut.operands[operand.getOperandNumber()],
                 cut.results.front())) {
    if (has >= 0 && has != needs)
      gathered.insert(stripViews(value));
    // The partial scores of an attention are as long as its cache.
    bool sumsCache =
        gives == OnAttr::kPartial && isa<MatmulOp>(operand.getOwner());
    if (cache && has >= 0 && (has != needs || sumsCache))
      gatheredCaches.insert(cache);
  }
  Operation *op = operand.getOwner();
  if (cache &&
      (isLight(op) || isa<ConcatOp>(op) ||
       (isa<ScatterOp>(op) && findCacheOperand(op) == &operand)) &&
      llvm::all_of(op->getOperands(), [&](Value other) {
        return !op->hasTrait<Pointwise>() || other == value ||
               repeated.contains(other);
      }))
    caches.try_emplace(op->getResult(0), cache);
}

void Splits::visit(Operation *op) {
  Value result = op->getResult(0);
  auto transfer = dyn_cast<TransferOp>(op);
  bool streams =
      transfer && getPlacement(transfer.getInput()).getOffloaded() &&
      getMesh(transfer.getInput()).getShape() == getMesh(result).getShape();
  if (isOnMesh(result) && (isCheapToDivide(op) || streams) &&
      (op->getNumOperands() == 0 || isPliable(op->getOperand(0)))) {
    bool hasWeight =
        op->getNumOperands() > 0 && pliable.lookup(op->getOperand(0));
    pliable[result] = hasWeight;
  } else if (transfer || !isOnMesh(result)) {
    if (transfer && isOnMesh(transfer.getInput()))
      demand(transfer.getInput(), spreads.at(transfer.getInput()));
    if (isOnMesh(result))
      spreads[result] = getSpread(result);
    return;
  }

  Cut cut = choose(op);
  for (Value each : op->getResults())
    spreads[each] = cut.getSummed(each);
  if (isWhole(cut.get(result)) && floats(op))
    floating.insert(result);
  else
    for (auto [operand, needed] : llvm::zip(op->getOperands(), cut.operands))
      demand(operand, needed);
  for (OpOperand &operand : op->getOpOperands())
    noteUse(operand, cut);
  cuts.try_emplace(op, std::move(cut));
}

void Splits::visitUpdate(UpdateOp update) {
  Value target = update.getTarget(), value = update.getValue();
  if (!isOnMesh(target))
    return;
  // A whole value fits any split, so it leaves the choice to other functions.
  if (!open.contains(target))
    demand(value, getSpread(target));
  else if (!isWhole(spreads.at(value)))
    decide(target, spreads.lookup(value));
}

void Splits::addSource(Value source) {
  if (!isOnMesh(source))
    return;
  spreads[source] = getSpread(source);
  Value updated = getUpdatedValue(source);
  bool isCache = true;
  if (auto argument = dyn_cast<BlockArgument>(source)) {
    isCache =
        updated || func.getArgAttr(argument.getArgNumber(), kSplitAttrName);
  } else if (source.getDefiningOp<WeightOp>()) {
    pliable[source] = true;
    isCache = updated && stripViews(updated).getDefiningOp<ScatterOp>();
  }
  if (isCache)
    caches[source] = source;
  if (open.contains(source))
    floating.insert(source);
  else if (updated)
    wish(updated, getSpread(source), /*passesSharedValues=*/true);
}

Splits::Splits(func::FuncOp func, bool findsPairs, DenseSet<Value> open)
    : func(func), findsPairs(findsPairs), open(std::move(open)) {
  for (Operation &op : func.getOps())
    if (isa<BroadcastOp>(op) ||
        (isLight(&op) && llvm::all_of(op.getOperands(), [&](Value operand) {
           return repeated.contains(operand);
         })))
      repeated.insert(op.getResult(0));
  for (Value argument : func.getArguments())
    addSource(argument);
  for (Operation &op : func.getOps())
    if (getStoredName(&op))
      addSource(op.getResult(0));
  SmallVector<OpOperand *> declared;
  for (OpOperand &result : func.front().getTerminator()->getOpOperands())
    if (isOnMesh(result.get()) &&
        func.getResultAttrOfType<IntegerAttr>(result.getOperandNumber(),
                                              kSplitAttrName))
      declared.push_back(&result);
  for (OpOperand *result : declared)
    wish(result->get(), getReturned(*result), /*passesSharedValues=*/false);

  for (Operation &op : func.getOps()) {
    if (auto update = dyn_cast<UpdateOp>(op))
      visitUpdate(update);
    else if (op.getNumResults() > 0 && !getStoredName(&op))
      visit(&op);
  }
  for (OpOperand *result : declared)
    demand(result->get(), getReturned(*result));
}

const Cut *Splits::lookup(Operation *op) const {
  auto found = cuts.find(op);
  return found == cuts.end() ? nullptr : &found->second;
}

Spread Splits::getReturned(OpOperand &result) const {
  unsigned index = result.getOperandNumber();
  func::FuncOp owner = func;
  if (owner.getResultAttrOfType<IntegerAttr>(index, kSplitAttrName))
    return Spread(getPlacement(owner.getResultTypes()[index]).getSpread());
  // A later call would only gather it again.
  Value value = result.get();
  if (gathered.contains(stripViews(value)))
    return getWhole(value);
  return keepOneSplit(getMesh(value), spreads.at(value));
}
