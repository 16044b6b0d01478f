//===- Batch.h - The inputs and outputs of one step -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_ENGINE_BATCH_H
#define PARTITA_LIB_RUNTIME_ENGINE_BATCH_H

#include "Base/Step.h"
#include "Runtime/Engine/Model.h"
#include "partita-c/engine.h"

#include <array>
#include <span>
#include <vector>

namespace partita::runtime::engine {
namespace step = partita_base::step;

/// The values of a step's symbols.
struct Sizes {
  /// Rounds up to a few common values within `bounds`, so that a GPU's graphs
  /// serve many steps.
  Sizes toBuckets(const Sizes &bounds) const;

  int64_t tokens, runs, longest, pages, rows, drawn, adjusted, masks, reported;
};

/// The arrays that Base/Step.h describes. They are reused from step to step.
class Batch {
public:
  struct Run {
    /// Its tokens are these two in turn.
    std::span<const Token> known, guessed;
    int64_t past;
    /// They must last until the batch is laid out.
    std::span<const int32_t> pages;
    int32_t sourceSlot, targetSlot;
  };

  struct Draw {
    float temperature, topP, minP;
    int32_t topK;
    uint64_t seed;
  };

  /// Empties it, for a step of the model that has these limits.
  void reset(const Limits &limits);

  /// Returns the index of the run's last known token, or else of its first.
  int32_t addRun(const Run &run);
  /// Has the successor of a token chosen, and returns the row.
  int32_t addRow(int32_t tokenIndex);
  /// These two apply to the last row. An empty mask allows all.
  void addDraw(const Draw &draw, std::span<const uint32_t> mask);
  void addReport();
  /// Applies to the last draw.
  void addAdjustment(Token token, float penalty, float bias);

  /// Returns the least sizes that hold what has been added.
  Sizes getSizes() const;
  /// Completes the inputs and pads them, and makes room for the outputs.
  void layOut(const Sizes &sizes);

  int64_t getReportCount() const { return std::ssize(inputs[step::kReported]); }
  Token getChosen(int32_t row) const { return outputs[step::kChosen][row]; }
  PartitaLogProbabilities getLogProbabilities(int64_t report) const;

  /// Floats are kept as their bits.
  std::array<std::vector<int32_t>, step::kInputCount> inputs;
  std::array<std::vector<int32_t>, step::kOutputCount> outputs;

private:
  void append(step::Input input, std::initializer_list<int32_t> values);
  /// Repeats `row` until the input has `count` of that width.
  void pad(step::Input input, int64_t count,
           std::initializer_list<int32_t> row);
  int64_t count(step::Input input, int64_t width = 1) const {
    return std::ssize(inputs[input]) / width;
  }

  Limits limits = {};
  /// For each run.
  std::vector<std::span<const int32_t>> pages;
  int64_t longest = 0;
};

inline int64_t countMaskWords(int64_t vocabulary) {
  return (vocabulary + 31) / 32;
}

} // namespace partita::runtime::engine

#endif // PARTITA_LIB_RUNTIME_ENGINE_BATCH_H
