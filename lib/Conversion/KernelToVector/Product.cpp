//===- Product.cpp - The product of two blocks ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/Product.h"

#include "Conversion/KernelToVector/Combine.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

using Axis = Operand::Axis;

void host::fillWithZeros(LoopBuilder &b, const Matrix &target, Index rows,
                         Index columns, int64_t width) {
  Value zero = b.constant(target.getElementType(), 0);
  b.loop(b.upTo(rows), 1, [&](Index row) {
    b.loop(b.upTo(columns), width, [&](Index column) {
      b.store(zero, target.buffer, target.getOffset(row, column), {width, {}});
    });
  });
}

//===----------------------------------------------------------------------===//
// Many rows
//===----------------------------------------------------------------------===//

static Matrix getPanel(const Product &product, Span columns,
                       int64_t depthCapacity) {
  KernelBuilder &b = product.b;
  Type type = product.rhs.getElementType();
  int64_t width = b.unit.getPanelWidth(type);
  if (product.storedPanelWidth == width) {
    auto [buffer, offset] =
        product.rhs.getAddress(product.depth.begin, columns.begin);
    if (getElementTypeOrSelf(buffer) == type)
      return {buffer, offset, b.index(width)};
  }

  Matrix panel = b.allocate(type, roundUp(depthCapacity, 4), width);
  if (auto quantized = product.rhs.matchQuantized()) {
    product.packQuantized(*quantized, columns, depthCapacity, panel);
    return panel;
  }
  // Stale scratch may hold subnormal numbers, which some CPUs are slow on.
  if (!isMultipleOf(product.rhs.getExtent(Axis::Columns), width))
    b.when(columns.size().isLess(width), [&] {
      fillWithZeros(b, panel, product.depth.size(), b.index(width), width);
    });
  product.rhs.pack(product.depth, columns, depthCapacity, panel);
  return panel;
}

static std::optional<Prefetch> getPrefetch(const Product &product, Index row,
                                           Index column) {
  if (product.storedPanelWidth == 0)
    return product.rhs.getPrefetch(row, column);
  auto [buffer, offset] = product.rhs.getAddress(row, column);
  Index step = product.b.index(product.rhs.isPaired() ? 2 : 1);
  return Prefetch{buffer, offset, product.depth.size() * step, step};
}

void Product::emitBlocked(int64_t depthCapacity, Index nextRow,
                          Index nextColumn) const {
  int64_t width = b.unit.getPanelWidth(rhs.getElementType());
  b.loop(columns, width, [&](Index first) {
    Span own = columns.slice(first, width);
    Matrix panel = getPanel(*this, own, depthCapacity);
    Value isLast = (first + width).isGreater(columns.end - 1);
    Index row = b.index(b.select(isLast, nextRow, depth.begin));
    Index column = b.index(b.select(isLast, nextColumn, own.end));
    Prefetch nothing{panel.buffer, panel.offset, b.index(0), b.index(0)};
    multiplyByPanel(b, lhs, rowStarts, panel,
                    result.from(b.index(0), first - columns.begin),
                    {rows, own.size(), depth.size(), rhs.isPaired()},
                    accumulate,
                    getPrefetch(*this, row, column).value_or(nothing));
  });
}

//===----------------------------------------------------------------------===//
// Few rows
//===----------------------------------------------------------------------===//

/// One stream of reads cannot use all of a core's bandwidth, so a kernel has as
/// many as its sums leave registers for.
static int64_t getStreamCount(const KernelBuilder &b, int64_t sumsPerStream) {
  return std::clamp<int64_t>(
      llvm::bit_floor<uint64_t>(b.unit.registers * 3 / 4 / sumsPerStream), 1,
      4);
}

/// Adds `factor` times the left operand's elements at `k` to a sum for each
/// row. Rows past the end repeat the last one.
static void addToRows(const Product &product, MutableArrayRef<Value> sums,
                      Index k, Lanes lhsLanes, Value factor) {
  KernelBuilder &b = product.b;
  int64_t width = cast<VectorType>(factor.getType()).getNumElements();
  for (auto [row, sum] : llvm::enumerate(sums)) {
    Index offset = product.lhs.getOffset((product.rows - 1).min(row),
                                         k - product.depth.begin);
    Value element = b.load(product.lhs.buffer, offset, lhsLanes);
    sum = b.multiplyAdd(b.spread(element, width), factor, sum);
  }
}

static void addToResult(const Product &product, int64_t row, Index column,
                        Value sum, int64_t width) {
  KernelBuilder &b = product.b;
  const Matrix &result = product.result;
  Index offset = result.getOffset(b.index(row), column - product.columns.begin);
  b.store(b.add(b.load(result.buffer, offset, {width, {}}), sum), result.buffer,
          offset, {width, {}});
}

