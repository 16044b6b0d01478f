//===- SourceSplits.cpp - The splits of what rests on a mesh --------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/IR/Scratch.h"
#include "Dialect/Place/Transforms/Locate.h"
#include "Dialect/Place/Transforms/Splits.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::place;

/// The placement that `split`, a `place.split` attribute, gives `type`. It is
/// null if the choice is the compiler's. `what` names the tensor.
static FailureOr<OnAttr> readSplit(Attribute split, Type type, Operation *op,
                                   const Twine &what) {
  OnAttr placement = getPlacement(type);
  auto number = dyn_cast_if_present<IntegerAttr>(split);
  if (split && !(number && number.getType().isSignlessInteger(64)) &&
      split != StringAttr::get(op->getContext(), "auto"))
    return op->emitOpError()
           << "has 'place.split' = " << split << " on " << what
           << ", which is not a dimension, -1 or \"auto\"";
  if (number) {
    SmallVector<Expr> sizes = getSizes(type);
    int64_t dim = number.getInt();
    if (dim < OnAttr::kWhole || dim >= static_cast<int64_t>(sizes.size()))
      return op->emitOpError()
             << "has no dimension " << dim << " to split in " << what;
    size_t axis = getSplitAxis(placement.getMesh());
    int64_t ranks = placement.getMesh().getShape()[axis];
    OnAttr whole =
        OnAttr::getWhole(placement.getMesh(), placement.getOffloaded());
    if (dim == OnAttr::kWhole || mod(sizes[dim], ranks) == 0)
      return ranks > 1 ? whole.with(axis, dim) : whole;
    emitRemark(op->getLoc())
        << what << " stays whole, as its " << sizes[dim]
        << " rows or columns do not divide among " << ranks << " devices";
    // A weight may still divide along another dimension.
    if (!isa<WeightOp>(op))
      return whole;
  }
  return placement.getSplitAxes().empty() ? OnAttr() : placement;
}

namespace {
class SourceSplitter {
public:
  explicit SourceSplitter(ModuleOp module) : module(module), symbols(module) {}

  FailureOr<std::vector<Splits>> run();

private:
  struct Function {
    func::FuncOp op;
    /// Whether the user has left the choice of which weights to split to us.
    bool findsPairs = true;
    /// The sources that declare no split.
    SmallVector<Value> undeclared;
  };
  /// The same weight or global, on the same mesh.
  using Key = std::pair<StoredKey, MeshAttr>;
  static Key getKey(Value stored) {
    return {getStoredKey(stored), getPlacement(stored).getMesh()};
  }

  LogicalResult declare(Function &function, Value source, Attribute split,
                        Operation *op, const Twine &what);
  LogicalResult declareAll(Function &function);
  void decide(const Function &function);
  std::vector<Splits> apply();
  LogicalResult finish();

  ModuleOp module;
  SymbolTable symbols;
  SmallVector<Function, 1> functions;
  DenseMap<Key, Spread> agreed;
};
} // namespace

LogicalResult SourceSplitter::declare(Function &function, Value source,
                                      Attribute split, Operation *op,
                                      const Twine &what) {
  FailureOr<OnAttr> placement = readSplit(split, source.getType(), op, what);
  if (failed(placement))
    return failure();
  if (!*placement) {
    function.undeclared.push_back(source);
    return success();
  }
  source.setType(withPlacement(source.getType(), *placement));
  if (isa<OpResult>(source))
    agreed.try_emplace(getKey(source), getSpread(source));
  // A step's splits come from the model's own plan, which may omit its experts.
  if (isa<WeightOp>(op) && !op->hasAttr(kHeldAttrName) &&
      !isUnchecked(function.op) && !placement->getSplitAxes().empty())
    function.findsPairs = false;
  return success();
}

