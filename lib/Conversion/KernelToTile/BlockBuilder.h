//===- BlockBuilder.h - Builds the code of one block ------------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_CONVERSION_KERNELTOTILE_BLOCKBUILDER_H
#define PARTITA_CONVERSION_KERNELTOTILE_BLOCKBUILDER_H

#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Tile/IR/Tile.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "partita/Support/Bounds.h"

#include <bitset>

namespace mlir::partita::tile {

/// A set of a tile's axes.
using Axes = std::bitset<2>;

/// Builds the body of a `gpu.func` from a `kernel.func`.
///
/// Indices stay `Expr`s for as long as they can, over variables that stand for
/// block numbers, loop counters and positions in tiles. The variables' ranges
/// include the elements that masks turn off, so whatever follows from them
/// holds in every thread.
///
/// Values are as small as they can be: scalars if all threads agree, and
/// otherwise tiles with a side of 1 along any axis that they do not depend on.
class BlockBuilder : public ImplicitLocOpBuilder {
public:
  /// The function's size arguments are the symbols times `symbolScales`.
  BlockBuilder(kernel::FuncOp source, gpu::GPUFuncOp target,
               ArrayRef<int64_t> symbolScales, bool hasWarpgroups);

  /// Whether the chip can run `tile.warpgroup_dot`.
  bool hasWarpgroups() const { return warpgroups; }

  /// Returns the argument that stands for a buffer of the source.
  Value getBuffer(Value buffer);

  /// Says which scalar stands for the result of a `kernel.uniform`.
  void bindUniform(Value uniform, Value scalar) { uniforms[uniform] = scalar; }
  Value lookUpUniform(Value uniform) const { return uniforms.lookup(uniform); }

  //===--------------------------------------------------------------------===//
  // Indices

  /// Returns a variable for `value`, which lies in [0, extent) if that is
  /// given. `withinRuns` has the axes along which it may change within a run.
  Expr defineVariable(Value value, const std::optional<Expr> &extent,
                      Axes withinRuns = {});

  /// Returns the axes along which `expr` may change within a run.
  Axes variesWithinRuns(const Expr &expr) const;

  const Bounds &getBounds() const { return bounds; }

  /// The extents of a region's indices, which data may lower for this block.
  SmallVector<Expr> &getExtents(Region &region);

  /// Returns a likely value of an extent, for choosing the sizes of tiles.
  int64_t estimate(const Expr &extent) const;

  /// Computes `expr`, as i32 if its range allows and otherwise as i64.
  Value emit(const Expr &expr);
  Value emit(const Expr &expr, Type integer);
  Value emitComparison(arith::CmpIPredicate predicate, const Expr &lhs,
                       const Expr &rhs);

  //===--------------------------------------------------------------------===//
  // Control

  /// Launches a block of `numThreads` for each point of `counts`, the last
  /// moving fastest, and returns this block's point.
  SmallVector<Expr> launch(ArrayRef<Expr> counts, int64_t numThreads);
  /// Makes the next launch count its blocks from `first`, and returns this
  /// block's number among them, which is negative for those before.
  Value skipBlocks(const Expr &first);
  const Expr &getNumBlocks() const { return numBlocks; }
  int64_t getNumThreads() const { return numThreads; }

  using LoopBody = function_ref<SmallVector<Value>(const Expr &, ValueRange)>;

  /// Repeats `body` `count` times, or `limit` times if that is fewer. It takes
  /// the number of the step and the values so far, and returns their updates.
  SmallVector<Value> loop(const Expr &count, ValueRange initial, LoopBody body,
                          const std::optional<Expr> &limit = std::nullopt);
  void loop(const Expr &count, function_ref<void(const Expr &)> body,
            const std::optional<Expr> &limit = std::nullopt);

  //===--------------------------------------------------------------------===//
  // Values

  Value constant(double value, Type scalarOrTile);

  /// Repeats a scalar or a tile to fill `shape`.
  Value expand(Value value, Coord shape, LayoutAttr layout);

  /// Expands `values` to their common shape.
  void unify(MutableArrayRef<Value> values);

  /// Builds an elementwise op on values of any shapes.
  template <typename Op, typename... Values>
  Value apply(Values... operands) {
    std::array<Value, sizeof...(Values)> values = {operands...};
    unify(values);
    return std::apply(
        [&](auto... unified) { return createOrFold<Op>(unified...); }, values);
  }

  /// Extends or truncates an integer or a float.
  Value convert(Value value, Type element, bool isSigned = true);

  /// Returns the type with the shape of `like`, which may be a scalar.
  static Type withElement(Type like, Type element);

  //===--------------------------------------------------------------------===//
  // Statistics

  void noteRunLength(Operation *access, int64_t length) {
    runLengths[access] = std::max(runLengths[access], length);
  }

  /// Returns a number that grows with the widths of the accesses.
  int64_t getTotalRunLength() const;

private:
  class Emitter;
  struct Variable {
    Value value;
    Axes withinRuns;
  };

  Type getNarrowestType(const Expr &expr);
  Axes getAxes(const Expr &expr) const;

  gpu::GPUFuncOp target;
  bool warpgroups;
  Bounds bounds;
  llvm::StringMap<Value> symbols;
  SmallVector<Variable> variables;
  DenseMap<Value, Value> uniforms;
  DenseMap<Region *, SmallVector<Expr>> regionExtents;
  Value blockNumber;
  Expr numBlocks;
  int64_t numThreads = 0;
  DenseMap<Operation *, int64_t> runLengths;
};

/// Splits an index into `extents`, of which the last moves fastest.
SmallVector<Expr> delinearize(const Expr &index, ArrayRef<Expr> extents);

} // namespace mlir::partita::tile

#endif // PARTITA_CONVERSION_KERNELTOTILE_BLOCKBUILDER_H
