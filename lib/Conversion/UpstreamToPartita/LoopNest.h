//===- LoopNest.h - The loops of a linalg op ------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_UPSTREAMTOPARTITA_LOOPNEST_H
#define PARTITA_LIB_CONVERSION_UPSTREAMTOPARTITA_LOOPNEST_H

#include "Conversion/UpstreamToPartita/Importer.h"

namespace mlir::partita::upstream {

using Loops = SmallVector<int64_t>;

/// A tensor, and the element of it that each iteration reads.
struct MappedTensor {
  Value tensor;
  AffineMap map;
};

/// A tensor with a dimension for each of `loops`.
struct Partial {
  Value tensor;
  Loops loops;
};

class LoopNest {
public:
  LoopNest(Importer &importer, SmallVector<Expr> extents)
      : importer(importer), extents(std::move(extents)) {}

  Loops getLoops() const {
    return llvm::to_vector(llvm::seq<int64_t>(extents.size()));
  }
  SmallVector<Expr> getExtents(ArrayRef<int64_t> loops) const;

  /// What `access` reads, with a dimension for each of `loops`, which include
  /// all that it uses.
  Value arrange(const MappedTensor &access, ArrayRef<int64_t> loops) const;
  /// Puts the dimensions of `partial` in the order of `loops`.
  Value reorder(const Partial &partial, ArrayRef<int64_t> loops) const;

  /// The sum of `lhs * rhs` over all loops but `kept`, if it is worth a matrix
  /// product or a convolution.
  std::optional<Partial> buildProduct(const MappedTensor &lhs,
                                      const MappedTensor &rhs,
                                      ArrayRef<int64_t> kept,
                                      Type element) const;

  Importer &importer;
  SmallVector<Expr> extents;
};

} // namespace mlir::partita::upstream

#endif // PARTITA_LIB_CONVERSION_UPSTREAMTOPARTITA_LOOPNEST_H
