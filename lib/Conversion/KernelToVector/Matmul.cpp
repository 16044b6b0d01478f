//===- Matmul.cpp - Lowers kernel.matmul ----------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A unit of work is one panel of a block of rows. The units that fall to one
// call are merged, so the blocks are as large as the thread count allows. Sums
// collect in scratch space, from which the epilogue reads them.

#include "Conversion/KernelToVector/Cost.h"
#include "Conversion/KernelToVector/DotProducts.h"
#include "Conversion/KernelToVector/Product.h"
#include "Conversion/KernelToVector/Roots.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

/// Blocks of rows start at multiples of a tile's height and a vector's width.
static constexpr int64_t rowAlignment = 48;
static constexpr int64_t maxBlockRows = 288;

/// Whether to compute the transposed product, whose columns are the op's rows.
static bool isThinInN(kernel::MatmulOp op, const Bounds &bounds) {
  return !op.getRhsPanel() && bounds.isAtMost(op.getN(), maxFewRows) &&
         !bounds.isAtMost(op.getM(), op.getN());
}

std::optional<Expr> host::getFewRowsExtent(kernel::MatmulOp op) {
  constexpr int64_t leastOperandSize = 1 << 16;
  Bounds bounds = kernel::getBounds(op->getParentOfType<kernel::FuncOp>());
  Expr rows = isThinInN(op, bounds) ? op.getN() : op.getM();
  if (bounds.isAtMost(rows, maxFewRows) ||
      bounds.getInterval(op.getN() * op.getK()).upper >= leastOperandSize)
    return rows;
  return std::nullopt;
}

/// The size of the fewest equal blocks, of at most `limit`, that cover
/// `extent`.
static Expr getBlockSize(const Expr &extent, int64_t limit, int64_t multiple) {
  Expr size = ceilDiv(extent, max(ceilDiv(extent, limit), 1));
  return max(roundUp(size, multiple), multiple);
}

namespace {
class MatmulLowering {
public:
  MatmulLowering(KernelBuilder &b, kernel::MatmulOp op, bool hasFewRows);
  bool takesDotProducts() const { return columnStride.has_value(); }
  void emitBlocked();
  void emitFewRows();
  void emitDotProducts();

private:
  std::optional<int64_t> getIndirectDepth(int64_t limit);
  Expr getBlockRows(const Expr &panels) const;
  Operand getLhs(Index batch) {
    Operand lhs(b, isTransposed ? op.getRhs() : op.getLhs(), batch,
                isTransposed);
    return isPaired ? lhs.getPaired(Operand::Axis::Columns) : lhs;
  }
  Operand getRhs(Index batch) {
    Operand rhs(b, isTransposed ? op.getLhs() : op.getRhs(), batch,
                isTransposed);
    return isPaired ? rhs.getPaired(Operand::Axis::Rows) : rhs;
  }
  Operand getEpilogue(Index batch) {
    return {b, op.getEpilogue(), batch, isTransposed};
  }
  Span getColumns(Span panels) {
    return {panels.begin * panelWidth,
            (panels.end * panelWidth).min(b.size(n))};
  }

  KernelBuilder &b;
  kernel::MatmulOp op;
  bool isTransposed = false, isPaired = false;
  Expr m, n, k;
  /// Set if the right operand is to be read in place, by dot products.
  std::optional<Expr> columnStride;
  Type type;
  int64_t panelWidth, storedPanelWidth;
};
} // namespace

MatmulLowering::MatmulLowering(KernelBuilder &b, kernel::MatmulOp op,
                               bool hasFewRows)
    : b(b), op(op), m(op.getM()), n(op.getN()), k(op.getK()),
      type(getAccumulatorType(op.getOperandType())),
      panelWidth(b.unit.getPanelWidth(type)),
      storedPanelWidth(op.getRhsPanel().value_or(0)) {
  // The columns should be the index along which the result is stored.
  bool storesAlongM =
      storedPanelWidth == 0 && !hasFewRows && !b.unit.isBatchInvariant &&
      getEpilogue({}).getFastAxis() == Operand::Axis::Rows &&
      getEpilogue({}).isScattered(Operand::Axis::Columns, b.unit.getLanes());
  isTransposed = isThinInN(op, b.bounds) || storesAlongM;
  if (isTransposed)
    std::swap(m, n);
  // Packing takes more rows to repay, and sums in another order.
  constexpr int64_t mostUnpackedRows = 32, leastUnpackedDepth = 256;
  if (type.isF32() && storedPanelWidth == 0 &&
      (b.unit.isBatchInvariant ||
       (b.bounds.isAtMost(leastUnpackedDepth, k) &&
        (hasFewRows || b.bounds.isAtMost(m, mostUnpackedRows)))))
    columnStride = getRhs({}).getColumnStride();
  isPaired = b.unit.multipliesPairs && op.getOperandType().isBF16() &&
             (!hasFewRows || columnStride) && isMultipleOf(k, 2);
  if (isPaired)
    k = floorDiv(k, 2);
}

