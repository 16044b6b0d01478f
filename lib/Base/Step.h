//===- Step.h - What the engine and its programs agree on -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A step takes one packed row of tokens through a model. The row is cut into
// runs, each of consecutive tokens of one request. `--partita-make-steps`
// writes the functions, and the engine calls them. A step checks no index.
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_BASE_STEP_H
#define PARTITA_LIB_BASE_STEP_H

#include <cstdint>

namespace partita_base::step {

/// Takes any step.
constexpr const char *kAnyFunction = "step";
/// Takes the same operands, for one token whose successor is chosen.
constexpr const char *kSingleFunction = "single";

/// A global of `i64` whose first value holds the fields of `Limit`.
constexpr const char *kLimitsGlobal = "step.limits";

enum Limit : uint8_t {
  /// Changes with anything in this file.
  kVersion,
  kVocabulary,
  /// The most tokens that a request may reach.
  kContext,
  kPageTokens,
  /// Zero for a model without attention, and for one without recurrences.
  kPages,
  kSlots,
  /// The most tokens in one step.
  kStepTokens,
  kLimitCount
};
constexpr int64_t kCurrentVersion = 1;

/// The symbols, by name. A call gives `longest` its value, which is at least
/// the length of each run. `@single` has only `pages` and the last four, which
/// may be zero.
constexpr const char *kTokensSymbol = "tokens", *kRunsSymbol = "runs",
                     *kLongestSymbol = "longest", *kPagesSymbol = "pages",
                     *kRowsSymbol = "rows", *kDrawnSymbol = "drawn",
                     *kAdjustedSymbol = "adjusted", *kMasksSymbol = "masks",
                     *kReportedSymbol = "reported";

/// The inputs, of `i32` unless they say otherwise.
///
/// Sizes may be padded, so that a GPU sees few of them. A token of padding
/// comes after all runs; its id, position and owner are 0, and its place is -1.
/// A run of padding has no tokens, and slots of -1. Rows of padding repeat a
/// real one.
enum Input : uint8_t {
  /// [tokens]
  kIds,
  /// [tokens]: how many tokens of its request come before each.
  kPositions,
  /// [tokens]: the run of each.
  kOwners,
  /// [tokens]: where each one's keys go, as `page * kPageTokens + offset`.
  kPlaces,
  /// [runs, kRunFieldCount], in the order of their tokens.
  kRuns,
  /// [runs, pages]: the pages of each run's request, and then any valid ones.
  /// What a page holds beyond its request's tokens may be anything, NaN too.
  kTable,
  /// [rows]: the tokens whose successors are chosen. There is at least one.
  kRows,
  /// [drawn, kDrawFieldCount]: the rows that do not just take the greatest
  /// logit.
  kDraws,
  /// [drawn, kSettingCount] of `f32`.
  kSettings,
  /// [adjusted, 2]: an index into `kDraws`, or -1, and a token. Pairs differ.
  kAdjusted,
  /// [adjusted, 2] of `f32`: a penalty, which divides that logit if it is
  /// positive and else multiplies it, and a bias, which is added then.
  kAdjustments,
  /// [masks, ceil(vocabulary / 32)]: bit `t % 32` of word `t / 32` allows `t`.
  kMasks,
  /// [reported]: indices into `kRows`, of those that want log-probabilities.
  kReported,
  kInputCount
};

enum RunField : uint8_t {
  /// Where the run starts in the row, and its number of tokens.
  kStart,
  kLength,
  /// The position of its first token.
  kPast,
  /// Its recurrences start from this slot, or from zeros for -1, and leave
  /// their state in the second. No run writes a slot that another run reads.
  kSourceSlot,
  kTargetSlot,
  kRunFieldCount
};

/// A draw's noise depends only on its seed, its counter and the token, so a
/// request ignores its neighbours, and a draft shares its target's noise.
enum DrawField : uint8_t {
  /// An index into `kRows`, or -1.
  kDrawnRow,
  /// Zero keeps all.
  kTopK,
  /// An index into `kMasks`, or -1.
  kMask,
  kSeedLow,
  kSeedHigh,
  kCounter,
  kDrawFieldCount
};

/// After the adjustments and the mask come the temperature, top-k, top-p and
/// min-p, in this order. A temperature of zero takes the greatest logit.
enum Setting : uint8_t { kTemperature, kTopP, kMinP, kSettingCount };

constexpr int64_t kAlternatives = 20;

/// Log-probabilities are the model's own, from before any adjustment.
enum Output : uint8_t {
  /// [rows]
  kChosen,
  /// [reported, 1 + kAlternatives] of `f32`: that of the chosen token, and then
  /// those of `kLikeliest`.
  kLogProbabilities,
  /// [reported, kAlternatives]: the likeliest tokens, in falling order. Past a
  /// smaller vocabulary they are -1.
  kLikeliest,
  kOutputCount
};

} // namespace partita_base::step

#endif // PARTITA_LIB_BASE_STEP_H
