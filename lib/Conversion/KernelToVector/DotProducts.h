//===- DotProducts.h - Products that read a weight in place ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_DOTPRODUCTS_H
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_DOTPRODUCTS_H

#include "Conversion/KernelToVector/Routines.h"

namespace mlir::partita::host {

/// Sets `result` to the dot product of each row of `lhs` with each of `rhs`, or
/// adds them if `accumulate`, an i1, is set. The result has room for a multiple
/// of four columns. The order of a sum depends only on the depth.
///
/// `rhs` holds floats of any width, and is prefetched. In a paired product it
/// holds bf16, and the shape's depth counts its pairs.
void multiplyRows(KernelBuilder &b, const Matrix &lhs, const Matrix &rhs,
                  const Matrix &result, const ProductShape &shape,
                  bool hasWholeVectors, Value accumulate);

} // namespace mlir::partita::host

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_DOTPRODUCTS_H
