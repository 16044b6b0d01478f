//===- Window.h - Evaluates scalar regions on tiles -------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_CONVERSION_KERNELTOTILE_WINDOW_H
#define PARTITA_CONVERSION_KERNELTOTILE_WINDOW_H

#include "Conversion/KernelCommon/Scalars.h"
#include "Conversion/KernelToTile/BlockBuilder.h"
#include "Conversion/KernelToTile/Coalescing.h"

namespace mlir::partita::tile {

/// The operands of a `tile.load`, `tile.store` or `tile.async_copy`.
struct Access {
  Value buffer;
  Value offsets;
  Value mask;
  SmallVector<int64_t, 2> run = {1, 1};
  /// The axes along which what is read may change within a run.
  Axes withinRuns;
};

/// Builds a `tile.decode` of the source's buffers. `terms` are its zero, scale
/// and shift.
Value buildDecode(BlockBuilder &b, const Codes &codes, const Access &access,
                  Type element, std::array<Value, 3> terms = {});

/// A tile's worth of the points of a kernel, at which its scalar ops are
/// evaluated all at once. Points beyond the extents touch no memory.
class Window final : lowering::ScalarEvaluator {
public:
  /// Starts as a single point; `open` gives it rows and columns.
  Window(BlockBuilder &b, const Tiling &tiling) : b(b), tiling(tiling) {}

  /// Opens a window on two arguments of `region`, and binds all its indices.
  /// `origin` has their values at the first point.
  Window(BlockBuilder &b, const Tiling &tiling, Region &region,
         TileArguments arguments, ArrayRef<Expr> origin);

  /// Makes `axis` count from `start`, and returns its index. Points from
  /// `extent` on are masked off.
  Expr open(unsigned axis, const Expr &start,
            const std::optional<Expr> &extent);

  void bindIndices(Region &region, ArrayRef<Expr> values);
  void bind(Value scalar, Value tile);

  /// Evaluates one scalar op, unless its result is bound already.
  void evaluate(Operation &op);

  /// Evaluates `region`, whose last argument is `argument` if that is given.
  /// Returns what it yields, if anything, as a whole tile.
  Value evaluate(Region &region, Value argument = {});

  /// Evaluates `load` in `other`, a window on the same points whose layout
  /// suits it better, and brings the result into this one.
  void loadThrough(Window &other, kernel::LoadOp load);

  /// Returns the value of a scalar that has been evaluated, as a whole tile.
  Value getTile(Value scalar);

  /// Returns how to read a whole tile for a load whose operands are evaluated.
  Access getAccess(kernel::LoadOp load);
  Access getAccess(kernel::DecodeOp decode);

  /// Replaces the elements of `tile` that are beyond the extent of any of
  /// `axes`.
  Value fillBeyond(Value tile, Value filler, Axes axes = 0b11);

private:
  struct Evaluated {
    Value value;
    /// The axes along which the value may change within a run.
    Axes withinRuns;
  };

  /// The index along an axis is `start + runLength * run + placeInRun`.
  struct Side {
    Expr start;
    Expr index;
    std::optional<Expr> extent;
    int64_t size = 1;
  };

  Coord getOpenShape() const { return {sides[0].size, sides[1].size}; }
  Evaluated lookUp(Value scalar);
  Expr getIndex(Value scalar);
  template <typename Op>
  Expr getSubscript(Op op);
  template <typename Op>
  Access getAccess(Op op, bool isWhole);
  Expr withoutPlaceInRun(const Expr &index, const Expr &bound) const;
  Evaluated compare(arith::CmpIPredicate predicate, Expr lhs, Expr rhs);
  Evaluated getMask(Coord shape, Axes axes = 0b11);
  Evaluated conjoin(Evaluated first, Evaluated second);

  void emitIndex(kernel::IndexOp op) override;
  void emitLoad(kernel::LoadOp op) override;
  void emitDecode(kernel::DecodeOp op) override;
  void emitStore(kernel::StoreOp op) override;
  void emitElementwise(Operation &op) override;
  /// Returns false unless `op` makes or compares indices that are `Expr`s.
  bool emitOnIndices(Operation &op);

  BlockBuilder &b;
  Tiling tiling;
  std::array<Side, 2> sides;
  /// The variable that counts within a run; 0 if runs have one element.
  Expr placeInRun;
  DenseMap<Value, Expr> indices;
  DenseMap<Value, Evaluated> values;
};

} // namespace mlir::partita::tile

#endif // PARTITA_CONVERSION_KERNELTOTILE_WINDOW_H
