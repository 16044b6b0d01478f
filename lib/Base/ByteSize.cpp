//===- ByteSize.cpp - Reads sizes of memory -------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Base/ByteSize.h"

#include "Base/Text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <strings.h>

namespace partita_base {

static std::optional<double> getScale(const std::string &unit) {
  static constexpr std::pair<const char *, double> scales[] = {
      {"", 1},     {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30},
      {"KB", 1e3}, {"MB", 1e6},     {"GB", 1e9}};
  bool countsBits = unit.size() == 2 && unit.back() == 'b';
  for (auto [name, scale] : scales)
    if (strcasecmp(unit.c_str(), name) == 0)
      return countsBits ? scale / 8 : scale;
  return std::nullopt;
}

std::optional<int64_t> parseByteSize(std::string_view text) {
  text = trim(text);
  double number = 0;
  auto [rest, error] =
      std::from_chars(text.data(), text.data() + text.size(), number);
  std::optional<double> scale =
      getScale(std::string(trim(text.substr(rest - text.data()))));
  if (error != std::errc() || !scale || !std::isfinite(number) || number < 0)
    return std::nullopt;
  return static_cast<int64_t>(std::min(number * *scale, 0x1p62));
}

} // namespace partita_base