/// For an operand whose columns are contiguous, as in `nn.Linear`. Each stream
/// works through its own share of the columns.
static void emitDotProducts(const Product &product, int64_t rows) {
  KernelBuilder &b = product.b;
  Type element = product.rhs.getElementType();
  int64_t width = b.unit.getLanes(element);
  int64_t streams = getStreamCount(b, rows);
  Span columns = product.columns;
  Index share = columns.size().ceilDiv(streams);
  b.loop(b.upTo(share), 1, [&](Index step) {
    auto getColumn = [&](int64_t stream) {
      return columns.begin + share * stream + step;
    };
    auto addVectors = [&](Index k, Lanes lanes, ValueRange before) {
      Values sums = before;
      for (int64_t stream = 0; stream < streams; ++stream) {
        Value factor = product.rhs.evaluate(
            k, getColumn(stream).min(columns.end - 1), Axis::Rows, lanes);
        addToRows(product, MutableArrayRef(sums).slice(stream * rows, rows), k,
                  lanes, maskWithIdentity(b, Combiner::Sum, factor, lanes));
      }
      return sums;
    };
    Values sums(streams * rows, b.constant(getLaneType(element, width), 0));
    sums = b.vectorLoop(product.depth, width,
                        isMultipleOf(product.rhs.getExtent(Axis::Rows), width),
                        sums, addVectors);
    // Columns past the end fall in the padding of the result.
    for (int64_t stream = 0; stream < streams; ++stream)
      for (int64_t row = 0; row < rows; ++row)
        addToResult(product, row, getColumn(stream),
                    combineLanes(b, Combiner::Sum, sums[(stream * rows) + row]),
                    /*width=*/1);
  });
}

/// Adds the rows `depth` of a strip of the operand, each scaled, to the result.
/// Each stream works through its own share of them.
static void addScaledRows(const Product &product, int64_t rows, Span depth,
                          Index column, Lanes lanes) {
  KernelBuilder &b = product.b;
  Type element = product.rhs.getElementType();
  int64_t streams =
      getStreamCount(b, rows * lanes.width / b.unit.getLanes(element));
  auto addRow = [&](Values &sums, int64_t stream, Index k) {
    addToRows(product, MutableArrayRef(sums).slice(stream * rows, rows), k, {},
              product.rhs.evaluate(k, column, Axis::Columns, lanes));
  };
  Index share = depth.size() / streams;
  Values sums(streams * rows, b.constant(getLaneType(element, lanes.width), 0));
  sums = b.loop(b.upTo(share), 1, sums, [&](Index step, ValueRange before) {
    Values next = before;
    for (int64_t stream = 0; stream < streams; ++stream)
      addRow(next, stream, depth.begin + share * stream + step);
    return next;
  });
  if (!isMultipleOf(product.rhs.getExtent(Axis::Rows), streams))
    sums = b.loop({depth.begin + share * streams, depth.end}, 1, sums,
                  [&](Index k, ValueRange before) {
                    Values next = before;
                    addRow(next, 0, k);
                    return next;
                  });
  for (int64_t row = 0; row < rows; ++row) {
    Value sum = sums[row];
    for (int64_t stream = 1; stream < streams; ++stream)
      sum = b.add(sum, sums[(stream * rows) + row]);
    addToResult(product, row, column, sum, lanes.width);
  }
}

/// For an operand whose rows are contiguous. Stored panels are read from top to
/// bottom, and anything else a few whole rows at a time.
static void emitScaledRows(const Product &product, int64_t rows) {
  constexpr int64_t rowsPerSweep = 8;
  KernelBuilder &b = product.b;
  Type element = product.rhs.getElementType();
  int64_t width = b.unit.getPanelWidth(element);
  if (product.rhs.isScattered(Axis::Columns, width))
    width = b.unit.getLanes(element);
  bool isMultiple = isMultipleOf(product.rhs.getExtent(Axis::Columns), width);
  auto sweep = [&](Span depth) {
    b.vectorLoop(product.columns, width, isMultiple,
                 [&](Index column, Lanes lanes) {
                   addScaledRows(product, rows, depth, column, lanes);
                 });
  };
  if (product.storedPanelWidth != 0)
    return sweep(product.depth);
  b.loop(product.depth, rowsPerSweep,
         [&](Index first) { sweep(product.depth.slice(first, rowsPerSweep)); });
}

void Product::emitFewRows(int64_t rowCapacity) const {
  b.branch(
      accumulate, [] {},
      [&] {
        fillWithZeros(b, result, b.index(rowCapacity), columns.size(),
                      b.unit.getPanelWidth(rhs.getElementType()));
      });
  if (rhs.getFastAxis() == Axis::Rows)
    emitDotProducts(*this, rowCapacity);
  else
    emitScaledRows(*this, rowCapacity);
}
