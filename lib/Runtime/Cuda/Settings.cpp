//===- Settings.cpp - What the environment chooses for GPUs ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/Settings.h"

#include <cstdlib>

namespace partita::runtime::cuda {

Setting::Setting(const char *variable, const char *outcome,
                 Fallbacks &fallbacks)
    : variable(variable), outcome(outcome), fallbacks(fallbacks) {
  const char *value = std::getenv(variable);
  std::string_view text = value && *value ? value : "on";
  strict = text == "strict";
  on = strict || text == "on" || text == "1";
  if (!on && text != "off" && text != "0")
    failArgument(variable, " is '", text, "', but must be on, off or strict");
}

} // namespace partita::runtime::cuda
