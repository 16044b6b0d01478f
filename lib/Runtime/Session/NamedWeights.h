//===- NamedWeights.h - The weights that parameters were given ------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_SESSION_NAMEDWEIGHTS_H
#define PARTITA_LIB_RUNTIME_SESSION_NAMEDWEIGHTS_H

#include "Runtime/Parameters.h"
#include "Runtime/Session/Checkpoint.h"

#include <atomic>

namespace partita::runtime {

/// Finds weights in checkpoints and among the caller's tensors. Safe to use
/// from any thread.
class NamedWeights {
public:
  struct Weight {
    PartitaTensor getView() const {
      return {tensor.getData(), tensor.shape.data(),
              static_cast<int32_t>(tensor.shape.size()), tensor.dtype, memory};
    }

    Tensor tensor;
    PartitaMemory memory;
  };

  /// Returns those of `parameters`, which owns them.
  static NamedWeights &of(Parameters &parameters);

  void load(const std::string &path);
  void set(const std::string &name, const PartitaTensor &tensor);

  /// Returns the whole weight that `info` is a part of. Its address is the same
  /// every time, so that all executables share what is derived from it.
  Weight get(const PartitaTensorInfo &info);

  /// See partitaParametersSave.
  void save(const Program &program, const std::string &path, bool isAllOnHost);

  /// Changes whenever `get` might give something else.
  uint64_t getGeneration() const { return generation; }

private:
  Mutex mutex;
  Checkpoint checkpoint;
  std::map<std::string, Weight> given;
  /// The bytes of weights that cannot be used where they lie in a mapping.
  std::map<std::string, Bytes> copies;
  std::atomic<uint64_t> generation = 0;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_SESSION_NAMEDWEIGHTS_H
