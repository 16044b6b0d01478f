//===- Units.cpp - A model as a chain of units to place -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pipelines/Plan/Units.h"

#include "Dialect/Place/Transforms/Locate.h"
#include "Support/Locations.h"
#include "partita/Dialect/Partita/IR/Partita.h"

using namespace mlir;
using namespace mlir::partita;

/// The operations that a GPU does in the time that it takes to read a byte.
constexpr double kOperationsPerByte = 64;

/// The name up to its first index, as in "model.layers.3"; else all of it.
static StringRef getBlockName(StringRef name) {
  for (StringRef part : llvm::split(name, '.'))
    if (!part.empty() && llvm::all_of(part, llvm::isDigit))
      return name.take_front(part.end() - name.begin());
  return name;
}

/// Collects the weights that `value` is a view of.
static void findWeights(Value value, SmallVectorImpl<Value> &weights) {
  if (getWeightName(value.getDefiningOp()))
    weights.push_back(value);
  else if (place::stripViews(value) != value)
    for (Value operand : value.getDefiningOp()->getOperands())
      findWeights(operand, weights);
}

namespace {
class UnitFinder {
public:
  UnitFinder(SizeEvaluator evaluate,
             const std::map<std::string, int64_t> &trained,
             const place::DeviceMap &pins)
      : evaluate(evaluate), trained(trained), pins(pins) {}

  void addFunction(func::FuncOp func);
  SmallVector<Unit, 0> takeUnits() { return std::move(units); }

private:
  void addWeight(Operation *weight);
  void follow(Operation *user, StringRef weight);
  int64_t getBytes(Value value, Operation *scope) {
    return evaluate(getByteSize(value.getType()), scope);
  }

  SizeEvaluator evaluate;
  const std::map<std::string, int64_t> &trained;
  const place::DeviceMap &pins;
  DenseSet<StringAttr> globals;
  SmallVector<Unit, 0> units = {Unit()};
  /// The unit of each weight.
  llvm::StringMap<size_t> owners;
  /// The unit whose device runs the latest op.
  size_t now = 0;
};
} // namespace

void UnitFinder::addWeight(Operation *weight) {
  StringRef name = *getWeightName(weight);
  Value value = weight->getResult(0);
  if (place::getPlacement(value.getType()))
    return;
  // What a function writes cannot be offloaded either.
  bool isWritten = getUpdatedValue(value) != nullptr;
  if (auto known = owners.find(name); known != owners.end()) {
    units[known->second].isTrained |= isWritten;
    return;
  }
  // An optimiser's state is named after its weight, as in "fc.weight.exp_avg".
  auto owner = owners.find(place::getParentName(name));
  place::OnAttr pin = pins.lookup(name);
  if (owner != owners.end() && units[owner->second].pin != pin)
    owner = owners.end();
  if (owner == owners.end() && !units.back().weights.empty()) {
    StringRef module = place::getParentName(name);
    StringRef previous = place::getParentName(units.back().weights.front());
    // The scales of "a.weight" are named like "a.weight.absmax".
    if (pin != units.back().pin ||
        ((module.empty() || module != previous) &&
         !llvm::is_contained(units.back().weights, module)))
      units.emplace_back().startsBlock =
          module.empty() || getBlockName(module) != getBlockName(previous);
  }
  size_t index = owner == owners.end() ? units.size() - 1 : owner->second;
  owners[name] = index;
  Unit &unit = units[index];
  unit.pin = pin;
  unit.isTrained |= isWritten;
  unit.weights.push_back(name);
  unit.weightBytes += getBytes(value, weight);
  if (auto copies = trained.find(name.str()); copies != trained.end()) {
    unit.weightBytes += getBytes(value, weight) * copies->second;
    unit.isTrained = true;
  }
}

/// An op runs beside its weight, even one that an earlier module owns, such as
/// a tied head: moving its operands costs less than moving the weight.
void UnitFinder::follow(Operation *user, StringRef weight) {
  auto owner = owners.find(weight);
  if (owner == owners.end())
    return;
  now = owner->second;
  std::optional<StringRef> module = getModuleName(user);
  if (module && !place::covers(*module, weight))
    units[now].borrowers.insert(*module);
}

void UnitFinder::addFunction(func::FuncOp func) {
  // The first and the last unit that need each value which holds data.
  llvm::MapVector<Value, std::pair<size_t, size_t>> lives;
  for (Operation &op : func.getOps()) {
    // A backward pass begins. Its work and traffic follow the forward pass's.
    if (place::isRecall(&op))
      break;
    if (op.getNumResults() == 0 || op.getNumOperands() == 0 ||
        place::stripViews(op.getResult(0)) != op.getResult(0))
      continue;
    double weightBytes = 0;
    SmallVector<Value> weights;
    for (Value operand : op.getOperands())
      findWeights(operand, weights);
    for (Value weight : weights) {
      addWeight(weight.getDefiningOp());
      if (weight == weights.front())
        follow(&op, *getWeightName(weight.getDefiningOp()));
      auto costed = dyn_cast<CostOpInterface>(op);
      weightBytes += static_cast<double>(
          costed ? evaluate(costed.countBytesRead(weight), &op)
                 : getBytes(weight, &op));
    }
    bool hasData = !weights.empty();
    for (Value operand : op.getOperands()) {
      Value source = place::stripViews(operand);
      auto read = source.getDefiningOp<ReadOp>();
      if (read && globals.insert(getStoredName(read)).second)
        units[now].globalBytes += getBytes(source, read);
      if (read || isa<BlockArgument>(source))
        lives.insert({source, {now, now}});
      if (auto *life = lives.find(source); life != lives.end()) {
        life->second = {std::min(life->second.first, now),
                        std::max(life->second.second, now)};
        hasData = true;
      }
    }
    if (!hasData)
      continue;
    for (Value result : op.getResults())
      lives[result] = {now, now};
    units[now].work +=
        static_cast<double>(evaluate(countOperations(&op), &op)) +
        kOperationsPerByte * weightBytes;
  }
  for (auto weight : func.getOps<WeightOp>())
    addWeight(weight);

  for (auto &[value, life] : lives) {
    int64_t bytes = life.first == life.second ? 0 : getBytes(value, func);
    for (size_t unit = life.first + 1; unit <= life.second; ++unit)
      units[unit].bytesIn += bytes;
  }
}

SmallVector<Unit, 0>
partita::findUnits(ModuleOp module, SizeEvaluator evaluate,
                   const std::map<std::string, int64_t> &trained,
                   const place::DeviceMap &pins) {
  UnitFinder finder(evaluate, trained, pins);
  for (auto func : module.getOps<func::FuncOp>())
    finder.addFunction(func);
  return finder.takeUnits();
}
