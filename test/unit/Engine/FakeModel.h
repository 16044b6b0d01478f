//===- FakeModel.h - A model whose tokens are hashes ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TEST_UNIT_ENGINE_FAKEMODEL_H
#define TEST_UNIT_ENGINE_FAKEMODEL_H

#include "Runtime/Engine/Request.h"

#include <functional>

namespace partita::runtime::engine {

/// A request's options, with the memory that they point to.
struct Ask {
  PartitaRequestOptions getOptions() const;

  std::vector<int64_t> prompt;
  int64_t newTokens = 1;
  std::vector<int64_t> stopTokens;
  /// Zero is greedy.
  uint64_t seed = 0;
  double frequencyPenalty = 0;
  /// Zero is no mask.
  uint32_t mask = 0;
  bool reports = false;
  uint64_t tag = 0;
};

/// Chooses each token by a hash of all that a real model would read for it, so
/// that any wrong page, slot, position or setting changes the output.
class FakeModel final : public Model {
public:
  /// As a draft, it is wrong at every `errorPeriod`th position.
  explicit FakeModel(const Limits &limits, int64_t errorPeriod = 0);

  const Limits &getLimits() const override { return limits; }
  void run(Batch &batch) override;

  /// Works out a request's output with no cache and no batch.
  std::vector<Token> expect(const Ask &ask) const;

  /// Is called ahead of each step, with its number of tokens.
  std::function<void(int64_t)> beforeStep = [](int64_t) {};

private:
  Token choose(uint64_t hash, uint32_t mask, int64_t position) const;
  /// Returns the hash of the history up to each token of the batch.
  std::vector<uint64_t> readHistories(const Batch &batch, const Sizes &sizes);

  const Limits limits;
  const int64_t errorPeriod;
  std::vector<uint64_t> places, slots;
};

inline std::vector<Token> getOutput(const Request &request) {
  return {request.tokens.begin() + request.promptSize, request.tokens.end()};
}

} // namespace partita::runtime::engine

#endif // TEST_UNIT_ENGINE_FAKEMODEL_H
