//===- IndexChecks.h - Checks indices apart from their use ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_TRANSFORMS_INDEXCHECKS_H
#define PARTITA_LIB_TRANSFORMS_INDEXCHECKS_H

#include "mlir/IR/Builders.h"
#include "partita/Support/Bounds.h"

namespace mlir::partita {

/// Whether `op` is a gather of whole matrices that only products read, as in a
/// mixture of experts. Such a product reads the matrices where they lie.
bool picksMatrices(Operation *op);

/// Returns `index`, through an assertion that it suits a dimension of `size`.
Value assertInRange(OpBuilder &builder, Location loc, Value index, size_t dim,
                    const Expr &size);

/// The operand of a product cannot report a bad index, and only clamps it. This
/// checks the indices of each such gather ahead of it.
void checkPickedIndices(Block &block);

/// The index tensors of a gather or a scatter.
MutableOperandRange getIndices(Operation *op);

/// Whether `op` is a gather or a scatter that reports its own bad indices.
bool checksIndices(Operation *op);

/// Returns the tensor that `index` is broadcast from, if each of its elements
/// is sure to be used, or else `index`.
Value getDistinctIndices(Value index, const Bounds &bounds);

/// Takes the checks out of a gather or a scatter. `check` gives the distinct
/// indices of a dimension back, through an assertion.
void checkApart(
    Operation *op, const Bounds &bounds,
    function_ref<Value(Value index, size_t dim, const Expr &size)> check);

} // namespace mlir::partita

#endif // PARTITA_LIB_TRANSFORMS_INDEXCHECKS_H
