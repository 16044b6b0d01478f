//===- Splits.h - How the ops on a mesh are split -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_PLACE_TRANSFORMS_SPLITS_H
#define PARTITA_LIB_DIALECT_PLACE_TRANSFORMS_SPLITS_H

#include "Dialect/Partita/Transforms/Factors.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::partita::place {

/// An entry for each axis of a mesh, as in `OnAttr`.
using Spread = SmallVector<int64_t, 2>;

inline OnAttr getPlacement(Value value) {
  return getPlacement(value.getType());
}
inline Spread getSpread(Value value) {
  return Spread(getPlacement(value).getSpread());
}
inline RankedTensorType withSpread(Value value, ArrayRef<int64_t> spread) {
  return withPlacement(value.getType(), getPlacement(value).with(spread));
}
inline bool isOnMesh(Value value) {
  return getPlacement(value).getMesh().getDevices().size() > 1;
}

/// The axis that `place.split` speaks of: `tp`, or else the last.
size_t getSplitAxis(MeshAttr mesh);

/// How an op is divided: what it needs of each operand, and what it gives.
struct Cut {
  /// The op, whole on each device.
  explicit Cut(Operation *op);
  /// The cut of an op that brings `result` nearest to `wanted`.
  Cut(Value result, ArrayRef<int64_t> wanted);

  /// Cuts the op along `axis` too, unless another axis has those dimensions.
  bool tryAdd(size_t axis, const std::optional<Factor> &factor);
  bool isWhole(size_t axis) const {
    return results.front()[axis] == OnAttr::kWhole;
  }
  const Spread &get(Value result) const {
    return results[cast<OpResult>(result).getResultNumber()];
  }
  /// The result once its partial sums are added.
  Spread getSummed(Value result) const;

  SmallVector<Spread, 3> operands;
  SmallVector<Spread, 1> results;
};

/// The cut of each op of a function, by the rules of `place-shard`. A source is
/// an argument, a weight or a global.
class Splits {
public:
  /// Writes a split into the type of each of the `open` sources that the
  /// function has a need of.
  Splits(func::FuncOp func, bool findsPairs, DenseSet<Value> open = {});

  bool isOpen(Value source) const { return open.contains(source); }
  /// Null for an op on one device, and for one that stays as it is.
  const Cut *lookup(Operation *op) const;
  /// Whether `value` is a weight, needs no data, or is a view of such. A view
  /// is made anew in the way that each use needs.
  bool isPliable(Value value) const { return pliable.contains(value); }
  /// How the function hands over a result that stays on its mesh.
  Spread getReturned(OpOperand &result) const;
  /// The caches that are split in a way that some op has to undo.
  const DenseSet<Value> &getGatheredCaches() const { return gatheredCaches; }

private:
  void addSource(Value source);
  void decide(Value source, ArrayRef<int64_t> spread);
  void demand(Value value, ArrayRef<int64_t> spread);
  void wish(Value value, ArrayRef<int64_t> spread, bool passesSharedValues);
  void visit(Operation *op);
  void visitUpdate(UpdateOp update);
  Cut choose(Operation *op) const;
  OpOperand *findCacheOperand(Operation *op) const;
  bool floats(Operation *op) const;
  void noteUse(OpOperand &operand, const Cut &cut);

  func::FuncOp func;
  bool findsPairs;
  DenseSet<Value> open;
  DenseMap<Operation *, Cut> cuts;
  DenseMap<Value, Spread> spreads;
  /// What the updates and results that a value flows into would like it to be.
  DenseMap<Value, Spread> wishes;
  /// Open sources, and cheap ops on them whose split is as open.
  DenseSet<Value> floating;
  /// Broadcasts, and cheap ops on them alone. Tensors of one shape share these,
  /// however each is split, so they take no wishes.
  DenseSet<Value> repeated;
  /// For each pliable value, whether a weight is behind it.
  DenseMap<Value, bool> pliable;
  /// For each view or later version of state that may be large, that source.
  DenseMap<Value, Value> caches;
  /// The split values, under any views, that some op needs whole.
  DenseSet<Value> gathered;
  DenseSet<Value> gatheredCaches;
};

/// Gives each source its split, alike in all functions, and each result the one
/// that it declares. Returns the cuts of each function, in order.
FailureOr<std::vector<Splits>> chooseSplits(ModuleOp module);

} // namespace mlir::partita::place

#endif // PARTITA_LIB_DIALECT_PLACE_TRANSFORMS_SPLITS_H
