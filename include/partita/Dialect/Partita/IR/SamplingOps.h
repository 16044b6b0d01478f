//===- SamplingOps.h - Ops that choose tokens -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_SAMPLINGOPS_H
#define PARTITA_DIALECT_PARTITA_IR_SAMPLINGOPS_H

#include "partita/Dialect/Partita/IR/Partita.h"

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/SamplingOps.h.inc"

namespace mlir::partita {

/// The tokens that one word of a mask has bits for.
constexpr int64_t kMaskWordBits = 32;

void addSamplingOps(Dialect &dialect);

} // namespace mlir::partita

#endif // PARTITA_DIALECT_PARTITA_IR_SAMPLINGOPS_H
