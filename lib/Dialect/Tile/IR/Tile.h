//===- Tile.h - The tile dialect --------------------------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_TILE_IR_TILE_H
#define PARTITA_DIALECT_TILE_IR_TILE_H

#include "Dialect/Tile/IR/Coord.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "partita/Dialect/Partita/IR/Encoding.h"

#include "Dialect/Tile/IR/TileDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "Dialect/Tile/IR/TileAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "Dialect/Tile/IR/TileTypes.h.inc"

namespace mlir::partita::tile {

/// Returns whether `type` is a matrix with a layout, whose sides are powers of
/// two.
bool isTile(Type type);

RankedTensorType getTileType(Coord shape, Type element, LayoutAttr layout);
Coord getShape(Type tile);
LayoutAttr getLayout(Type tile);

/// Returns the bytes that one element of a tile, or a scalar, takes in memory.
int64_t getElementBytes(Type type);

} // namespace mlir::partita::tile

#define GET_OP_CLASSES
#include "Dialect/Tile/IR/TileOps.h.inc"

#endif // PARTITA_DIALECT_TILE_IR_TILE_H
