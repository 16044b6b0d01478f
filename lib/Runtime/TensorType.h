//===- TensorType.h - Element types and shapes ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_TENSORTYPE_H
#define PARTITA_LIB_RUNTIME_TENSORTYPE_H

#include "Runtime/Error.h"

#include <array>
#include <cstdint>
#include <optional>
#include <span>

namespace partita::runtime {

inline constexpr size_t maxRank = 64;

struct DTypeInfo {
  /// As MLIR spells it.
  std::string_view name;
  int64_t size;
};

/// Indexed by PartitaDType.
inline constexpr std::array<DTypeInfo, 12> dtypes = {{{"f16", 2},
                                                      {"bf16", 2},
                                                      {"f32", 4},
                                                      {"f64", 8},
                                                      {"i1", 1},
                                                      {"i8", 1},
                                                      {"ui8", 1},
                                                      {"i16", 2},
                                                      {"i32", 4},
                                                      {"i64", 8},
                                                      {"f8E4M3FN", 1},
                                                      {"f8E5M2", 1}}};

/// Returns the size of a tensor, unless a dimension is negative or the size
/// overflows.
inline std::optional<int64_t> getByteSize(std::span<const int64_t> shape,
                                          PartitaDType dtype) {
  int64_t bytes = dtypes[dtype].size;
  for (int64_t size : shape)
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
      return std::nullopt;
  return bytes;
}

/// Prints a type as in "2x?xf32".
inline std::string printType(std::span<const int64_t> shape,
                             PartitaDType dtype) {
  std::string text;
  for (int64_t size : shape)
    text += size == PARTITA_DYNAMIC ? "?x" : concat(size, "x");
  return concat(text, dtypes[dtype].name);
}

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_TENSORTYPE_H
