//===- Model.h - What executes an engine's steps --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_ENGINE_MODEL_H
#define PARTITA_LIB_RUNTIME_ENGINE_MODEL_H

#include <cstdint>

namespace partita::runtime::engine {

class Batch;

using Token = int32_t;

/// Stands for no page, no slot and no row.
inline constexpr int32_t none = -1;

/// See `partita_base::step::Limit`.
struct Limits {
  int64_t countPages(int64_t tokens) const {
    return (tokens + pageTokens - 1) / pageTokens;
  }
  /// Rounds down to the end of a page.
  int64_t alignDown(int64_t tokens) const {
    return tokens / pageTokens * pageTokens;
  }

  int64_t vocabulary, context, pageTokens, pages, slots, stepTokens;
};

class Model {
public:
  virtual ~Model() = default;

  /// The context fits in the pages, if there are any.
  virtual const Limits &getLimits() const = 0;

  /// Lays the batch out and fills in its outputs. Several threads may run
  /// batches at once, if none writes a page or a slot that another uses. After
  /// PartitaErrorOutOfMemory nothing has been written.
  virtual void run(Batch &batch) = 0;
};

} // namespace partita::runtime::engine

#endif // PARTITA_LIB_RUNTIME_ENGINE_MODEL_H
