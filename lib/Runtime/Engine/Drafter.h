//===- Drafter.h - Guesses at a request's next tokens ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_ENGINE_DRAFTER_H
#define PARTITA_LIB_RUNTIME_ENGINE_DRAFTER_H

#include "Runtime/Engine/Request.h"

namespace partita::runtime::engine {

/// A step chooses a token after each guess as it would without them, and keeps
/// those that follow right guesses. So a guess can change only the speed.
class Drafter {
public:
  virtual ~Drafter() = default;

  /// Gives each part up to its `guessRoom` of guesses. Several threads may do
  /// so at once, each with a batch of its own to work in.
  virtual void guess(std::span<Part> parts, Batch &batch) = 0;

  /// Frees what it holds for a request that is in no step.
  virtual void forget(Request &) {}
};

/// Guesses that a request's last few tokens go on as they did before.
std::unique_ptr<Drafter> createNgramDrafter();

/// Asks a smaller model, with the request's own settings and noise.
std::unique_ptr<Drafter> createModelDrafter(Model &draft, const Limits &target,
                                            std::optional<int64_t> keptTokens);

} // namespace partita::runtime::engine

#endif // PARTITA_LIB_RUNTIME_ENGINE_DRAFTER_H
