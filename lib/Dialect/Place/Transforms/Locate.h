//===- Locate.h - Decides where each op runs ------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_PLACE_TRANSFORMS_LOCATE_H
#define PARTITA_LIB_DIALECT_PLACE_TRANSFORMS_LOCATE_H

#include "Dialect/Place/Transforms/DeviceMap.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "partita/Support/Bounds.h"

namespace mlir::partita::place {

/// From `place-microbatch` to `place-interleave`: the number of an op's part.
constexpr StringLiteral kMicrobatchAttrName = "place.microbatch";

/// What makes weights or globals of different functions the same one: the name,
/// and the type without its placement.
using StoredKey = std::pair<StringAttr, Type>;
StoredKey getStoredKey(Value stored);

/// The homes that all functions give their weights and globals.
using StoredHomes = DenseMap<StoredKey, OnAttr>;

/// The home of every value of a function, by the rules of `place-propagate`.
class Homes {
public:
  /// What nothing places goes to `fallback`, or has no home if that is null.
  Homes(func::FuncOp func, const DeviceMap &map, const StoredHomes &known,
        OnAttr fallback);

  /// Whether `value` has no home of its own, and is made wherever it is used.
  bool isRemade(Value value) const { return remadeDepths.contains(value); }
  /// Where `value` is, or where the data behind it is.
  OnAttr lookup(Value value) const { return homes.lookup(value); }

private:
  bool tryRemake(Operation *op);
  OnAttr chooseByOperands(Operation *op, const DeviceMap &map) const;
  void fillFromUsers(func::FuncOp func, OnAttr fallback);

  DenseMap<Value, OnAttr> homes;
  /// The length of the longest chain of ops that remaking a value clones.
  DenseMap<Value, unsigned> remadeDepths;
  /// For each value that is cheap arithmetic on integers alone, how many of
  /// them are data.
  DenseMap<Value, int64_t> dataCounts;
  Bounds bounds;
};

/// The same mesh, whole and in its own memory.
inline OnAttr getResident(OnAttr placement) {
  return OnAttr::getWhole(placement.getMesh());
}

/// The value under any reshapes, transposes and broadcasts; for a quantised
/// tensor, its codes.
Value stripViews(Value value);

/// Whether `op` materializes what is in memory already, as a backward pass does
/// with a saved value. It is made on each device that has the value.
bool isRecall(Operation *op);

} // namespace mlir::partita::place

#endif // PARTITA_LIB_DIALECT_PLACE_TRANSFORMS_LOCATE_H
