//===- Batch.cpp - The inputs and outputs of one step ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Engine/Batch.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace partita::runtime::engine {
using namespace step;

static_assert(kAlternatives == PARTITA_ALTERNATIVES);

static int32_t toBits(float value) { return std::bit_cast<int32_t>(value); }

static int64_t toPowerOfTwo(int64_t size, int64_t least = 1) {
  return size ? std::max<int64_t>(least, std::bit_ceil<uint64_t>(size)) : 0;
}

/// Padded tokens cost arithmetic once there are many, so from 24 on there is a
/// bucket between each two powers of two.
static int64_t toBucket(int64_t size) {
  int64_t power = toPowerOfTwo(size);
  return power > 16 && size <= power / 4 * 3 ? power / 4 * 3 : power;
}

Sizes Sizes::toBuckets(const Sizes &bounds) const {
  auto within = [&](int64_t Sizes::*size, int64_t bucket) {
    return std::max(this->*size, std::min(bucket, bounds.*size));
  };
  return {within(&Sizes::tokens, toBucket(tokens)),
          within(&Sizes::runs, toBucket(runs)),
          within(&Sizes::longest, toBucket(longest)),
          within(&Sizes::pages, toPowerOfTwo(pages, /*least=*/8)),
          within(&Sizes::rows, toBucket(rows)),
          within(&Sizes::drawn, drawn ? toBucket(rows) : 0),
          within(&Sizes::adjusted, toPowerOfTwo(adjusted, /*least=*/1024)),
          within(&Sizes::masks, toBucket(masks)),
          within(&Sizes::reported, toBucket(reported))};
}

void Batch::reset(const Limits &limits) {
  this->limits = limits;
  for (std::vector<int32_t> &input : inputs)
    input.clear();
  pages.clear();
  longest = 0;
}

void Batch::append(Input input, std::initializer_list<int32_t> values) {
  inputs[input].insert(inputs[input].end(), values);
}

int32_t Batch::addRun(const Run &run) {
  auto start = static_cast<int32_t>(count(kIds));
  int64_t position = run.past;
  for (std::span<const Token> tokens : {run.known, run.guessed}) {
    for (Token token : tokens) {
      // A draft's vocabulary may lack the last few of its target's tokens.
      append(kIds, {token < limits.vocabulary ? token : 0});
      append(kPositions, {static_cast<int32_t>(position)});
      append(kOwners, {static_cast<int32_t>(pages.size())});
      int64_t place =
          run.pages[position / limits.pageTokens] * limits.pageTokens +
          position % limits.pageTokens;
      append(kPlaces, {limits.pages ? static_cast<int32_t>(place) : none});
      ++position;
    }
  }
  int64_t length = position - run.past;
  append(kRuns,
         {start, static_cast<int32_t>(length), static_cast<int32_t>(run.past),
          run.sourceSlot, run.targetSlot});
  pages.push_back(
      run.pages.first(limits.pages ? limits.countPages(position) : 0));
  longest = std::max(longest, length);
  return start + std::max(static_cast<int32_t>(run.known.size()) - 1, 0);
}

int32_t Batch::addRow(int32_t tokenIndex) {
  append(kRows, {tokenIndex});
  return static_cast<int32_t>(count(kRows) - 1);
}

void Batch::addDraw(const Draw &draw, std::span<const uint32_t> mask) {
  int64_t maskIndex = mask.empty() ? none : count(kMasks, std::ssize(mask));
  inputs[kMasks].insert(inputs[kMasks].end(), mask.begin(), mask.end());
  // The counter is the position of the token to be chosen.
  int32_t counter = inputs[kPositions][inputs[kRows].back()] + 1;
  append(kDraws,
         {static_cast<int32_t>(count(kRows) - 1), draw.topK,
          static_cast<int32_t>(maskIndex), static_cast<int32_t>(draw.seed),
          static_cast<int32_t>(draw.seed >> 32), counter});
  append(kSettings,
         {toBits(draw.temperature), toBits(draw.topP), toBits(draw.minP)});
}

void Batch::addReport() {
  append(kReported, {static_cast<int32_t>(count(kRows) - 1)});
}

void Batch::addAdjustment(Token token, float penalty, float bias) {
  if (token >= limits.vocabulary)
    return;
  append(kAdjusted,
         {static_cast<int32_t>(count(kDraws, kDrawFieldCount) - 1), token});
  append(kAdjustments, {toBits(penalty), toBits(bias)});
}

Sizes Batch::getSizes() const {
  int64_t mostPages = 1;
  for (std::span<const int32_t> list : pages)
    mostPages = std::max(mostPages, std::ssize(list));
  return {.tokens = std::max<int64_t>(count(kIds), 1),
          .runs = std::max<int64_t>(std::ssize(pages), 1),
          .longest = std::max<int64_t>(longest, 1),
          .pages = mostPages,
          .rows = std::max<int64_t>(count(kRows), 1),
          .drawn = count(kDraws, kDrawFieldCount),
          .adjusted = count(kAdjusted, 2),
          .masks = count(kMasks, countMaskWords(limits.vocabulary)),
          .reported = count(kReported)};
}

void Batch::pad(Input input, int64_t count,
                std::initializer_list<int32_t> row) {
  while (std::ssize(inputs[input]) < count * std::ssize(row))
    append(input, row);
}

void Batch::layOut(const Sizes &sizes) {
  for (std::span<const int32_t> list : pages) {
    std::vector<int32_t> &table = inputs[kTable];
    table.insert(table.end(), list.begin(), list.end());
    // Another stage may be writing any page but the run's own.
    table.insert(table.end(), sizes.pages - list.size(),
                 list.empty() ? 0 : list.front());
  }
  pad(kTable, sizes.runs * sizes.pages,
      {inputs[kTable].empty() ? 0 : inputs[kTable].front()});
  pad(kRuns, sizes.runs, {static_cast<int32_t>(count(kIds)), 0, 0, none, none});
  for (Input input : {kIds, kPositions, kOwners})
    pad(input, sizes.tokens, {0});
  pad(kPlaces, sizes.tokens, {none});
  pad(kRows, sizes.rows, {inputs[kRows].empty() ? 0 : inputs[kRows].front()});
  pad(kDraws, sizes.drawn, {none, 0, none, 0, 0, 0});
  pad(kSettings, sizes.drawn, {toBits(0), toBits(1), toBits(0)});
  pad(kAdjusted, sizes.adjusted, {none, 0});
  pad(kAdjustments, sizes.adjusted, {toBits(1), toBits(0)});
  inputs[kMasks].resize(sizes.masks * countMaskWords(limits.vocabulary));
  pad(kReported, sizes.reported, {0});

  outputs[kChosen].resize(sizes.rows);
  outputs[kLogProbabilities].resize(sizes.reported * (1 + kAlternatives));
  outputs[kLikeliest].resize(sizes.reported * kAlternatives);
}

PartitaLogProbabilities Batch::getLogProbabilities(int64_t report) const {
  const int32_t *values =
      &outputs[kLogProbabilities][report * (1 + kAlternatives)];
  PartitaLogProbabilities result = {.chosen = std::bit_cast<float>(*values)};
  std::memcpy(result.alternatives, values + 1, sizeof(result.alternatives));
  std::copy_n(&outputs[kLikeliest][report * kAlternatives], kAlternatives,
              result.likeliest);
  return result;
}

} // namespace partita::runtime::engine
