//===- Shards.h - Finds shards in whole weights ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_SHARDS_H
#define PARTITA_LIB_RUNTIME_SHARDS_H

#include "Runtime/ExprValues.h"
#include "Runtime/Function.h"

namespace partita::runtime {

/// Lets a caller pass a whole weight where a function takes a shard of it.
class Shards {
public:
  /// A shard that is not contiguous: equal runs of bytes, a pitch apart.
  struct Runs {
    auto operator<=>(const Runs &) const = default;

    /// Copies the runs that start at `first` to `destination`, end to end.
    void gather(const char *first, char *destination) const;

    /// 0 if the shard is contiguous.
    int64_t count = 0;
    int64_t bytes = 0, pitch = 0;
    bool isMapped = false;
  };

  explicit Shards(const Function &function);

  /// Returns `call` with each whole weight replaced by a tensor of the shard's
  /// shape that starts at the shard's first element. The result lasts until the
  /// next call.
  const PartitaCall &select(const PartitaCall &call, const ExprValues &values,
                            bool devicesShareHostMemory);

  bool hasSplitWeights() const { return anySplit; }
  /// Describes a weight of the last call.
  const Runs &getRuns(uint32_t weight) const { return runs[weight]; }

private:
  void narrow(const Function::External &weight, int64_t shardSize);

  const Function &function;
  bool anySplit = false;
  PartitaCall narrowed{};
  std::vector<PartitaTensor> weights;
  std::vector<std::vector<int64_t>> shapes;
  std::vector<Runs> runs;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_SHARDS_H
