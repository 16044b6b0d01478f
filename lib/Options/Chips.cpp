//===- Chips.cpp - Chooses what to compile for ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Options/Chips.h"

#include <algorithm>

using namespace mlir;

std::string partita::getChip(const PipelineOptions &options) {
  if (!options.chip.empty())
    return options.chip;
  return options.target == Target::Host ? "native" : "sm_80";
}

std::string partita::chooseChip(const std::vector<int32_t> &capabilities) {
  if (capabilities.empty())
    return "sm_80";
  auto [oldest, newest] =
      std::minmax_element(capabilities.begin(), capabilities.end());
  // The instructions of sm_90a are on no other GPU.
  if (*oldest == 90 && *newest == 90)
    return "sm_90a";
  if (*oldest >= 100)
    return "sm_" + std::to_string(*oldest);
  for (int32_t chip : {90, 89, 87, 86, 80})
    if (chip <= *oldest)
      return "sm_" + std::to_string(chip);
  return "";
}
