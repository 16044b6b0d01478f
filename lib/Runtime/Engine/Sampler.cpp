//===- Sampler.cpp - How a request's tokens are chosen --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Engine/Sampler.h"

#include "Runtime/Error.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <random>

namespace partita::runtime::engine {

static constexpr double largest = std::numeric_limits<float>::max();

/// Below this, dividing by the temperature could overflow, and would hardly
/// ever change the choice.
static constexpr float leastTemperature = 1e-5F;

static float checkSetting(double value, bool isValid, const char *name,
                          const char *expected) {
  if (isValid && !std::isnan(value) && value <= largest)
    return static_cast<float>(value);
  std::array<char, 32> text = {};
  std::to_chars(text.data(), &text.back(), value);
  failArgument(name, " is ", text.data(), ", but must be ", expected,
               isValid && std::isfinite(value) ? ", within the range of f32"
                                               : "");
}

static float checkFinite(double value, const char *name) {
  return checkSetting(value, value >= -largest, name, "a finite number");
}

static float checkShare(double value, const char *name) {
  return checkSetting(value, value >= 0 && value <= 1, name, "from 0 to 1");
}

std::vector<Token> readTokens(const int64_t *tokens, int64_t count,
                              int64_t vocabulary, const char *what) {
  if (count < 0 || (count > 0 && !tokens))
    failArgument("the pointer or the size of ", what, " is invalid");
  for (int64_t index = 0; index < count; ++index)
    if (tokens[index] < 0 || tokens[index] >= vocabulary)
      failArgument("token ", index, " of ", what, " is ", tokens[index],
                   ", but the model's tokens are 0 to ", vocabulary - 1);
  return {tokens, tokens + count};
}

std::vector<uint32_t> readMask(const uint32_t *mask, int64_t words,
                               int64_t vocabulary) {
  if (!mask || words != countMaskWords(vocabulary))
    failArgument("the mask has ", mask ? words : 0, " words of 32 bits, but ",
                 vocabulary, " tokens need ", countMaskWords(vocabulary));
  std::vector<uint32_t> result(mask, mask + words);
  result.back() &= UINT32_MAX >> (words * 32 - vocabulary);
  if (std::ranges::none_of(result, std::identity()))
    failArgument("the mask allows no token");
  return result;
}

static uint64_t drawSeed() {
  // Making one asks the CPU for its features, which a hypervisor makes slow.
  thread_local std::random_device device;
  return uint64_t{device()} << 32 | device();
}

static Batch::Draw readDraw(const PartitaRequestOptions &options,
                            int64_t vocabulary) {
  if (options.topK < 0)
    failArgument("top-k is ", options.topK, ", but must not be negative");
  Batch::Draw draw = {.temperature = checkSetting(
                          options.temperature, options.temperature >= 0,
                          "the temperature", "a finite number of at least 0"),
                      .topP = checkShare(options.topP, "top-p"),
                      .minP = checkShare(options.minP, "min-p"),
                      .topK = static_cast<int32_t>(
                          options.topK < vocabulary ? options.topK : 0)};
  if (draw.temperature < leastTemperature || draw.topP == 0 || draw.topK == 1)
    return {.temperature = 0, .topP = 1};
  draw.seed = options.hasSeed ? options.seed : drawSeed();
  return draw;
}

Sampler::Sampler(const PartitaRequestOptions &options,
                 std::span<const Token> prompt, int64_t vocabulary)
    : draw(readDraw(options, vocabulary)),
      repetitionPenalty(checkSetting(
          options.repetitionPenalty, options.repetitionPenalty >= 1e-30,
          "the repetition penalty", "a finite number of at least 1e-30")),
      presencePenalty(
          checkFinite(options.presencePenalty, "the presence penalty")),
      frequencyPenalty(
          checkFinite(options.frequencyPenalty, "the frequency penalty")) {
  if (options.mask)
    mask = readMask(options.mask, options.maskWords, vocabulary);
  if (repetitionPenalty != 1)
    for (Token token : prompt)
      histories[token].isInPrompt = true;

  if (options.biasCount > 0 && !options.biases)
    failArgument("'biases' is null");
  const double *bias = options.biases;
  for (Token token : readTokens(options.biasedTokens, options.biasCount,
                                vocabulary, "the logit biases")) {
    // Minus infinity is the usual way to ban a token.
    histories[token].bias +=
        checkFinite(std::max(*bias++, -largest), "a logit bias");
  }
}

void Sampler::note(Token token, int32_t times) {
  if (repetitionPenalty != 1 || presencePenalty != 0 || frequencyPenalty != 0)
    histories[token].outputs += times;
}

void Sampler::addAdjustments(Batch &batch) const {
  for (const auto &[token, history] : histories) {
    bool wasSeen = history.isInPrompt || history.outputs > 0;
    float bias = history.bias;
    if (history.outputs > 0)
      bias -= presencePenalty +
              frequencyPenalty * static_cast<float>(history.outputs);
    if (wasSeen || bias != 0)
      batch.addAdjustment(token, wasSeen ? repetitionPenalty : 1, bias);
  }
}

int32_t Sampler::addRow(Batch &batch, int32_t tokenIndex,
                        std::span<const Token> guessed) {
  int32_t row = batch.addRow(tokenIndex);
  for (Token token : guessed)
    note(token);
  if (draw.temperature > 0 || !mask.empty() || !histories.empty()) {
    batch.addDraw(draw, mask);
    addAdjustments(batch);
  }
  for (Token token : guessed)
    note(token, -1);
  return row;
}

} // namespace partita::runtime::engine
