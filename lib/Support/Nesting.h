//===- Nesting.h - Limits on nesting --------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_SUPPORT_NESTING_H
#define PARTITA_LIB_SUPPORT_NESTING_H

#include "mlir/IR/Operation.h"
#include "llvm/Support/Error.h"

namespace mlir::partita {

/// Refuses MLIR text that is nested deeply enough to exhaust the stack
/// of upstream's recursive parser.
llvm::Error checkNesting(llvm::StringRef text);

/// Refuses IR that is too deep for recursive walks, or whose attributes, types
/// or locations are too large to print. Aliases and bytecode give such IR from
/// a small, flat file. `root` need not be verified.
llvm::Error checkNesting(Operation *root);

} // namespace mlir::partita

#endif // PARTITA_LIB_SUPPORT_NESTING_H
