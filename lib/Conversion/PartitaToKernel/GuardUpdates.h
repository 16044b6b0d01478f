//===- GuardUpdates.h - Lets checks come before updates -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_PARTITATOKERNEL_GUARDUPDATES_H
#define PARTITA_LIB_CONVERSION_PARTITATOKERNEL_GUARDUPDATES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "partita/Dialect/Partita/IR/Partita.h"

namespace mlir::partita {

/// Prepares a function for `schedule::putChecksFirst`. A check that would hold
/// up an update needlessly gets a kernel of its own. A scatter into an updated
/// tensor gets a second, which puts the old elements back. Returns the updates
/// that keep those alive through fusion.
SmallVector<UpdateOp> guardUpdates(func::FuncOp func);

/// After fusion, marks the dispatches of those second scatters, and erases the
/// updates.
void markUndos(ArrayRef<UpdateOp> undos);

} // namespace mlir::partita

#endif // PARTITA_LIB_CONVERSION_PARTITATOKERNEL_GUARDUPDATES_H
