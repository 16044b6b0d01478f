//===- Request.cpp - One prompt and what follows it -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Engine/Request.h"

namespace partita::runtime::engine {

static int64_t findMaxLength(const PartitaRequestOptions &options,
                             const Limits &limits) {
  if (options.promptSize == 0)
    failArgument("the prompt is empty");
  if (options.maxNewTokens < 0)
    failArgument("the number of new tokens is ", options.maxNewTokens,
                 ", but must not be negative");
  bool isUnlimited = options.maxNewTokens == PARTITA_UNLIMITED;
  int64_t added = isUnlimited ? 1 : options.maxNewTokens;
  if (added <= limits.context - options.promptSize)
    return isUnlimited ? limits.context : options.promptSize + added;
  bool fillsCache = limits.context == limits.pages * limits.pageTokens;
  fail(PartitaErrorTooLong, "a prompt of ", options.promptSize, " tokens and ",
       added, " more can never fit, as ",
       fillsCache ? "the cache holds " : "the model's context is ",
       limits.context, " tokens");
}

Request::Request(const PartitaRequestOptions &options, const Limits &limits)
    : tokens(readTokens(options.prompt, options.promptSize, limits.vocabulary,
                        "the prompt")),
      promptSize(options.promptSize), maxLength(findMaxLength(options, limits)),
      stopTokens(readTokens(options.stopTokens, options.stopTokenCount,
                            limits.vocabulary, "the stop tokens")),
      reportsLogProbabilities(options.reportsLogProbabilities),
      sampler(options, tokens, limits.vocabulary), tag(options.tag),
      tokensPerNews(options.tokensPerNews) {}

PartitaFinish Request::append(Token token) {
  tokens.push_back(token);
  sampler.note(token);
  awaitsMask = !sampler.mask.empty();
  if (std::ranges::count(stopTokens, token))
    return PartitaFinishStop;
  return getLength() == maxLength ? PartitaFinishLength : PartitaFinishNone;
}

PartitaProgress Request::read(int64_t capacity, int64_t *output,
                              PartitaLogProbabilities *probabilities) {
  if (probabilities && !reportsLogProbabilities)
    failArgument("the request does not report log-probabilities");
  if (failure && countUnread() == 0)
    throw Error(*failure);
  int64_t count = std::min(capacity, countUnread());
  std::copy_n(tokens.begin() + promptSize + readCount, count, output);
  readCount += count;
  if (probabilities)
    std::copy_n(logProbabilities.begin(), count, probabilities);
  if (reportsLogProbabilities)
    logProbabilities.erase(logProbabilities.begin(),
                           logProbabilities.begin() + count);
  return {count, reusedTokens, countUnread() ? PartitaFinishNone : finish};
}

} // namespace partita::runtime::engine
