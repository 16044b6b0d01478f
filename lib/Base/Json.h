//===- Json.h - Parses JSON with limits -----------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_BASE_JSON_H
#define PARTITA_LIB_BASE_JSON_H

#include "Base/Result.h"

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace partita_base {

/// Takes a file's bytes. A failure gives the line and the column. `Json` is
/// `nlohmann::json`, or the slower `nlohmann::ordered_json`.
template <typename Json>
Result<Json> parseJson(std::string_view bytes);

} // namespace partita_base

#endif // PARTITA_LIB_BASE_JSON_H
