//===- Sampler.h - How a request's tokens are chosen ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_ENGINE_SAMPLER_H
#define PARTITA_LIB_RUNTIME_ENGINE_SAMPLER_H

#include "Runtime/Engine/Batch.h"

#include <map>

namespace partita::runtime::engine {

/// Checks a caller's tokens. An error calls them `what`.
std::vector<Token> readTokens(const int64_t *tokens, int64_t count,
                              int64_t vocabulary, const char *what);

std::vector<uint32_t> readMask(const uint32_t *mask, int64_t words,
                               int64_t vocabulary);

/// Holds a request's settings, and the counts that its penalties go by.
class Sampler {
public:
  /// Throws if a setting cannot be.
  Sampler(const PartitaRequestOptions &options, std::span<const Token> prompt,
          int64_t vocabulary);

  /// Adds a row for the successor of a token in the batch, and returns it.
  /// `guessed` are the tokens up to that one which have not been noted.
  int32_t addRow(Batch &batch, int32_t tokenIndex,
                 std::span<const Token> guessed);

  /// Counts a token of the output.
  void note(Token token, int32_t times = 1);

  /// Empty if any token may come.
  std::vector<uint32_t> mask;

private:
  struct History {
    float bias = 0;
    bool isInPrompt = false;
    int32_t outputs = 0;
  };

  void addAdjustments(Batch &batch) const;

  Batch::Draw draw;
  float repetitionPenalty, presencePenalty, frequencyPenalty;
  std::map<Token, History> histories;
};

} // namespace partita::runtime::engine

#endif // PARTITA_LIB_RUNTIME_ENGINE_SAMPLER_H
