//===- PairUnit.h - The scale that costs a decode nothing -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_DIALECT_TILE_IR_PAIRUNIT_H
#define PARTITA_LIB_DIALECT_TILE_IR_PAIRUNIT_H

#include "mlir/IR/Types.h"

namespace mlir::partita::tile {

/// The least float of a 16-bit type, times its largest power of two. A
/// `tile.decode` gives that type soonest with this as its constant scale.
inline double getPairUnit(Type half) { return half.isF16() ? 0x1p-9 : 0x1p-6; }

} // namespace mlir::partita::tile

#endif // PARTITA_LIB_DIALECT_TILE_IR_PAIRUNIT_H
