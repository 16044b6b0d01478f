//===- Ordered.h - Scatters whose results repeat exactly --------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_PARTITA_IR_ORDERED_H
#define PARTITA_LIB_DIALECT_PARTITA_IR_ORDERED_H

#include "llvm/ADT/StringRef.h"

namespace mlir::partita {

/// On a scatter: the updates of one element are applied in row-major order. So
/// sums repeat exactly, and the last write stays.
constexpr llvm::StringLiteral kOrderedAttrName = "partita.ordered";

/// The same, on the `kernel.map` that a scatter becomes.
constexpr llvm::StringLiteral kOrderedMapAttrName = "ordered";

} // namespace mlir::partita

#endif // PARTITA_LIB_DIALECT_PARTITA_IR_ORDERED_H
