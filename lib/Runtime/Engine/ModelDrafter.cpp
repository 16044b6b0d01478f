//===- ModelDrafter.cpp - Guesses from a smaller model --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The draft's cache advances only over tokens that the target has chosen. What
// its guesses write is a trial, so nothing has to be taken back: the next round
// starts by computing the accepted ones again, in the run of the last token.

#include "Runtime/Engine/Drafter.h"

#include <mutex>

namespace partita::runtime::engine {
namespace {

class ModelDrafter final : public Drafter {
public:
  ModelDrafter(Model &model, const Limits &target,
               std::optional<int64_t> keptTokens)
      : model(model), limits(model.getLimits()),
        vocabulary(std::min(limits.vocabulary, target.vocabulary)),
        cache(limits, keptTokens) {}

  void guess(std::span<Part> parts, Batch &batch) override;
  void forget(Request &request) override {
    std::lock_guard lock(mutex);
    cache.close(request.draftSequence);
  }

private:
  /// Returns whether the draft has room for a part's guesses.
  bool makeRoom(const Part &part);
  /// Adds a run of at most `budget` tokens towards a part's next guess.
  int64_t addRun(Batch &batch, Part &part, int64_t budget) const;
  /// Takes the outcome of that run, and returns whether to go on.
  bool finishRun(const Batch &batch, Part &part, int64_t length);

  Model &model;
  const Limits limits;
  const int64_t vocabulary;
  std::mutex mutex;
  Cache cache;
};
} // namespace

bool ModelDrafter::makeRoom(const Part &part) {
  Request &request = *part.request;
  Sequence &sequence = request.draftSequence;
  int64_t length = request.getLength() + part.guessRoom;
  std::lock_guard lock(mutex);
  // A step that ran out of memory is tried again with the same last token.
  if (sequence.computed == request.getLength())
    cache.close(sequence);
  cache.dropTrial(sequence);
  return length <= limits.context &&
         (sequence.isOpen || cache.open(sequence, request.tokens, 0)) &&
         cache.reserve(sequence, length);
}

int64_t ModelDrafter::addRun(Batch &batch, Part &part, int64_t budget) const {
  Request &request = *part.request;
  const Sequence &sequence = request.draftSequence;
  Batch::Run run = {.past = sequence.computed,
                    .pages = sequence.pages,
                    .sourceSlot = sequence.sourceSlot,
                    .targetSlot = sequence.getTargetSlot()};
  int64_t missing = request.getLength() - sequence.computed;
  if (missing > 0) {
    run.known =
        std::span(request.tokens).subspan(run.past, std::min(missing, budget));
  } else {
    run.known = std::span(part.guesses).last(1);
    run.past += std::ssize(part.guesses) - 1;
    if (part.guesses.size() > 1)
      run.sourceSlot = run.targetSlot;
  }
  int32_t last = batch.addRun(run);
  part.row = missing > budget
                 ? none
                 : request.sampler.addRow(batch, last, part.guesses);
  return std::ssize(run.known);
}

bool ModelDrafter::finishRun(const Batch &batch, Part &part, int64_t length) {
  Request &request = *part.request;
  Sequence &sequence = request.draftSequence;
  std::lock_guard lock(mutex);
  if (part.guesses.empty())
    cache.advance(sequence,
                  std::span(request.tokens).first(sequence.computed + length),
                  /*isLasting=*/false);
  if (part.row == none)
    return true;
  Token token = batch.getChosen(part.row);
  if (token >= 0 && token < vocabulary) {
    part.guesses.push_back(token);
    if (std::ssize(part.guesses) < part.guessRoom &&
        (part.guesses.size() > 1 || cache.beginTrial(sequence)))
      return true;
  }
  cache.dropTrial(sequence);
  return false;
}

void ModelDrafter::guess(std::span<Part> parts, Batch &batch) {
  std::vector<Part *> active;
  for (Part &part : parts)
    if (part.guessRoom > 0 && makeRoom(part))
      active.push_back(&part);

  std::vector<int64_t> lengths;
  while (!active.empty()) {
    batch.reset(limits);
    lengths.clear();
    for (int64_t budget = limits.stepTokens;
         budget > 0 && lengths.size() < active.size(); budget -= lengths.back())
      lengths.push_back(addRun(batch, *active[lengths.size()], budget));
    model.run(batch);
    for (size_t index = 0; index < lengths.size(); ++index)
      if (!finishRun(batch, *active[index], lengths[index]))
        active[index] = nullptr;
    std::erase(active, nullptr);
  }
}

std::unique_ptr<Drafter> createModelDrafter(Model &draft, const Limits &target,
                                            std::optional<int64_t> keptTokens) {
  // Models of one family may pad the same tokens to different sizes.
  int64_t vocabulary = draft.getLimits().vocabulary;
  if (std::abs(vocabulary - target.vocabulary) > target.vocabulary / 100)
    failArgument("the draft has ", vocabulary, " tokens and the model has ",
                 target.vocabulary, "; use a draft with the same tokenizer");
  return std::make_unique<ModelDrafter>(draft, target, keptTokens);
}

} // namespace partita::runtime::engine
