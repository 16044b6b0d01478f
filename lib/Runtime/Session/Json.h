//===- Json.h - Parses JSON, or throws ------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_SESSION_JSON_H
#define PARTITA_LIB_RUNTIME_SESSION_JSON_H

#include "Base/Json.h"
#include "Runtime/Error.h"

#include <nlohmann/json.hpp>

namespace partita::runtime {

inline nlohmann::json parseJson(std::string_view bytes) {
  auto json = partita_base::parseJson<nlohmann::json>(bytes);
  if (!json)
    failArgument(json.getFailure().message);
  return std::move(*json);
}

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_SESSION_JSON_H
