//===- Suggestion.cpp - Finds the name that was meant ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Session/Suggestion.h"

#include "Runtime/Error.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace partita::runtime {

static size_t getEditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char character : from) {
    size_t diagonal = row[0]++;
    for (size_t column = 1; column < row.size(); ++column)
      diagonal = std::exchange(
          row[column], std::min({row[column] + 1, row[column - 1] + 1,
                                 diagonal + (character != to[column - 1])}));
  }
  return row.back();
}

std::string suggest(std::string_view name,
                    const std::vector<std::string_view> &candidates) {
  size_t best = name.size() / 3 + 2;
  std::string suggestion;
  for (std::string_view candidate : candidates) {
    if (candidate.size() >= name.size() + best)
      continue;
    if (size_t distance = getEditDistance(name, candidate); distance < best) {
      best = distance;
      suggestion = concat("; did you mean '", candidate, "'?");
    }
  }
  return suggestion;
}

} // namespace partita::runtime
