//===- NgramDrafter.cpp - Guesses from a request's own text ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Engine/Drafter.h"

namespace partita::runtime::engine {

/// Returns where the text goes on after the longest and then latest repeat of
/// its end, or 0.
static int64_t findRepeat(std::span<const Token> tokens) {
  constexpr int64_t shortest = 2, longest = 4;
  int64_t best = 0, bestLength = shortest - 1, size = std::ssize(tokens);
  for (int64_t end = size - 1; end > 0 && bestLength < longest; --end) {
    int64_t length = 0;
    while (length < std::min(longest, end) &&
           tokens[end - 1 - length] == tokens[size - 1 - length])
      ++length;
    if (length > bestLength) {
      best = end;
      bestLength = length;
    }
  }
  return best;
}

namespace {
class NgramDrafter final : public Drafter {
  void guess(std::span<Part> parts, Batch &) override {
    for (Part &part : parts) {
      std::span<const Token> tokens = part.request->tokens;
      int64_t start = part.guessRoom ? findRepeat(tokens) : 0;
      if (start == 0)
        continue;
      std::span<const Token> period = tokens.subspan(start);
      for (int64_t index = 0; index < part.guessRoom; ++index)
        part.guesses.push_back(period[index % period.size()]);
    }
  }
};
} // namespace

std::unique_ptr<Drafter> createNgramDrafter() {
  return std::make_unique<NgramDrafter>();
}

} // namespace partita::runtime::engine
