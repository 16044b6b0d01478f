//===- Variable.h - A tensor that a session keeps -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_SESSION_VARIABLE_H
#define PARTITA_LIB_RUNTIME_SESSION_VARIABLE_H

#include "Runtime/Devices.h"
#include "Runtime/Session/Part.h"

namespace partita::runtime {

/// A global, or a session's copy of a weight that is written, in its parts.
class Variable {
public:
  struct Piece {
    /// Of some function's signature.
    const PartitaTensorInfo *info;
    Part part;
    Memory memory;
    bool isMapped = false;
  };

  /// `parts` may repeat. Without any, the tensor is kept in host memory.
  Variable(Devices &devices, std::string name, PartitaDType dtype,
           std::vector<int64_t> shape,
           std::span<const PartitaTensorInfo *const> parts);
  Variable(const Variable &) = delete;

  /// Describes the whole.
  const PartitaTensorInfo &getInfo() const { return info; }
  std::span<const Piece> getPieces() const { return pieces; }
  /// Returns what a call passes for a part that the constructor was given.
  PartitaTensor getArgument(const PartitaTensorInfo &part) const;

  /// In host memory, the parts of a sparse one that have not been written since
  /// it was cleared take no room.
  void allocate(bool isSparse);
  void clear();
  /// Repeats one element.
  void fill(std::span<const uint8_t> element);
  /// These two take the whole in host memory.
  void write(const char *whole);
  void read(char *whole) const;

private:
  void writePiece(const Piece &piece, const char *source);

  Devices &devices;
  std::string name;
  std::vector<int64_t> shape;
  PartitaTensorInfo info;
  std::vector<Piece> pieces;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_SESSION_VARIABLE_H
