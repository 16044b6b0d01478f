//===- Part.h - A shard or a replica of a whole tensor --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_SESSION_PART_H
#define PARTITA_LIB_RUNTIME_SESSION_PART_H

#include "Runtime/TensorType.h"

#include <vector>

namespace partita::runtime {

inline std::span<const int64_t> getShape(const PartitaTensor &tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.rank)};
}

/// Returns the shape of the tensor that `part` belongs to.
std::vector<int64_t> getWholeShape(const PartitaTensorInfo &part);

/// Returns the size of a caller's tensor, and throws if it is malformed.
int64_t checkTensor(const PartitaTensor &tensor, std::string_view what);

/// Throws unless a tensor has the type of the whole that `info` is a part of.
void checkWholeType(std::span<const int64_t> shape, PartitaDType dtype,
                    const PartitaTensorInfo &info, std::string_view what);

/// Where a part lies in the whole: equal runs of bytes, a pitch apart.
class Part {
public:
  /// `whole` has passed checkWholeType.
  Part(const PartitaTensorInfo &info, std::span<const int64_t> whole);

  int64_t getBytes() const { return runCount * runBytes; }
  /// If so, it starts at `getOffset`.
  bool isContiguous() const { return runCount <= 1; }
  int64_t getOffset() const { return offset; }

  void gather(const char *whole, char *part) const;
  void scatter(const char *part, char *whole) const;

  std::vector<int64_t> shape;

private:
  int64_t runCount = 1, runBytes = 0, pitch = 0, offset = 0;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_SESSION_PART_H
