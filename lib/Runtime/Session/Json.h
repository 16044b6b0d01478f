//===- Json.h - Parses JSON with limits -----------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_SESSION_JSON_H
#define PARTITA_LIB_RUNTIME_SESSION_JSON_H

#include <nlohmann/json.hpp>
#include <string_view>

namespace partita::runtime {

/// Throws an error that gives the line and column.
nlohmann::json parseJson(std::string_view text);

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_SESSION_JSON_H
