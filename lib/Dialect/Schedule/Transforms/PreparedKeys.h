//===- PreparedKeys.h - Names for what is made from weights ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_SCHEDULE_TRANSFORMS_PREPAREDKEYS_H
#define PARTITA_LIB_DIALECT_SCHEDULE_TRANSFORMS_PREPAREDKEYS_H

#include "Dialect/Schedule/IR/Schedule.h"

namespace mlir::partita::schedule {

/// Gives each tensor that depends on frozen weights alone a digest of how it is
/// made. Names of kernels and places in the source do not enter it, so programs
/// that pack a weight alike share the result.
class PreparedKeys {
public:
  explicit PreparedKeys(const SymbolTable &symbols) : symbols(symbols) {}

  StringAttr get(Value tensor);

private:
  const SymbolTable &symbols;
  DenseMap<Value, StringAttr> keys;
};

} // namespace mlir::partita::schedule

#endif // PARTITA_LIB_DIALECT_SCHEDULE_TRANSFORMS_PREPAREDKEYS_H
