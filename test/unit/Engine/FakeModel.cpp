//===- FakeModel.cpp - A model whose tokens are hashes --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "FakeModel.h"

#include <bit>
#include <gtest/gtest.h>

namespace partita::runtime::engine {
using namespace step;

static uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash + value + 1) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

PartitaRequestOptions Ask::getOptions() const {
  return {.structSize = sizeof(PartitaRequestOptions),
          .prompt = prompt.data(),
          .promptSize = std::ssize(prompt),
          .maxNewTokens = newTokens,
          .stopTokens = stopTokens.data(),
          .stopTokenCount = std::ssize(stopTokens),
          .temperature = seed ? 1.0 : 0.0,
          .topP = 1,
          .seed = seed,
          .hasSeed = true,
          .reportsLogProbabilities = reports,
          .repetitionPenalty = 1,
          .frequencyPenalty = frequencyPenalty,
          .mask = mask ? &mask : nullptr,
          .maskWords = 1,
          .tag = tag};
}

FakeModel::FakeModel(const Limits &limits, int64_t errorPeriod)
    : limits(limits), errorPeriod(errorPeriod),
      places(limits.pages * limits.pageTokens), slots(limits.slots) {}

Token FakeModel::choose(uint64_t hash, uint32_t mask, int64_t position) const {
  hash += errorPeriod && position % errorPeriod == 0;
  while (mask && !(mask >> hash % limits.vocabulary & 1))
    ++hash;
  return static_cast<Token>(hash % limits.vocabulary);
}

std::vector<Token> FakeModel::expect(const Ask &ask) const {
  uint64_t history = 0;
  for (int64_t token : ask.prompt)
    history = mix(history, token);
  std::vector<Token> output;
  std::map<Token, float> biases;
  while (std::ssize(output) < ask.newTokens) {
    int64_t position = std::ssize(ask.prompt) + std::ssize(output);
    uint64_t hash = ask.seed ? mix(mix(history, ask.seed), position) : history;
    for (auto [token, bias] : biases)
      hash += mix(token, std::bit_cast<int32_t>(bias));
    Token token = output.emplace_back(choose(hash, ask.mask, position));
    if (std::ranges::count(ask.stopTokens, token))
      break;
    history = mix(history, token);
    if (ask.frequencyPenalty != 0)
      biases[token] -= static_cast<float>(ask.frequencyPenalty);
  }
  return output;
}

std::vector<uint64_t> FakeModel::readHistories(const Batch &batch,
                                               const Sizes &sizes) {
  const auto &in = batch.inputs;
  for (int64_t token = 0; token < sizes.tokens; ++token)
    if (in[kPlaces][token] != none)
      places.at(in[kPlaces][token]) = in[kIds][token];

  std::vector<uint64_t> histories(sizes.tokens);
  for (int64_t index = 0; index < sizes.runs; ++index) {
    const int32_t *run = &in[kRuns][index * kRunFieldCount];
    auto readPlace = [&](int64_t position) {
      int64_t page =
          in[kTable].at(index * sizes.pages + position / limits.pageTokens);
      return places.at(page * limits.pageTokens + position % limits.pageTokens);
    };
    uint64_t attended = 0;
    uint64_t state = run[kSourceSlot] == none ? 0 : slots.at(run[kSourceSlot]);
    for (int64_t position = 0; limits.pages && position < run[kPast];
         ++position)
      attended = mix(attended, readPlace(position));
    for (int64_t offset = 0; offset < run[kLength]; ++offset) {
      int64_t token = run[kStart] + offset;
      EXPECT_EQ(in[kPositions][token], run[kPast] + offset);
      EXPECT_EQ(in[kOwners][token], index);
      state = mix(state, in[kIds][token]);
      attended =
          limits.pages ? mix(attended, readPlace(run[kPast] + offset)) : state;
      EXPECT_TRUE(!limits.slots || state == attended);
      histories[token] = attended;
    }
    EXPECT_LE(run[kLength], sizes.longest);
    if (run[kTargetSlot] != none)
      slots.at(run[kTargetSlot]) = state;
  }
  return histories;
}

void FakeModel::run(Batch &batch) {
  int64_t most = limits.stepTokens;
  ASSERT_LE(batch.getSizes().tokens, most);
  beforeStep(batch.getSizes().tokens);
  // Padded, as for a GPU.
  Sizes sizes =
      batch.getSizes().toBuckets({most, most, most, limits.context, most, most,
                                  /*adjusted=*/8, most, most});
  batch.layOut(sizes);
  const auto &in = batch.inputs;
  std::vector<uint64_t> histories = readHistories(batch, sizes), hashes;
  for (int32_t token : in[kRows])
    hashes.push_back(histories.at(token));

  std::vector<uint32_t> masks(sizes.rows);
  auto getDraw = [&](int64_t index) {
    return &in[kDraws].at(index * kDrawFieldCount);
  };
  for (int64_t index = 0; index < sizes.drawn; ++index) {
    const int32_t *draw = getDraw(index);
    if (int32_t row = draw[kDrawnRow]; draw[kSeedLow])
      hashes.at(row) = mix(mix(hashes[row], draw[kSeedLow]), draw[kCounter]);
    if (draw[kMask] != none)
      masks.at(draw[kDrawnRow]) = in[kMasks].at(draw[kMask]);
  }
  for (int64_t at = 0; at < 2 * sizes.adjusted; at += 2)
    if (in[kAdjusted][at] != none)
      hashes.at(getDraw(in[kAdjusted][at])[kDrawnRow]) +=
          mix(in[kAdjusted][at + 1], in[kAdjustments][at + 1]);

  for (int64_t row = 0; row < sizes.rows; ++row)
    batch.outputs[kChosen][row] =
        choose(hashes[row], masks[row], in[kPositions][in[kRows][row]] + 1);
  for (int64_t report = 0; report < sizes.reported; ++report)
    batch.outputs[kLikeliest][report * kAlternatives] =
        batch.getChosen(in[kReported][report]);
}

} // namespace partita::runtime::engine
