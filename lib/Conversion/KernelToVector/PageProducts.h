//===- PageProducts.h - Few rows times a page -------------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_PAGEPRODUCTS_H
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_PAGEPRODUCTS_H

#include "Conversion/KernelToVector/KernelBuilder.h"

namespace mlir::partita::host {

/// The two products of attention for a few rows, which read a page where it
/// lies. They are bound by memory, so each fetches the page that is needed
/// later, a row for each of its own.
struct PageProducts {
  /// Sets `dots` to the products of `queries` and the rows of `keys`. It reads
  /// and writes whole groups of `keysPerStep`, a power of two up to the lanes.
  /// With `isPaired`, the queries are pairs of bf16.
  void multiply(const Matrix &queries, const Matrix &keys, const Matrix &dots,
                const Matrix &laterValues, int64_t keysPerStep,
                bool isPaired) const;

  /// Adds the rows of `values`, each times its weight, to `sums`.
  void addWeighted(const Matrix &weights, const Matrix &values,
                   const Matrix &sums, const Matrix &laterKeys) const;

  KernelBuilder &b;
  /// The results have room for whole tiles of rows, and whole vectors.
  Index rowCount, keyCount;
  int64_t tileRows, headSize, valueSize;
};

/// The rows of a tile, if rows come in multiples of `group`.
int64_t choosePageTileRows(const VectorUnit &unit, int64_t group);

} // namespace mlir::partita::host

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_PAGEPRODUCTS_H
