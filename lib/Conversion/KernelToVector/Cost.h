//===- Cost.h - Which index vectors should step along ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_COST_H
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_COST_H

#include "Conversion/KernelToVector/KernelBuilder.h"

namespace mlir::partita::host {

/// A guess at the size that an extent has when the kernel runs.
int64_t estimateExtent(const KernelBuilder &b, const Expr &extent);

/// The lanes for a loop of `extent` steps: a register's, or fewer if it is
/// shorter than that.
int64_t getLoopWidth(const KernelBuilder &b, const Expr &extent);

/// Whether a load takes every other element, as under a stride of 2. Two masked
/// loads and a shuffle then beat a gather.
bool readsAlternately(Operation *op, const Run &run);

/// Whether an access is neither uniform nor contiguous over `width` steps of
/// `index`.
bool isScattered(Operation *op, Value index, int64_t width);

/// How many of the region's accesses, nested ones too, are so.
int64_t countScatteredAccesses(Region &region, Value index, int64_t width);

/// Rough cycles for the ops directly in `region`, on `width` steps of `index`.
double estimateStep(Region &region, Value index, int64_t width);

/// Rough cycles for each point of `region`, with vectors along argument `axis`.
double estimatePoint(const KernelBuilder &b, Region &region, unsigned axis);

/// The cheapest axis of the region's indices; the last of equals.
unsigned chooseAxis(const KernelBuilder &b, Region &region);

} // namespace mlir::partita::host

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_COST_H
