//===- Causality.h - The keys that a query may see --------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_CAUSALITY_H
#define PARTITA_DIALECT_PARTITA_IR_CAUSALITY_H

#include "partita/Dialect/Partita/IR/PartitaAttrs.h"

namespace mlir::partita {

/// An attention's `causal` attribute, which is a unit for an offset of zero and
/// no window, and otherwise lists the offset and any window.
struct Causality {
  static Causality get(Attribute causal);
  Attribute getAttr(MLIRContext *context) const;

  /// Key `j` is hidden from query `i` if any of these is negative, where
  /// `distance` is `j - i`. There are none if `causal` is null.
  static SmallVector<Expr> getSlacks(Attribute causal, const Expr &distance);

  /// The last key that the first query sees.
  Expr offset;
  /// The most keys that a query sees.
  std::optional<Expr> window;
};

/// ` offset [past] window [8]`, or either, or nothing.
ParseResult parseCausality(AsmParser &parser, Attribute &causal);
void printCausality(AsmPrinter &printer, Operation *, Attribute causal);

} // namespace mlir::partita

#endif // PARTITA_DIALECT_PARTITA_IR_CAUSALITY_H
