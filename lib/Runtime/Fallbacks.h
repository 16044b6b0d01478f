//===- Fallbacks.h - What ran another way than planned --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_FALLBACKS_H
#define PARTITA_LIB_RUNTIME_FALLBACKS_H

#include "Runtime/Forking.h"

#include <algorithm>
#include <string>
#include <vector>

namespace partita::runtime {

/// What an executable's driver and libraries have refused. Safe to use from any
/// thread.
class Fallbacks {
public:
  /// Says what happened instead, and why. Repeats are dropped.
  void add(std::string line) {
    // Messages may hold sizes, of which there is no end.
    constexpr size_t maxLines = 64;
    std::ranges::replace(line, '\n', ' ');
    std::lock_guard lock(mutex);
    if (lines.size() < maxLines && !std::ranges::count(lines, line))
      lines.push_back(std::move(line));
  }

  std::string print() const {
    std::lock_guard lock(mutex);
    std::string text;
    for (const std::string &line : lines)
      text += line + '\n';
    return text;
  }

private:
  mutable Mutex mutex;
  std::vector<std::string> lines;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_FALLBACKS_H
