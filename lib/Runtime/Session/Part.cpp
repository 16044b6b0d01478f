//===- Part.cpp - A shard or a replica of a whole tensor ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Session/Part.h"

#include <algorithm>

namespace partita::runtime {

std::vector<int64_t> getWholeShape(const PartitaTensorInfo &part) {
  std::vector<int64_t> shape(part.shape, part.shape + part.rank);
  if (part.splitDimension < 0 || shape[part.splitDimension] == PARTITA_DYNAMIC)
    return shape;
  int64_t &size = shape[part.splitDimension];
  if (__builtin_mul_overflow(size, part.splitCount, &size))
    failProgram("a split tensor has an impossible shape");
  return shape;
}

int64_t checkTensor(const PartitaTensor &tensor, std::string_view what) {
  std::optional<int64_t> bytes;
  if (static_cast<size_t>(tensor.dtype) < dtypes.size() &&
      static_cast<size_t>(tensor.rank) <= maxRank &&
      (tensor.shape || !tensor.rank))
    bytes = getByteSize(getShape(tensor), tensor.dtype);
  if (!bytes)
    failArgument(what, " has an invalid element type, rank or shape");
  return *bytes;
}

void checkWholeType(std::span<const int64_t> shape, PartitaDType dtype,
                    const PartitaTensorInfo &info, std::string_view what) {
  std::vector<int64_t> whole = getWholeShape(info);
  auto fits = [](int64_t size, int64_t expected) {
    return expected == PARTITA_DYNAMIC || size == expected;
  };
  if (dtype != info.dtype || !std::ranges::equal(shape, whole, fits))
    failArgument(what, " is ", printType(shape, dtype),
                 ", but the program expects ", printType(whole, info.dtype));
  if (info.splitDimension >= 0 &&
      shape[info.splitDimension] % info.splitCount != 0)
    failArgument(what, " is ", printType(shape, dtype), ", but dimension ",
                 info.splitDimension, " must divide among ", info.splitCount,
                 " devices");
}

Part::Part(const PartitaTensorInfo &info, std::span<const int64_t> whole)
    : shape(whole.begin(), whole.end()),
      runBytes(getByteSize(whole, info.dtype).value_or(0)) {
  if (info.splitDimension < 0)
    return;
  shape[info.splitDimension] /= info.splitCount;
  int64_t wholeBytes = runBytes;
  if (wholeBytes == 0)
    return;
  runBytes =
      getByteSize(std::span(shape).subspan(info.splitDimension), info.dtype)
          .value_or(0);
  pitch = runBytes * info.splitCount;
  offset = runBytes * info.splitIndex;
  runCount = wholeBytes / pitch;
}

void Part::gather(const char *whole, char *part) const {
  for (int64_t run = 0; run < runCount; ++run)
    std::copy_n(whole + offset + run * pitch, runBytes, part + run * runBytes);
}

void Part::scatter(const char *part, char *whole) const {
  for (int64_t run = 0; run < runCount; ++run)
    std::copy_n(part + run * runBytes, runBytes, whole + offset + run * pitch);
}

} // namespace partita::runtime
