//===- Kernel.h - The kernel dialect --------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_KERNEL_IR_KERNEL_H
#define PARTITA_LIB_DIALECT_KERNEL_IR_KERNEL_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "partita/Dialect/Partita/IR/Encoding.h"
#include "partita/Dialect/Partita/IR/PartitaAttrs.h"

#include "Dialect/Kernel/IR/KernelDialect.h.inc"

namespace mlir::partita::kernel {

/// What a region yields; null if it only stores.
Value getYieldedValue(Region &region);

/// The extent of each leading argument of a region of a root or a loop.
SmallVector<Expr> getIndexExtents(Region &region);

/// Gives an empty region of a root or a loop its block: the indices, then one
/// argument of type `value` if that is given.
Block *addScalarBlock(Region &region, Type value = {});

} // namespace mlir::partita::kernel

#define GET_OP_CLASSES
#include "Dialect/Kernel/IR/KernelOps.h.inc"

#endif // PARTITA_LIB_DIALECT_KERNEL_IR_KERNEL_H
