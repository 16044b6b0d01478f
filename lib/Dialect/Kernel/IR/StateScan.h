//===- StateScan.h - The root of linear recurrences -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_KERNEL_IR_STATESCAN_H
#define PARTITA_LIB_DIALECT_KERNEL_IR_STATESCAN_H

#include "Dialect/Kernel/IR/Kernel.h"

#define GET_OP_CLASSES
#include "Dialect/Kernel/IR/StateScan.h.inc"

#endif // PARTITA_LIB_DIALECT_KERNEL_IR_STATESCAN_H
