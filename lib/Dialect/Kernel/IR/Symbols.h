//===- Symbols.h - The size symbols of a kernel ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_KERNEL_IR_SYMBOLS_H
#define PARTITA_LIB_DIALECT_KERNEL_IR_SYMBOLS_H

#include "Dialect/Kernel/IR/Kernel.h"

namespace mlir::partita::kernel {

/// Leaves `func` with only the symbols that it uses.
void dropUnusedSymbols(FuncOp func);

} // namespace mlir::partita::kernel

#endif // PARTITA_LIB_DIALECT_KERNEL_IR_SYMBOLS_H
