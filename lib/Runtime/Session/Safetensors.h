//===- Safetensors.h - Safetensors files ----------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_SESSION_SAFETENSORS_H
#define PARTITA_LIB_RUNTIME_SESSION_SAFETENSORS_H

#include "Runtime/Session/Tensor.h"

#include <map>

namespace partita::runtime {

/// The tensors of one file, which stay where they are in it.
class Safetensors {
public:
  explicit Safetensors(const Bytes &file);

  std::vector<std::string_view> getNames() const;
  bool contains(const std::string &name) const {
    return entries.contains(name);
  }

  /// A type that Partita lacks is an error only now, so that a file may hold
  /// such tensors beside those that are used.
  Tensor get(const std::string &name) const;

private:
  struct Entry {
    std::string dtype;
    std::vector<int64_t> shape;
    Bytes bytes;
  };
  std::map<std::string, Entry> entries;
};

std::vector<Bytes>
printSafetensors(const std::vector<std::pair<std::string, Tensor>> &tensors);

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_SESSION_SAFETENSORS_H
