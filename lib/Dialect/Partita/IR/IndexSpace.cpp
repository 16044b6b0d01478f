//===- IndexSpace.cpp - Follows indices through views ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/IndexSpace.h"

using namespace mlir;
using namespace mlir::partita;

Index IndexSpace::addLoops(ArrayRef<Expr> extents) {
  return llvm::map_to_vector(extents, [&](const Expr &extent) {
    bounds.setVariable(count, extent);
    return bounds.simplify(addData());
  });
}

Expr IndexSpace::linearize(ArrayRef<Expr> index, ArrayRef<Expr> sizes) const {
  Expr offset;
  for (auto [at, size] : llvm::zip_equal(index, sizes))
    offset = offset * size + at;
  return offset;
}

Index IndexSpace::delinearize(const Expr &offset, ArrayRef<Expr> sizes) const {
  Index index(sizes.size());
  size_t first =
      llvm::find_if(sizes, [](const Expr &size) { return size != 1; }) -
      sizes.begin();
  Expr rest = offset;
  for (size_t dim = sizes.size(); dim-- > first;) {
    Expr outer = dim == first ? 0 : bounds.simplify(floorDiv(rest, sizes[dim]));
    index[dim] = rest - outer * sizes[dim];
    rest = outer;
  }
  return index;
}

Index IndexSpace::reshape(ArrayRef<Expr> index, ArrayRef<Expr> from,
                          ArrayRef<Expr> to) const {
  // Dimensions fall into groups of equal size, which are reshaped apart. That
  // avoids divisions which would be hard to simplify away.
  for (size_t taken = 1; taken < from.size(); ++taken) {
    Expr size = product(from.take_back(taken));
    for (size_t given = 1; given < to.size() && size != 1; ++given) {
      if (product(to.take_back(given)) != size)
        continue;
      Index result = reshape(index.drop_back(taken), from.drop_back(taken),
                             to.drop_back(given));
      result.append(
          delinearize(linearize(index.take_back(taken), from.take_back(taken)),
                      to.take_back(given)));
      return result;
    }
  }
  return delinearize(linearize(index, from), to);
}

void IndexSpace::require(OperandIndex &access, const Expr &condition) const {
  Expr simple = bounds.simplify(condition);
  if (!bounds.isNonNegative(simple))
    access.conditions.push_back(simple);
}
