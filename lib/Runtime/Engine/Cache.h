//===- Cache.h - Who holds which pages and slots --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_ENGINE_CACHE_H
#define PARTITA_LIB_RUNTIME_ENGINE_CACHE_H

#include "Runtime/Engine/Model.h"

#include <algorithm>
#include <list>
#include <map>
#include <optional>
#include <queue>
#include <span>
#include <vector>

namespace partita::runtime::engine {

/// A full page, as a node of the tree of all prefixes that the cache knows.
struct Prefix {
  Prefix *parent;
  /// Those of its own page.
  std::span<const Token> tokens;
  int32_t page;
  /// The slot with the recurrences' state after its last token, if any.
  int32_t snapshot = none;
  /// The sequences that start with it, and those that are to read its snapshot.
  int32_t holders = 0, readers = 0;
  /// Its places in the lists of what may be evicted.
  std::list<Prefix *>::iterator idlePage, idleSnapshot;
};

/// One request's part of a cache.
struct Sequence {
  int32_t getTargetSlot() const { return trialSlot == none ? slot : trialSlot; }

  bool isOpen = false;
  /// The tokens that have been through the model.
  int64_t computed = 0;
  /// The first `sharedPages` are those of `prefix` and its ancestors.
  std::vector<int32_t> pages;
  int64_t sharedPages = 0;
  Prefix *prefix = nullptr;
  /// Where it leaves the prefixes that it was last compared with.
  int64_t branch = 0;

  /// The state after `computed` tokens is in the source: its own slot, or the
  /// snapshot of `origin`.
  int32_t slot = none, sourceSlot = none, trialSlot = none;
  Prefix *origin = nullptr;
  /// Has a snapshot that the sequence's next one replaces.
  Prefix *passing = nullptr;
};

/// Hands out pages and slots, and keeps full pages and snapshots of slots for
/// requests that start alike, until it needs their room.
class Cache {
public:
  /// Memory is touched only as far as it is used, so prefixes that no request
  /// holds give way before more is, once they exceed `keptTokens`. By default
  /// that is a few thousand, or the longest sequence.
  Cache(const Limits &limits, std::optional<int64_t> keptTokens);
  Cache(const Cache &) = delete;

  /// Reuses what it can of `tokens`, and gives the sequence room for the rest,
  /// unless that leaves too little for the `others` that are open.
  bool open(Sequence &sequence, std::span<const Token> tokens, int64_t others);
  void close(Sequence &sequence);

  /// Skips what other sequences have computed of all but the last of `tokens`.
  void catchUp(Sequence &sequence, std::span<const Token> tokens);
  /// Makes room for `length` tokens, if there is any.
  bool reserve(Sequence &sequence, int64_t length);
  /// Notes that the tokens in `computed` have been through the model, and keeps
  /// their state if that ends a page: as long as there is room if `isLasting`,
  /// and else until the sequence's next. Accepts a trial.
  void advance(Sequence &sequence, std::span<const Token> computed,
               bool isLasting);

  /// Has the next run leave its state in a spare slot, so that it can be
  /// undone.
  bool beginTrial(Sequence &sequence);
  void dropTrial(Sequence &sequence);

  int64_t getKeptPages() const { return std::ssize(idlePages); }
  int64_t getUsedPages() const { return pages.size - getAvailablePages(); }
  int64_t getUsedSlots() const { return slots.size - getAvailableSlots(); }

private:
  /// Gives the lowest free index.
  struct Pool {
    int64_t countFree() const { return size - touched + std::ssize(freed); }
    /// Whether one of `idle` things should be evicted for the next `take`.
    bool shouldEvict(int64_t idle, int64_t kept) const {
      return freed.empty() && (touched == size || idle > kept);
    }
    int32_t take();

    int64_t size;
    int32_t touched = 0;
    std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> freed;
  };

  /// A prefix is found by its parent and its tokens themselves, not by a hash.
  struct ByTokens {
    using is_transparent = void;
    bool operator()(const auto &lhs, const auto &rhs) const {
      if (lhs.first != rhs.first)
        return std::less()(lhs.first, rhs.first);
      return std::ranges::lexicographical_compare(lhs.second, rhs.second);
    }
  };
  using Key = std::pair<Prefix *, std::span<const Token>>;

  int64_t getAvailablePages() const {
    return pages.countFree() + std::ssize(idlePages);
  }
  int64_t getAvailableSlots() const {
    return slots.countFree() + std::ssize(idleSnapshots);
  }
  int32_t takePage();
  int32_t takeSlot();
  void dropSnapshot(Prefix &prefix);

  Key getKey(Prefix *parent, std::span<const Token> tokens, int64_t page) const;
  /// Makes `next` the sequence's prefix, in place of any page of its own there.
  void share(Sequence &sequence, Prefix &next);
  /// Makes a snapshot, or with null the sequence's own slot, its source.
  void setOrigin(Sequence &sequence, Prefix *origin);
  void takeSnapshot(Sequence &sequence, bool isLasting);

  const Limits limits;
  Pool pages, slots;
  int64_t keptPages, keptSlots;
  bool keepsLongest;
  std::map<std::pair<Prefix *, std::vector<Token>>, Prefix, ByTokens> prefixes;
  /// The longest unused come first, and so a prefix before its parent.
  std::list<Prefix *> idlePages, idleSnapshots;
};

} // namespace partita::runtime::engine

#endif // PARTITA_LIB_RUNTIME_ENGINE_CACHE_H
