//===- Request.h - One prompt and what follows it -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_ENGINE_REQUEST_H
#define PARTITA_LIB_RUNTIME_ENGINE_REQUEST_H

#include "Runtime/Engine/Cache.h"
#include "Runtime/Engine/Sampler.h"
#include "Runtime/Error.h"

#include <condition_variable>
#include <memory>

namespace partita::runtime::engine {

/// The engine's mutex guards all of it. But while it `isBusy`, only its step's
/// thread changes the tokens, the sampler and the sequences, and so that thread
/// needs no lock to read them.
struct Request {
  /// Throws if the options cannot be, or can never fit.
  Request(const PartitaRequestOptions &options, const Limits &limits);

  int64_t getLength() const { return std::ssize(tokens); }
  int64_t countUncomputed() const { return getLength() - sequence.computed; }
  int64_t countUnread() const { return getLength() - promptSize - readCount; }
  bool hasEnded() const { return finish != PartitaFinishNone; }
  bool hasNews() const {
    return tag && (hasEnded() || awaitsMask || countUnread() >= tokensPerNews);
  }

  /// Adds a token to the output, and returns how that ends the request.
  PartitaFinish append(Token token);
  /// See partitaRequestRead.
  PartitaProgress read(int64_t capacity, int64_t *output,
                       PartitaLogProbabilities *probabilities);

  /// The prompt, and then the output.
  std::vector<Token> tokens;
  const int64_t promptSize, maxLength;
  const std::vector<Token> stopTokens;
  const bool reportsLogProbabilities;
  Sampler sampler;

  // For the scheduler.
  uint64_t arrival = 0;
  Sequence sequence, draftSequence;
  bool isBusy = false, awaitsMask = false, wasPreempted = false;
  /// Follows how many guesses have been right.
  int64_t guessLimit = 4;

  // For the reader.
  PartitaFinish finish = PartitaFinishNone;
  std::optional<Error> failure;
  int64_t reusedTokens = 0, readCount = 0;
  /// Those of the unread tokens.
  std::vector<PartitaLogProbabilities> logProbabilities;
  const uint64_t tag;
  const int64_t tokensPerNews;
  bool isAnnounced = false;
  /// Waiters are woken only at the end, or by this many unread tokens.
  int64_t awaitedCount = PARTITA_UNLIMITED;
  std::condition_variable progressed;
};

/// A request's share of one step.
struct Part {
  /// Whether the step chooses the request's next token.
  bool isLast() const { return end == request->getLength(); }

  std::shared_ptr<Request> request;
  /// It computes the request's tokens up to here.
  int64_t end;
  /// Whether it ends there so that other requests can go on from its state.
  bool endsAtBranch = false;
  /// The tokens that are tried after those, and how many there is room for.
  std::vector<Token> guesses;
  int64_t guessRoom = 0;
  /// Its first row and its first report in the batch.
  int32_t row = none;
  int64_t report = 0;
};

} // namespace partita::runtime::engine

#endif // PARTITA_LIB_RUNTIME_ENGINE_REQUEST_H
