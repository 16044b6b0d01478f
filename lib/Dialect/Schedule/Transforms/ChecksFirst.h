//===- ChecksFirst.h - Keeps a failed call from changing state ------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_SCHEDULE_TRANSFORMS_CHECKSFIRST_H
#define PARTITA_LIB_DIALECT_SCHEDULE_TRANSFORMS_CHECKSFIRST_H

#include "mlir/IR/Block.h"
#include "llvm/ADT/DenseSet.h"

namespace mlir::partita::schedule {

/// Orders a function of dispatches so that its checks come before whatever may
/// update a tensor in place, or send one to other processes.
///
/// An update that a check needs has to stay ahead of it. If it has an undo,
/// that moves to follow the last check. The others are returned, and must not
/// run in place.
DenseSet<Operation *> putChecksFirst(Block &block);

} // namespace mlir::partita::schedule

#endif // PARTITA_LIB_DIALECT_SCHEDULE_TRANSFORMS_CHECKSFIRST_H
