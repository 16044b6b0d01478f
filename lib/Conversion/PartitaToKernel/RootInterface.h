//===- RootInterface.h - Ops with kernels of their own --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_PARTITATOKERNEL_ROOTINTERFACE_H
#define PARTITA_LIB_CONVERSION_PARTITATOKERNEL_ROOTINTERFACE_H

#include "mlir/IR/OpDefinition.h"

namespace mlir::partita {
class RootBuilder;
} // namespace mlir::partita

#include "Conversion/PartitaToKernel/RootInterface.h.inc"

#endif // PARTITA_LIB_CONVERSION_PARTITATOKERNEL_ROOTINTERFACE_H
