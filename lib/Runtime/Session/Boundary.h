//===- Boundary.h - Whole tensors for a function that takes parts ---------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_SESSION_BOUNDARY_H
#define PARTITA_LIB_RUNTIME_SESSION_BOUNDARY_H

#include "Runtime/Session/Part.h"

#include <memory>

namespace partita::runtime {

/// The inputs, or the outputs, of one function. It serves one call at a time.
class Boundary {
public:
  enum class Side { Inputs, Outputs };

  Boundary(const PartitaSignature &signature, Side side, bool sharesHostMemory);
  Boundary(const Boundary &) = delete;

  std::span<const PartitaTensorInfo> getWholes() const { return wholes; }

  /// Returns a tensor for each part of the caller's. They last until the next
  /// time. With `shapesOnly`, the caller's data is not looked at.
  std::span<const PartitaTensor> split(const PartitaTensor *given,
                                       int32_t count, bool shapesOnly = false);
  /// Brings what a call wrote to copies of parts into the caller's tensors.
  void join() const;

  /// Turns the sizes of all parts into those of the wholes.
  void joinShapes(const int64_t *partSizes, int64_t *sizes) const;

private:
  /// How a part of a tensor with several is passed.
  struct Slot {
    std::optional<Part> part;
    /// Kept between calls, so that steady ones pass the same addresses.
    std::vector<std::max_align_t> copy;
    /// The whole that `join` copies to, if any.
    char *destination = nullptr;
  };

  bool isFirst(size_t part) const {
    return part == 0 || parts[part - 1].position != parts[part].position;
  }
  bool isAlone(size_t part) const {
    return isFirst(part) && (part + 1 == parts.size() || isFirst(part + 1));
  }
  void cut(size_t index, bool shapesOnly);

  const char *function, *noun;
  bool isOutput, sharesHostMemory;
  std::span<const PartitaTensorInfo> parts;
  std::vector<PartitaTensorInfo> wholes;
  std::vector<std::vector<int64_t>> wholeShapes;
  std::vector<PartitaTensor> tensors;
  std::vector<Slot> slots;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_SESSION_BOUNDARY_H
