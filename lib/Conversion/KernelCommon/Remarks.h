//===- Remarks.h - Why a kernel takes a slow path -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELCOMMON_REMARKS_H
#define PARTITA_LIB_CONVERSION_KERNELCOMMON_REMARKS_H

#include "Dialect/Kernel/IR/Kernel.h"

namespace mlir::partita::lowering {

/// Remarks on each product of `func` that has to decode its 4-bit operand one
/// element at a time.
void remarkSlowDecoding(kernel::FuncOp func);

} // namespace mlir::partita::lowering

#endif // PARTITA_LIB_CONVERSION_KERNELCOMMON_REMARKS_H
