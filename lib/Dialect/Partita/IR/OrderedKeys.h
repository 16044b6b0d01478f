//===- OrderedKeys.h - Integers in the order of any elements --------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_PARTITA_IR_ORDEREDKEYS_H
#define PARTITA_LIB_DIALECT_PARTITA_IR_ORDEREDKEYS_H

#include "partita/Dialect/Partita/IR/TensorBuilder.h"

namespace mlir::partita {

/// Signed integers of 32 or 64 bits, in the order of the elements. NaN is the
/// greatest, and the two zeros are equal.
Value buildOrderedKeys(TensorBuilder &b, Value input);

} // namespace mlir::partita

#endif // PARTITA_LIB_DIALECT_PARTITA_IR_ORDEREDKEYS_H