LogicalResult SourceSplitter::declareAll(Function &function) {
  func::FuncOp func = function.op;
  for (auto [index, argument] : llvm::enumerate(func.getArguments()))
    if (Attribute split = func.getArgAttr(index, kSplitAttrName);
        split && isOnMesh(argument) &&
        failed(declare(function, argument, split, func,
                       "argument #" + Twine(index))))
      return failure();

  for (Operation &op : func.getOps()) {
    StringAttr name = getStoredName(&op);
    if (!name || !isOnMesh(op.getResult(0)))
      continue;
    bool isWeight = isa<WeightOp>(op);
    Operation *owner = isWeight ? &op : symbols.lookup(name);
    if (failed(declare(
            function, op.getResult(0), owner->getAttr(kSplitAttrName), owner,
            (isWeight ? "weight \"" : "global \"") + name.getValue() + "\"")))
      return failure();
  }

  SmallVector<Type> results(func.getResultTypes());
  for (auto [index, type, value] :
       llvm::enumerate(results, func.front().getTerminator()->getOperands())) {
    Attribute split = func.getResultAttr(index, kSplitAttrName);
    if (!split || !isOnMesh(value))
      continue;
    FailureOr<OnAttr> placement =
        readSplit(split, type, func, "result #" + Twine(index));
    if (failed(placement))
      return failure();
    if (*placement)
      type = withPlacement(type, *placement);
  }
  func.setType(
      FunctionType::get(func.getContext(), func.getArgumentTypes(), results));
  return success();
}

/// The first function that has a need of a weight or a global decides for all.
void SourceSplitter::decide(const Function &function) {
  DenseSet<Value> open;
  for (Value source : function.undeclared) {
    auto known =
        isa<OpResult>(source) ? agreed.find(getKey(source)) : agreed.end();
    if (known == agreed.end())
      open.insert(source);
    else
      source.setType(withSpread(source, known->second));
  }
  if (open.empty())
    return;
  Splits splits(function.op, function.findsPairs, std::move(open));
  for (Value source : function.undeclared) {
    // One that merely looks at a cache must not keep its writer from splitting.
    bool onlyLooks = source.getDefiningOp<ReadOp>() &&
                     getPlacement(source).getSplitAxes().empty() &&
                     !getUpdatedValue(source);
    if (isa<OpResult>(source) && !splits.isOpen(source) && !onlyLooks)
      agreed.try_emplace(getKey(source), getSpread(source));
  }
}

std::vector<Splits> SourceSplitter::apply() {
  std::vector<Splits> all;
  for (const Function &function : functions) {
    for (Value source : function.undeclared)
      if (isa<OpResult>(source) && agreed.contains(getKey(source)))
        source.setType(withSpread(source, agreed.at(getKey(source))));
    all.emplace_back(function.op, function.findsPairs);
  }
  return all;
}

/// Tells each global its split. A weight that is written needs a single one
/// too.
LogicalResult SourceSplitter::finish() {
  DenseMap<StoredKey, SmallVector<Value>> uses;
  SmallVector<Value> written;
  for (Function &function : functions) {
    for (Operation &op : function.op.getOps()) {
      if (!getStoredName(&op))
        continue;
      Value stored = op.getResult(0);
      uses[getStoredKey(stored)].push_back(stored);
      if (auto read = dyn_cast<ReadOp>(op))
        symbols.lookup<GlobalOp>(read.getGlobal()).setType(read.getType());
      else if (getUpdatedValue(stored))
        written.push_back(stored);
    }
  }
  for (Value weight : written)
    for (Value other : uses.at(getStoredKey(weight)))
      if (other.getType() != weight.getType())
        return (emitError(weight.getLoc())
                << "weight " << getStoredKey(weight).first
                << " is updated with " << Attribute(getPlacement(weight)))
                   .attachNote(other.getLoc())
               << "but here it has " << Attribute(getPlacement(other));
  return success();
}

FailureOr<std::vector<Splits>> SourceSplitter::run() {
  for (auto func : module.getOps<func::FuncOp>())
    if (failed(declareAll(functions.emplace_back(Function{func, true, {}}))))
      return failure();
  for (const Function &function : functions)
    decide(function);

  // Replicas cost memory, but gathering a cache costs each call its length.
  std::vector<Splits> all = apply();
  bool hasChanged = false;
  for (auto [function, splits] : llvm::zip_equal(functions, all)) {
    for (Value source : function.undeclared) {
      if (!splits.getGatheredCaches().contains(source))
        continue;
      Spread whole(getSpread(source).size(), OnAttr::kWhole);
      source.setType(withSpread(source, whole));
      if (isa<OpResult>(source))
        agreed[getKey(source)] = whole;
      hasChanged = true;
    }
  }
  if (hasChanged)
    all = apply();
  if (failed(finish()))
    return failure();
  return all;
}

FailureOr<std::vector<Splits>> place::chooseSplits(ModuleOp module) {
  return SourceSplitter(module).run();
}