/// The depth of a block, if the left operand is to be read in place through a
/// table of its rows. No block may straddle two runs.
std::optional<int64_t> MatmulLowering::getIndirectDepth(int64_t limit) {
  constexpr int64_t leastDepth = 16;
  Operand lhs = getLhs({});
  if (storedPanelWidth != panelWidth || lhs.isInPlace())
    return std::nullopt;
  int64_t run = lhs.getRunLength().value_or(0);
  for (int64_t depth = std::min(run, limit); depth >= leastDepth; --depth)
    if (run % depth == 0)
      return depth;
  return std::nullopt;
}

/// Stored panels cost nothing to visit again, so where they are few, the blocks
/// shrink until threads can share them out evenly.
Expr MatmulLowering::getBlockRows(const Expr &panels) const {
  constexpr int64_t leastUnits = 32;
  int64_t limit = maxBlockRows;
  if (storedPanelWidth == panelWidth)
    limit = std::clamp(estimateExtent(b, m) * estimateExtent(b, panels) /
                           leastUnits / rowAlignment * rowAlignment,
                       2 * rowAlignment, maxBlockRows);
  return getBlockSize(m, limit, rowAlignment);
}

void MatmulLowering::emitBlocked() {
  // A panel stays in the second-level cache while the rows pass by it.
  int64_t depthLimit = b.unit.bits > 256 ? 384 : 768;
  std::optional<kernel::QuantizedOperand> quantized =
      getRhs({}).matchQuantized();
  int64_t depthMultiple = quantized ? quantized->runLength : 16;
  int64_t depthCapacity = b.getCapacity(k, depthLimit, depthMultiple);
  int64_t rowCapacity = b.getCapacity(m, maxBlockRows, VectorUnit::tileRows);
  std::optional<int64_t> indirectDepth = getIndirectDepth(depthLimit);
  Expr panels = ceilDiv(n, panelWidth);
  Expr blockRows = getBlockRows(panels);
  Expr grain = KernelBuilder::getGrain(min(m, blockRows) * (k + 16));

  // Each group packs its rows again, so a packed left operand wants wide ones.
  bool packsLhs = !getLhs({}).isInPlace() && !indirectDepth;
  int64_t groupColumns = b.getCapacity(n, packsLhs ? 512 : 256, panelWidth);
  if (packsLhs)
    grain = max(grain,
                std::min<int64_t>(estimateExtent(b, n) / 8, 128) / panelWidth);
  Matrix sums = b.allocate(type, rowCapacity, getPaddedStride(groupColumns));

  auto emitGroup = [&](ArrayRef<Index> indices, Span group) {
    Operand lhs = getLhs(indices[0]), rhs = getRhs(indices[0]);
    Index rowStep = b.size(blockRows);
    Span rows = b.upTo(m).slice(indices[1] * rowStep, rowStep);
    Span columns = getColumns(group);
    Index depthStep =
        b.size(indirectDepth ? *indirectDepth
                             : getBlockSize(k, depthLimit, depthMultiple));
    Value rowStarts =
        indirectDepth ? lhs.tabulateRows(rows, rowCapacity) : Value();
    // An empty sum still has one block, which sets the result to zero.
    Index blocks = b.size(k).max(1).ceilDiv(depthStep);
    b.loop(b.upTo(blocks), 1, [&](Index block) {
      Span depth = b.upTo(k).slice(block * depthStep, depthStep);
      Matrix left;
      if (rowStarts) {
        std::tie(left.buffer, left.offset) =
            lhs.getAddress(rows.begin, depth.begin);
        left.stride = b.index(0);
      } else {
        left = lhs.materialize(rows, depth, rowCapacity, depthCapacity);
      }
      Value continues = (block + 1).isLess(blocks);
      Product{b,
              left,
              rows.size(),
              rhs,
              depth,
              columns,
              sums,
              block.isGreater(0),
              storedPanelWidth,
              rowStarts}
          .emitBlocked(
              depthCapacity,
              b.index(b.select(continues, depth.end, b.index(0))),
              b.index(b.select(continues, columns.begin, columns.end)));
    });
    getEpilogue(indices[0]).consume(rows, columns, sums);
  };
  b.forEachGroup({op.getBatch(), ceilDiv(m, blockRows), panels}, grain,
                 groupColumns / panelWidth, emitGroup);
}

