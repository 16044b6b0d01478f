//===- engine.h - C API for generating from a decoder -------------*- C -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_C_ENGINE_H
#define PARTITA_C_ENGINE_H

// An engine generates tokens for many requests at once, on threads of its own,
// from a program that was compiled with the option `steps`. Submit requests,
// wait for them, and read their tokens. Only the functions that say so wait for
// a step. The conventions are those of runtime.h.
//
// A forked child has none of the engine's threads. It may destroy the handles
// that it inherits, and anything else on them fails or does nothing.

#include "partita-c/session.h"

#ifdef __cplusplus
extern "C" {
#endif

//===----------------------------------------------------------------------===//
// Engines
//===----------------------------------------------------------------------===//

typedef struct PartitaEngine PartitaEngine;

/// Zero selects the default of every field but the first.
typedef struct PartitaEngineOptions {
  /// sizeof(PartitaEngineOptions), so that the struct can grow.
  size_t structSize;
  /// A smaller model with the same tokens, and its weights, that guesses the
  /// next few tokens for one step to check. Guesses change no result.
  const PartitaProgram *draftProgram;
  PartitaParameters *draftParameters;
  /// Non-zero guesses from each request's own n-grams instead.
  int32_t draftsNgrams;
  /// The most requests that run at once. Default: 64 for each stage on host,
  /// and 256 on GPUs.
  int32_t maxRunning;
  /// Requests are refused while this many wait. Default: no limit.
  int32_t maxQueue;
  /// How many tokens of finished requests are kept for reuse, where that takes
  /// memory that was never touched. Default: 2048 or the longest request's on
  /// host, and the whole cache on GPUs.
  int64_t keptTokens;
} PartitaEngineOptions;

typedef struct PartitaEngineInfo {
  int64_t vocabulary;
  /// The most tokens of one request, its prompt included: the model's context,
  /// or the cache if that is smaller.
  int64_t context;
  /// The steps that may run at once.
  int32_t stageCount;
  int32_t deviceCount;
  /// The devices that split each layer among them.
  int32_t meshSize;
} PartitaEngineInfo;

typedef struct PartitaEngineMetrics {
  /// Requests, now.
  int64_t running, waiting;
  /// The tokens that the cache has pages for, that requests hold now, and that
  /// are kept for reuse. Zero for a model without attention.
  int64_t cacheTokens, usedTokens, keptTokens;
  /// The rest count from the engine's start.
  int64_t finishedRequests, cancelledRequests, failedRequests;
  int64_t promptTokens, reusedTokens, generatedTokens;
  int64_t preemptions, steps, draftedTokens, acceptedTokens;
} PartitaEngineMetrics;

/// Allocates the cache, and uploads or packs the weights. `options` may be
/// null.
PARTITA_RUNTIME_API PartitaError *partitaEngineCreate(
    const PartitaProgram *program, PartitaParameters *parameters,
    const PartitaEngineOptions *options, PartitaEngine **engine);

/// Cancels all requests, refuses further ones, and waits for the steps in
/// progress. Other threads may be using the engine.
PARTITA_RUNTIME_API void partitaEngineStop(PartitaEngine *engine);

/// Stops the engine and frees it. Its requests can still be read.
PARTITA_RUNTIME_API void partitaEngineDestroy(PartitaEngine *engine);

/// Lives as long as the engine.
PARTITA_RUNTIME_API const PartitaEngineInfo *
partitaEngineGetInfo(const PartitaEngine *engine);

PARTITA_RUNTIME_API PartitaError *
partitaEngineGetMetrics(PartitaEngine *engine, PartitaEngineMetrics *metrics);

/// Returns a figure of the model's steps so far, for one logical device: the
/// greatest of an arena or a peak, and else their sum. Weight bytes are what
/// the device keeps for the model, without the cache.
PARTITA_RUNTIME_API int64_t partitaEngineGetStatistic(
    const PartitaEngine *engine, int32_t device, PartitaStatistic statistic);

/// Returns the executable of one of the model's functions, for its reports, or
/// null past the last one. The engine owns it.
PARTITA_RUNTIME_API const PartitaExecutable *
partitaEngineGetExecutable(const PartitaEngine *engine, int32_t index);

//===----------------------------------------------------------------------===//
// Requests
//===----------------------------------------------------------------------===//

typedef struct PartitaRequest PartitaRequest;

/// As `maxNewTokens`, goes on until a stop token comes or the context is full.
#define PARTITA_UNLIMITED INT64_MAX

/// Start from partitaRequestOptionsInit. The engine copies all of it.
///
/// The penalties, the biases and the mask change the logits first. Then come
/// the temperature, top-k, top-p and min-p.
typedef struct PartitaRequestOptions {
  size_t structSize;
  const int64_t *prompt;
  int64_t promptSize;
  int64_t maxNewTokens;
  /// Any of these ends the request, as its last token.
  const int64_t *stopTokens;
  int64_t stopTokenCount;

  /// Zero takes the likeliest token.
  double temperature;
  /// Zero keeps all.
  int64_t topK;
  double topP, minP;
  /// With `hasSeed`, the tokens depend only on the seed, the prompt and these
  /// settings. Otherwise the engine draws a seed.
  uint64_t seed;
  int32_t hasSeed;

  /// Non-zero records log-probabilities.
  int32_t reportsLogProbabilities;
  /// Divides the positive logits, and multiplies the others, of the tokens in
  /// the prompt or the output.
  double repetitionPenalty;
  /// Are subtracted from the logit of a token in the output: once, and for each
  /// time that it occurs.
  double presencePenalty, frequencyPenalty;
  /// Each bias is added to the logit of its token.
  const int64_t *biasedTokens;
  const double *biases;
  int64_t biasCount;

  /// Null, or the mask for the first token; see partitaRequestAllow.
  const uint32_t *mask;
  int64_t maskWords;
  /// Unless it is zero, partitaEngineWaitForNews gives this for the request.
  uint64_t tag;
  /// Fewer unread tokens than this are no news, unless the request has ended or
  /// waits for a mask.
  int64_t tokensPerNews;
} PartitaRequestOptions;

typedef enum PartitaFinish {
  PartitaFinishNone,
  PartitaFinishStop,
  PartitaFinishLength,
  PartitaFinishCancelled,
  PartitaFinishFailed,
} PartitaFinish;

#define PARTITA_ALTERNATIVES 20

/// These are the model's own, from before any setting.
typedef struct PartitaLogProbabilities {
  float chosen;
  /// Those of `likeliest`, in falling order.
  float alternatives[PARTITA_ALTERNATIVES];
  /// Past the end of a smaller vocabulary they are -1.
  int32_t likeliest[PARTITA_ALTERNATIVES];
} PartitaLogProbabilities;

typedef struct PartitaProgress {
  /// The tokens that this read has given.
  int64_t count;
  /// The tokens of the prompt that were found in the cache.
  int64_t reusedTokens;
  /// None until the last token has been read.
  PartitaFinish finish;
} PartitaProgress;

/// Sets the defaults: greedy, unlimited, and with no stop token.
PARTITA_RUNTIME_API void
partitaRequestOptionsInit(PartitaRequestOptions *options);

/// Starts `count` requests, or none if one is refused: with PartitaErrorTooLong
/// if it can never fit, or with PartitaErrorQueueFull.
PARTITA_RUNTIME_API PartitaError *
partitaEngineSubmit(PartitaEngine *engine, const PartitaRequestOptions *options,
                    int64_t count, PartitaRequest **requests);

/// Waits until tagged requests have new tokens or have ended, writes up to
/// `capacity` of their tags, and returns how many; or 0 once the engine has
/// stopped and all is told. A tag comes again only after its request is read,
/// and may come once after it is destroyed.
PARTITA_RUNTIME_API int64_t partitaEngineWaitForNews(PartitaEngine *engine,
                                                     uint64_t *tags,
                                                     int64_t capacity);

/// Waits until a request has `count` unread tokens or has ended, and returns
/// non-zero; or returns 0 after `milliseconds`, unless those are negative.
PARTITA_RUNTIME_API int32_t partitaRequestWait(PartitaRequest *request,
                                               int64_t count,
                                               int32_t milliseconds);

/// Gives up to `capacity` unread tokens. `logProbabilities` is null, or has as
/// much room, for a request that reports them. If the request has failed, this
/// fails once all of its tokens have been read.
PARTITA_RUNTIME_API PartitaError *
partitaRequestRead(PartitaRequest *request, int64_t capacity, int64_t *tokens,
                   PartitaLogProbabilities *logProbabilities,
                   PartitaProgress *progress);

/// A request with a mask waits after each token until this gives it the next.
/// Bit `t % 32` of word `t / 32` allows token `t`. A mask has one word for each
/// 32 tokens of the vocabulary, and must allow some token.
PARTITA_RUNTIME_API PartitaError *partitaRequestAllow(PartitaRequest *request,
                                                      const uint32_t *mask,
                                                      int64_t maskWords);

/// Ends a request, unless it has ended, and frees its part of the cache.
PARTITA_RUNTIME_API void partitaRequestCancel(PartitaRequest *request);

/// Cancels the request and frees it.
PARTITA_RUNTIME_API void partitaRequestDestroy(PartitaRequest *request);

#ifdef __cplusplus
}
#endif

#endif // PARTITA_C_ENGINE_H
