//===- Routine.h - What a library call can call ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_ROUTINE_H
#define PARTITA_LIB_RUNTIME_ROUTINE_H

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace partita::runtime {

/// What a library call passes, at the sizes of one call.
struct RoutineArguments {
  struct Argument {
    bool operator==(const Argument &) const = default;

    std::string_view name;
    std::vector<int64_t> integers;
    double number = 0;
  };

  /// Returns null if there is none of that name.
  const Argument *find(std::string_view name) const {
    for (const Argument &argument : named)
      if (argument.name == name)
        return &argument;
    return nullptr;
  }

  std::vector<Argument> named;
  std::vector<int64_t> bufferBytes;
};

/// One function of a library, on one device.
class Routine {
public:
  virtual ~Routine() = default;

  /// Whether the library has a form for such a call. Throws if the arguments
  /// are malformed, or overrun the buffers.
  virtual bool suits(const RoutineArguments &arguments) const = 0;
  /// Returns a fallback's line.
  virtual std::string describeFallback(std::string_view reason) const = 0;

  /// Empty, or such a line that says why it can take no call.
  std::string refusal;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_ROUTINE_H
