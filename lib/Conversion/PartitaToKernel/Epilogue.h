//===- Epilogue.h - Finds the ops that follow a product -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_PARTITATOKERNEL_EPILOGUE_H
#define PARTITA_LIB_CONVERSION_PARTITATOKERNEL_EPILOGUE_H

#include "mlir/IR/Operation.h"
#include "llvm/ADT/DenseSet.h"

namespace mlir::partita {

constexpr int64_t kLongestVector = 1 << 15;

/// Whether `op` multiplies a single short row by a matrix, as in decoding. Each
/// part of such a kernel reads the whole row, and has time to compute it too.
bool isVectorProduct(Operation *op);

/// Whether `op` is arithmetic that costs about as much as a load.
bool isCheapArithmetic(Operation *op);

/// The longest run of ops that can be applied to each element of `product` as
/// it is made, in order, starting with `product` itself. Only the last one's
/// result is used elsewhere, and none is in `taken`. The run ends ahead of any
/// use of the product's other results.
SmallVector<Operation *> findEpilogue(Operation *product,
                                      const DenseSet<Operation *> &taken);

} // namespace mlir::partita

#endif // PARTITA_LIB_CONVERSION_PARTITATOKERNEL_EPILOGUE_H
