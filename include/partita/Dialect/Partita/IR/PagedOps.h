//===- PagedOps.h - Attention over a cache of pages -------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_PAGEDOPS_H
#define PARTITA_DIALECT_PARTITA_IR_PAGEDOPS_H

#include "partita/Dialect/Partita/IR/Partita.h"

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/PagedOps.h.inc"

namespace mlir::partita {

/// The sizes of a paged attention, from the op or from its adaptor.
struct PagedSizes {
  template <typename OpTy>
  explicit PagedSizes(OpTy op)
      : PagedSizes(op.getQuery(), op.getKeys(), op.getValues(), op.getTable(),
                   op.getValueSizeAttr()) {}
  PagedSizes(Value query, Value keys, Value values, Value table,
             IntegerAttr leadingColumns);

  /// The heads that share a key head.
  Expr getGroup() const { return floorDiv(heads, keyHeads); }
  /// The keys that a row of the table has room for.
  Expr getKeys() const { return runPages * pageTokens; }

  Expr tokens, heads, headSize, valueSize;
  Expr pages, keyHeads, pageTokens;
  Expr runs, runPages;
};

/// The columns of 8-bit `pages` that share one of `scales`.
inline Expr getColumnsOfScale(Value pages, Value scales) {
  return floorDiv(getSizes(pages)[3], getSizes(scales)[3]);
}

/// How far the stretches reach for a token that has `keys` up to its own.
template <typename OpTy>
Expr getReachOfParts(OpTy op, Expr keys) {
  for (IntegerAttr limit : {op.getWindowAttr(), op.getChunkAttr()})
    if (limit)
      keys = min(keys, Expr(limit.getInt()) +
                           (PagedAttentionPartsOp::kAlignment - 1));
  return keys;
}

void addPagedOps(Dialect &dialect);

} // namespace mlir::partita

#endif // PARTITA_DIALECT_PARTITA_IR_PAGEDOPS_H
