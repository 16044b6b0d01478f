//===- MapSyntax.h - Device maps as users spell them ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_OPTIONS_MAPSYNTAX_H
#define PARTITA_LIB_OPTIONS_MAPSYNTAX_H

#include "Base/Result.h"

#include <string_view>
#include <vector>

namespace mlir::partita {

constexpr int64_t kMaxLogicalDevices = 1024;

enum class Strategy { Balanced, BalancedLow0, Sequential };

/// The strategy that a `device-map` option names, if it names one.
std::optional<Strategy> parseStrategy(std::string_view deviceMap);

struct MapEntry {
  enum class Kind {
    /// 1, "1", "cuda:1" or "cpu:1".
    Device,
    /// "offload:1": it rests on the host, and is used on that device.
    Offloaded,
    /// "cpu" or "disk": offloaded, and used on the map's first device.
    Cpu,
    Disk,
  };

  std::string key;
  Kind kind = Kind::Device;
  int64_t device = 0;
};

/// Reads JSON: an object from names to devices, one device for all, or an
/// object with either under "device_map" or "hf_device_map". A failure is a
/// sentence that lacks its subject, the map.
partita_base::Result<std::vector<MapEntry>>
parseDeviceMap(std::string_view text);

/// Writes an object with the keys in this order, which chooses the main device.
std::string printDeviceMap(const std::vector<MapEntry> &entries);

/// Reads a map, or a strategy in its place, and returns the strategy's name or
/// what `printDeviceMap` does.
partita_base::Result<std::string> normalizeDeviceMap(std::string_view text);

} // namespace mlir::partita

#endif // PARTITA_LIB_OPTIONS_MAPSYNTAX_H
