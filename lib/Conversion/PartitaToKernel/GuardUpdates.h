//===- GuardUpdates.h - Lets checks come before updates -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_PARTITATOKERNEL_GUARDUPDATES_H
#define PARTITA_LIB_CONVERSION_PARTITATOKERNEL_GUARDUPDATES_H

#include "Support/Bounds.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::partita {

/// Returns the tensor that `index` is broadcast from, if each of its elements
/// is sure to be used, or else `index`.
Value getDistinctIndices(Value index, const Bounds &bounds);

/// Takes the checks out of a gather or a scatter. `check` gives the distinct
/// indices of a dimension back, through an assertion.
void checkApart(
    Operation *op, const Bounds &bounds,
    function_ref<Value(Value index, size_t dim, const Expr &size)> check);

/// Prepares a function for `schedule::putChecksFirst`. A check that would hold
/// up an update needlessly gets a kernel of its own. A scatter into an updated
/// tensor gets a second, which puts the old elements back.
void guardUpdates(func::FuncOp func);

/// After fusion, marks the dispatches of those second scatters.
void markUndos(func::FuncOp func);

} // namespace mlir::partita

#endif // PARTITA_LIB_CONVERSION_PARTITATOKERNEL_GUARDUPDATES_H
