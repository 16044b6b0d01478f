//===- Settings.h - What the environment chooses for GPUs -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_CUDA_SETTINGS_H
#define PARTITA_LIB_RUNTIME_CUDA_SETTINGS_H

#include "Runtime/Error.h"
#include "Runtime/Fallbacks.h"

#include <optional>

namespace partita::runtime::cuda {

/// Whether to use something that calls can do without.
class Setting {
public:
  /// Reads a variable that is "on" by default, "off" or "strict". `outcome`
  /// says what happens when the thing fails.
  Setting(const char *variable, const char *outcome, Fallbacks &fallbacks);

  bool isOn() const { return on; }

  /// Returns a fallback's line.
  std::string describe(std::string_view reason) const {
    return concat(outcome, ": ", reason);
  }
  void noteFallback(std::string_view reason) const {
    fallbacks.add(describe(reason));
  }

  /// Returns why `body` fails, if it does. A strict setting throws instead.
  template <typename Body>
  std::optional<std::string> findFailure(Body body) const {
    try {
      body();
      return std::nullopt;
    } catch (const Error &error) {
      if (strict)
        fail(error.code, variable, " is strict, and ", error.what());
      return error.what();
    }
  }

  /// Returns whether `body` succeeds, and otherwise notes the fallback.
  template <typename Body>
  bool attempt(Body body) const {
    std::optional<std::string> failure = findFailure(body);
    if (failure)
      noteFallback(*failure);
    return !failure;
  }

private:
  const char *variable, *outcome;
  Fallbacks &fallbacks;
  bool on, strict;
};

} // namespace partita::runtime::cuda

#endif // PARTITA_LIB_RUNTIME_CUDA_SETTINGS_H
