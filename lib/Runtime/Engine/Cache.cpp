//===- Cache.cpp - Who holds which pages and slots ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Engine/Cache.h"

#include <utility>

namespace partita::runtime::engine {

static constexpr int64_t defaultKeptTokens = 2048, leastKeptSlots = 8;

/// A model without attention has pages in name only, to find its snapshots by.
static constexpr int64_t nominalPages = INT32_MAX, nominalKeptPages = 4096;

Cache::Cache(const Limits &limits, std::optional<int64_t> keptTokens)
    : limits(limits), pages{limits.pages ? limits.pages : nominalPages},
      slots{limits.slots},
      keptPages(keptTokens.value_or(defaultKeptTokens) / limits.pageTokens),
      // About two snapshots for each conversation of 512 tokens.
      keptSlots(std::max(leastKeptSlots, keptTokens.value_or(0) / 256)),
      keepsLongest(!keptTokens || !limits.pages) {
  if (!limits.pages)
    keptPages = nominalKeptPages;
}

int32_t Cache::Pool::take() {
  if (freed.empty())
    return touched++;
  int32_t index = freed.top();
  freed.pop();
  return index;
}

int32_t Cache::takePage() {
  if (pages.shouldEvict(std::ssize(idlePages), keptPages)) {
    Prefix &oldest = *idlePages.front();
    idlePages.pop_front();
    dropSnapshot(oldest);
    pages.freed.push(oldest.page);
    prefixes.erase(prefixes.find(Key(oldest.parent, oldest.tokens)));
  }
  return pages.take();
}

int32_t Cache::takeSlot() {
  if (slots.shouldEvict(std::ssize(idleSnapshots), keptSlots))
    dropSnapshot(*idleSnapshots.front());
  return slots.take();
}

void Cache::dropSnapshot(Prefix &prefix) {
  if (prefix.snapshot == none || prefix.readers > 0)
    return;
  idleSnapshots.erase(prefix.idleSnapshot);
  slots.freed.push(std::exchange(prefix.snapshot, none));
}

Cache::Key Cache::getKey(Prefix *parent, std::span<const Token> tokens,
                         int64_t page) const {
  return {parent, tokens.subspan(page * limits.pageTokens, limits.pageTokens)};
}

void Cache::share(Sequence &sequence, Prefix &next) {
  if (next.holders++ == 0)
    idlePages.erase(next.idlePage);
  if (sequence.sharedPages == std::ssize(sequence.pages))
    sequence.pages.push_back(next.page);
  int32_t own =
      std::exchange(sequence.pages[sequence.sharedPages++], next.page);
  if (own != next.page)
    pages.freed.push(own);
  sequence.prefix = &next;
}

void Cache::setOrigin(Sequence &sequence, Prefix *origin) {
  if (origin && origin->readers++ == 0)
    idleSnapshots.erase(origin->idleSnapshot);
  if (Prefix *last = std::exchange(sequence.origin, origin);
      last && --last->readers == 0)
    last->idleSnapshot = idleSnapshots.insert(idleSnapshots.end(), last);
  sequence.sourceSlot = origin ? origin->snapshot : sequence.slot;
}

void Cache::catchUp(Sequence &sequence, std::span<const Token> tokens) {
  std::vector<Prefix *> path;
  size_t usable = 0;
  // The last token is always computed, for its logits.
  int64_t page = sequence.sharedPages,
          end = (std::ssize(tokens) - 1) / limits.pageTokens;
  for (; page < end; ++page) {
    auto next = prefixes.find(
        getKey(path.empty() ? sequence.prefix : path.back(), tokens, page));
    if (next == prefixes.end())
      break;
    path.push_back(&next->second);
    if (!limits.slots || next->second.snapshot != none)
      usable = path.size();
  }
  sequence.branch = page * limits.pageTokens;
  if (usable == 0)
    return;
  for (Prefix *next : std::span(path).first(usable))
    share(sequence, *next);
  sequence.computed = sequence.sharedPages * limits.pageTokens;
  if (limits.slots)
    setOrigin(sequence, sequence.prefix);
}

bool Cache::open(Sequence &sequence, std::span<const Token> tokens,
                 int64_t others) {
  catchUp(sequence, tokens);
  int64_t needed = limits.countPages(std::ssize(tokens)) - sequence.sharedPages;
  // Each needs a page to grow into, and a few slots are left for snapshots.
  int64_t spareSlots = std::min(others, limits.slots / 8);
  if (needed + others > getAvailablePages() ||
      (limits.slots && getAvailableSlots() <= spareSlots)) {
    close(sequence);
    return false;
  }
  sequence.isOpen = reserve(sequence, std::ssize(tokens));
  if (limits.slots)
    sequence.slot = takeSlot();
  return true;
}

void Cache::close(Sequence &sequence) {
  dropTrial(sequence);
  setOrigin(sequence, nullptr);
  if (sequence.slot != none)
    slots.freed.push(sequence.slot);
  for (int32_t page : std::span(sequence.pages).subspan(sequence.sharedPages))
    pages.freed.push(page);
  for (Prefix *prefix = sequence.prefix; prefix; prefix = prefix->parent)
    if (--prefix->holders == 0)
      prefix->idlePage = idlePages.insert(idlePages.end(), prefix);
  if (keepsLongest)
    keptPages = std::max(keptPages, sequence.sharedPages);
  sequence = {};
}

bool Cache::reserve(Sequence &sequence, int64_t length) {
  int64_t needed = limits.countPages(length) - std::ssize(sequence.pages);
  if (needed > getAvailablePages())
    return false;
  for (; needed > 0; --needed)
    sequence.pages.push_back(takePage());
  return true;
}

void Cache::takeSnapshot(Sequence &sequence, bool isLasting) {
  Prefix &prefix = *sequence.prefix;
  if (prefix.snapshot != none)
    return;
  if (Prefix *passed = std::exchange(sequence.passing, nullptr))
    dropSnapshot(*passed);
  if (getAvailableSlots() == 0)
    return;
  // Nothing is copied: the next run reads the snapshot, and writes a new slot.
  prefix.snapshot = std::exchange(sequence.slot, takeSlot());
  prefix.idleSnapshot = idleSnapshots.insert(idleSnapshots.end(), &prefix);
  setOrigin(sequence, &prefix);
  if (!isLasting)
    sequence.passing = &prefix;
}

void Cache::advance(Sequence &sequence, std::span<const Token> computed,
                    bool isLasting) {
  if (sequence.trialSlot != none)
    std::swap(sequence.slot, sequence.trialSlot);
  dropTrial(sequence);
  setOrigin(sequence, nullptr);
  sequence.computed = std::ssize(computed);

  while (sequence.sharedPages < sequence.computed / limits.pageTokens) {
    auto [parent, tokens] =
        getKey(sequence.prefix, computed, sequence.sharedPages);
    auto [entry, isNew] =
        prefixes.try_emplace({parent, {tokens.begin(), tokens.end()}});
    Prefix &next = entry->second;
    if (isNew)
      next = {.parent = parent,
              .tokens = entry->first.second,
              .page = sequence.pages[sequence.sharedPages],
              .idlePage = idlePages.insert(idlePages.end(), &next)};
    share(sequence, next);
  }
  if (limits.slots && sequence.computed % limits.pageTokens == 0)
    takeSnapshot(sequence, isLasting);
}

bool Cache::beginTrial(Sequence &sequence) {
  if (!limits.slots)
    return true;
  if (getAvailableSlots() == 0)
    return false;
  sequence.trialSlot = takeSlot();
  return true;
}

void Cache::dropTrial(Sequence &sequence) {
  if (sequence.trialSlot != none)
    slots.freed.push(std::exchange(sequence.trialSlot, none));
}

} // namespace partita::runtime::engine
