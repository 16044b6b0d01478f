//===- DecodeOps.h - Quantised tensors of any encoding --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_DECODEOPS_H
#define PARTITA_DIALECT_PARTITA_IR_DECODEOPS_H

#include "partita/Dialect/Partita/IR/Encoding.h"
#include "partita/Dialect/Partita/IR/Partita.h"

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/DecodeOps.h.inc"

namespace mlir::partita {
void addDecodeOps(Dialect &dialect);

/// The op whose codes `value` shows, through views and casts; otherwise null.
Operation *findDecoding(Value value);
} // namespace mlir::partita

#endif // PARTITA_DIALECT_PARTITA_IR_DECODEOPS_H
