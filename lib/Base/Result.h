//===- Result.h - A value, or why there is none ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_BASE_RESULT_H
#define PARTITA_LIB_BASE_RESULT_H

#include <optional>
#include <string>

namespace partita_base {

struct Failure {
  std::string message;
};

template <typename T>
class [[nodiscard]] Result {
public:
  Result(T value) : value(std::move(value)) {}
  Result(Failure failure) : failure(std::move(failure)) {}

  explicit operator bool() const { return value.has_value(); }
  T &operator*() { return *value; }
  T *operator->() { return &*value; }
  const Failure &getFailure() const { return failure; }

private:
  std::optional<T> value;
  Failure failure;
};

} // namespace partita_base

#endif // PARTITA_LIB_BASE_RESULT_H
