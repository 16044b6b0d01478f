//===- Tensor.h - A tensor in host memory ---------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_SESSION_TENSOR_H
#define PARTITA_LIB_RUNTIME_SESSION_TENSOR_H

#include "Runtime/Session/Bytes.h"
#include "Runtime/TensorType.h"

#include <cstdlib>
#include <cstring>
#include <vector>

namespace partita::runtime {

/// Contiguous, row-major and little-endian.
struct Tensor {
  /// Returns a tensor of zeros, which may be written to.
  static Tensor allocate(PartitaDType dtype, std::vector<int64_t> shape) {
    size_t size = requireByteSize(shape, dtype);
    std::shared_ptr<char> memory(static_cast<char *>(std::calloc(size + 1, 1)),
                                 std::free);
    if (!memory)
      fail(PartitaErrorOutOfMemory, "no memory for a tensor of ",
           printType(shape, dtype));
    return {dtype, std::move(shape), {memory, {memory.get(), size}}};
  }

  static size_t requireByteSize(std::span<const int64_t> shape,
                                PartitaDType dtype) {
    if (shape.size() > maxRank)
      failArgument("a tensor may have at most ", maxRank, " dimensions");
    std::optional<int64_t> bytes = getByteSize(shape, dtype);
    if (!bytes)
      failArgument("the shape of ", printType(shape, dtype), " is impossible");
    return *bytes;
  }

  /// Returns a copy that may be written to.
  Tensor clone() const {
    Tensor copy = allocate(dtype, shape);
    bytes.view.copy(copy.getData(), bytes.view.size());
    return copy;
  }

  char *getData() const { return const_cast<char *>(bytes.view.data()); }
  /// A file may put a tensor at any offset.
  bool isAligned() const {
    return reinterpret_cast<uintptr_t>(getData()) % getElementSize() == 0;
  }
  size_t getElementSize() const { return dtypes[dtype].size; }
  size_t getElementCount() const {
    return bytes.view.size() / getElementSize();
  }

  PartitaDType dtype;
  std::vector<int64_t> shape;
  Bytes bytes;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_SESSION_TENSOR_H
