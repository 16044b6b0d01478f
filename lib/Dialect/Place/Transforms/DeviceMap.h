//===- DeviceMap.h - Looks names up in a device map -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_PLACE_TRANSFORMS_DEVICEMAP_H
#define PARTITA_LIB_DIALECT_PLACE_TRANSFORMS_DEVICEMAP_H

#include "partita/Dialect/Place/IR/Place.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::partita::place {

/// Whether `key` is `name`, or a module around it: "a.1" covers "a.1.weight",
/// but not "a.10".
bool covers(StringRef key, StringRef name);

/// The name of the module around `name`; empty for one at the top.
StringRef getParentName(StringRef name);

class DeviceMap {
public:
  /// Each device of the map stands for a mesh of `meshSize` devices.
  explicit DeviceMap(ModuleOp module, int64_t meshSize = 1);

  /// Null if the module has no map.
  DeviceMapOp getOp() const { return op; }
  /// The placement under the longest key that covers `name`; null if none does.
  OnAttr lookup(StringRef name) const;
  /// The same, without the empty key.
  OnAttr lookupNamed(StringRef name) const;
  /// Where what nothing else places goes.
  OnAttr getDefault() const { return fallback; }

private:
  OnAttr fallback;
  DeviceMapOp op;
  llvm::StringMap<OnAttr> placements;
};

/// Gives `module` a device map, in place of any that it has.
DeviceMapOp replaceDeviceMap(ModuleOp module, ArrayRef<Attribute> keys,
                             ArrayRef<Attribute> devices, Location loc);

/// The same, from JSON that `parseDeviceMap` reads.
LogicalResult replaceDeviceMap(ModuleOp module, StringRef json);

/// The module's map as a JSON object, with a key for each of `weights` too.
/// Those that the map does not cover are offloaded.
std::string writeDeviceMap(ModuleOp module, ArrayRef<StringAttr> weights);

} // namespace mlir::partita::place

#endif // PARTITA_LIB_DIALECT_PLACE_TRANSFORMS_DEVICEMAP_H