void MatmulLowering::emitFewRows() {
  int64_t rowCapacity = b.getCapacity(m, maxFewRows);
  int64_t groupColumns = b.getCapacity(n, 4096 / rowCapacity, panelWidth);
  Matrix sums = b.allocate(type, rowCapacity, getPaddedStride(groupColumns));
  Expr grain = KernelBuilder::getGrain((k + 16) * (panelWidth / 4));

  auto emitGroup = [&](ArrayRef<Index> indices, Span group) {
    Operand rhs = getRhs(indices[0]);
    Span rows = b.upTo(m), depth = b.upTo(k), columns = getColumns(group);
    Matrix left = getLhs(indices[0]).materialize(rows, depth, rowCapacity, k);
    Product product{b,
                    left,
                    rows.size(),
                    rhs,
                    depth,
                    columns,
                    sums,
                    b.constant(b.getI1Type(), 0),
                    storedPanelWidth};
    product.emitFewRows(rowCapacity);
    getEpilogue(indices[0]).consume(rows, columns, sums);
  };
  b.forEachGroup({op.getBatch(), min(m, 1), ceilDiv(n, panelWidth)}, grain,
                 groupColumns / panelWidth, emitGroup);
}

void MatmulLowering::emitDotProducts() {
  // A tile's rows fit the first-level cache, and a block's the second.
  constexpr int64_t depthLimit = 1024, blockElements = 96 << 10;
  int64_t lanes = b.unit.getLanes();
  int64_t depthCapacity = b.getCapacity(k, depthLimit, lanes);
  int64_t rowLimit = std::min(maxBlockRows, blockElements / depthCapacity /
                                                rowAlignment * rowAlignment);
  int64_t rowCapacity = b.getCapacity(m, rowLimit);
  Expr blockRows = getBlockSize(m, rowLimit, rowAlignment);
  int64_t groupColumns = b.getCapacity(n, 512, lanes);
  Matrix sums = b.allocate(type, rowCapacity, getPaddedStride(groupColumns));
  // A task must repay its copy of the rows.
  Expr grain = max(KernelBuilder::getGrain((k + 16) * (lanes / 2)),
                   floorDiv(min(m, 64), lanes));

  auto emitGroup = [&](ArrayRef<Index> indices, Span group) {
    Index rowStep = b.size(blockRows);
    Span rows = b.upTo(m).slice(indices[1] * rowStep, rowStep);
    Span columns{group.begin * lanes, (group.end * lanes).min(b.size(n))};
    Index depthStep = b.size(getBlockSize(k, depthLimit, lanes));
    // An empty sum still has one block, which sets the result to zero.
    b.loop(b.upTo(b.size(k).max(1).ceilDiv(depthStep)), 1, [&](Index block) {
      Span depth = b.upTo(k).slice(block * depthStep, depthStep);
      Matrix left = getLhs(indices[0])
                        .materialize(rows, depth, rowCapacity, depthCapacity);
      auto [buffer, offset] =
          getRhs(indices[0]).getAddress(depth.begin, columns.begin);
      multiplyRows(b, left, {buffer, offset, b.size(*columnStride)}, sums,
                   {rows.size(), columns.size(), depth.size(), isPaired},
                   isMultipleOf(k, lanes), block.isGreater(0));
    });
    getEpilogue(indices[0]).consume(rows, columns, sums);
  };
  b.forEachGroup({op.getBatch(), ceilDiv(m, blockRows), ceilDiv(n, lanes)},
                 grain, groupColumns / lanes, emitGroup);
}

void host::lowerMatmul(KernelBuilder &b, kernel::MatmulOp op, bool hasFewRows) {
  MatmulLowering lowering(b, op, hasFewRows);
  if (lowering.takesDotProducts())
    lowering.emitDotProducts();
  else if (hasFewRows)
    lowering.emitFewRows();
  else
    lowering.emitBlocked();
}
