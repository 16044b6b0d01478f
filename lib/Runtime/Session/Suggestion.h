//===- Suggestion.h - Finds the name that was meant -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_SESSION_SUGGESTION_H
#define PARTITA_LIB_RUNTIME_SESSION_SUGGESTION_H

#include <string>
#include <string_view>
#include <vector>

namespace partita::runtime {

/// Returns "; did you mean 'x'?" for the nearest candidate, if one is near.
std::string suggest(std::string_view name,
                    const std::vector<std::string_view> &candidates);

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_SESSION_SUGGESTION_H
