//===- Checkpoint.h - Weights in one or more files ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_SESSION_CHECKPOINT_H
#define PARTITA_LIB_RUNTIME_SESSION_CHECKPOINT_H

#include "Runtime/Session/Safetensors.h"

#include <set>

namespace partita::runtime {

/// Finds tensors by name in safetensors files, which stay mapped.
class Checkpoint {
public:
  /// Takes a safetensors file, the JSON index of a sharded checkpoint, or a
  /// folder with either under the name that transformers gives it.
  void add(const std::string &path);
  /// Returns the files that `add` would read, now or later.
  static std::set<std::string> listFiles(const std::string &path);

  bool contains(const std::string &name) const { return homes.contains(name); }
  /// Returns the path of the file that holds `name`.
  const std::string &locate(const std::string &name) const;
  Tensor get(const std::string &name);

private:
  void addIndex(const std::string &path);
  void addName(const std::string &name, const std::string &path);
  const Safetensors &open(const std::string &path);

  std::vector<std::string> paths;
  /// By path. A shard is opened only if it is needed.
  std::map<std::string, Safetensors> files;
  /// The path of each tensor.
  std::map<std::string, std::string> homes;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_SESSION_CHECKPOINT_H
