//===- Routines.cpp - Code that kernels share -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The routines see only plain matrices, so each is compiled once for a program
// and a kernel's own code is a few short loops.

#include "Conversion/KernelToVector/Routines.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

namespace {
/// The body of multiplyByPanel.
class Microkernel {
public:
  Microkernel(LoopBuilder &b, VectorUnit unit, bool isPaired,
              ArgumentReader arguments)
      : b(b), unit(unit), lhs(arguments.matrix()), panel(arguments.matrix()),
        result(arguments.matrix()), shape{arguments.index(), arguments.index(),
                                          arguments.index(), isPaired},
        accumulate(arguments.value()),
        prefetch{arguments.value(), arguments.index(), arguments.index(),
                 arguments.index()},
        rowStarts(arguments.value()),
        lanes(unit.getLanes(result.getElementType())) {}

  void emit();

private:
  void emitTile(Index firstRow, int64_t rows, int64_t vectors, int64_t unroll);
  Values emitStep(ArrayRef<Index> rowOffsets, Index k, ValueRange sums);
  Value multiplyAdd(Value left, Value right, Value sum);
  void emitPrefetches(Index firstRow, Index k);

  LoopBuilder &b;
  VectorUnit unit;
  Matrix lhs, panel, result;
  ProductShape shape;
  Value accumulate;
  Prefetch prefetch;
  Value rowStarts;
  int64_t lanes;
};
} // namespace

Value host::addPairProducts(LoopBuilder &b, Value lhs, Value rhs, Value sum) {
  auto type = VectorType::get(
      2 * cast<VectorType>(sum.getType()).getNumElements(), b.getBF16Type());
  auto split = [&](Value pairs) {
    return b.createOrFold<vector::BitCastOp>(type, pairs);
  };
  return LLVM::CallIntrinsicOp::create(
             b, sum.getType(),
             b.getStringAttr("llvm.x86.avx512bf16.dpbf16ps.512"),
             ValueRange{sum, split(lhs), split(rhs)})
      .getResult(0);
}

Value Microkernel::multiplyAdd(Value left, Value right, Value sum) {
  return shape.isPaired ? addPairProducts(b, left, right, sum)
                        : b.multiplyAdd(left, right, sum);
}

/// Adds an outer product to `sums`, which holds a tile row by row.
Values Microkernel::emitStep(ArrayRef<Index> rowOffsets, Index k,
                             ValueRange sums) {
  Index panelRow = panel.offset + k * (lanes * unit.getTileVectors());
  Values vectors;
  for (int64_t i : llvm::seq<int64_t>(sums.size() / rowOffsets.size()))
    vectors.push_back(b.load(panel.buffer, panelRow + i * lanes, {lanes, {}}));
  Values next;
  for (Index rowOffset : rowOffsets) {
    Value factor = b.spread(b.load(lhs.buffer, rowOffset + k), lanes);
    for (Value vector : vectors)
      next.push_back(multiplyAdd(factor, vector, sums[next.size()]));
  }
  return next;
}

/// Each tile fetches a few streams, so the next panel's trip from memory is
/// spread over the work on this one.
void Microkernel::emitPrefetches(Index firstRow, Index k) {
  int64_t streams = unit.getTileVectors();
  Index first = (firstRow / VectorUnit::tileRows).min(lanes - 1) * streams;
  for (int64_t i = 0; i < streams; ++i) {
    Index stream = prefetch.offset + (first + i) * prefetch.streamStride;
    memref::PrefetchOp::create(b, prefetch.buffer,
                               Value(stream + k * prefetch.step),
                               /*isWrite=*/false, /*localityHint=*/2,
                               /*isDataCache=*/true);
  }
}

/// Rows past the end repeat the last one.
void Microkernel::emitTile(Index firstRow, int64_t rows, int64_t vectors,
                           int64_t unroll) {
  SmallVector<Index> rowOffsets, resultOffsets;
  for (int64_t i = 0; i < rows; ++i) {
    Index row = (firstRow + i).min(shape.rows - 1);
    rowOffsets.push_back(
        rowStarts ? lhs.offset + b.index(b.toIndex(b.load(rowStarts, row)))
                  : lhs.getOffset(row, b.index(0)));
    for (int64_t j = 0; j < vectors; ++j)
      resultOffsets.push_back(
          result.getOffset(firstRow + i, b.index(j * lanes)));
  }

  Type type = getLaneType(result.getElementType(), lanes);
  Values sums(rows * vectors, b.constant(type, 0));
  Index split = b.index(0);
  if (unroll > 1) {
    split = shape.depth / unroll * unroll;
    sums = b.loop(b.upTo(split), unroll, sums, [&](Index k, ValueRange before) {
      emitPrefetches(firstRow, k);
      Values next = before;
      for (int64_t i = 0; i < unroll; ++i)
        next = emitStep(rowOffsets, k + i, next);
      return next;
    });
  }
  sums = b.loop({split, shape.depth}, 1, sums, [&](Index k, ValueRange before) {
    return emitStep(rowOffsets, k, before);
  });

  auto addResult = [&] {
    Values totals;
    for (auto [sum, offset] : llvm::zip_equal(sums, resultOffsets))
      totals.push_back(b.add(sum, b.load(result.buffer, offset, {lanes, {}})));
    return totals;
  };
  sums = b.choose(accumulate, addResult, [&] { return sums; });
  for (auto [sum, offset] : llvm::zip_equal(sums, resultOffsets))
    b.store(sum, result.buffer, offset, {lanes, {}});
}

void Microkernel::emit() {
  constexpr int64_t height = VectorUnit::tileRows;
  int64_t vectors = unit.getTileVectors();
  auto emitWideTiles = [&] {
    // Whole tiles also take a last five rows; lower tiles take fewer.
    Index split = (shape.rows + 1) / height * height;
    b.loop(b.upTo(split), height,
           [&](Index row) { emitTile(row, height, vectors, /*unroll=*/4); });
    Index rest = shape.rows - split;
    b.branch(
        rest.isGreater(2), [&] { emitTile(split, 4, vectors, /*unroll=*/1); },
        [&] {
          b.when(rest.isGreater(0),
                 [&] { emitTile(split, 2, vectors, /*unroll=*/1); });
        });
  };
  auto emitNarrowTiles = [&] {
    b.loop(b.upTo(shape.rows), height, [&](Index row) {
      emitTile(row, height, vectors / 2, /*unroll=*/1);
    });
  };
  b.branch(shape.columns.isGreater(lanes * vectors / 2), emitWideTiles,
           emitNarrowTiles);
}

void host::multiplyByPanel(KernelBuilder &b, const Matrix &lhs, Value rowStarts,
                           const Matrix &panel, const Matrix &result,
                           const ProductShape &shape, Value accumulate,
                           const Prefetch &prefetch) {
  std::string name = llvm::formatv(
      "partita.multiply.{0}.prefetching.{1}{2}",
      shape.isPaired ? b.getBF16Type() : result.getElementType(),
      getElementTypeOrSelf(prefetch.buffer), rowStarts ? ".indirect" : "");
  Values operands{
      lhs.buffer,    lhs.offset,      lhs.stride,      panel.buffer,
      panel.offset,  panel.stride,    result.buffer,   result.offset,
      result.stride, shape.rows,      shape.columns,   shape.depth,
      accumulate,    prefetch.buffer, prefetch.offset, prefetch.streamStride,
      prefetch.step};
  if (rowStarts)
    operands.push_back(rowStarts);
  b.callRoutine(name, operands, [&](LoopBuilder &body, ValueRange arguments) {
    Microkernel(body, b.unit, shape.isPaired, {body, arguments}).emit();
  });
}

static int64_t getLaneCount(Value vector) {
  return cast<VectorType>(vector.getType()).getNumElements();
}

Value host::concatenate(LoopBuilder &b, ArrayRef<Value> vectors) {
  if (vectors.size() == 1)
    return vectors.front();
  Value low = concatenate(b, vectors.take_front(vectors.size() / 2));
  Value high = concatenate(b, vectors.take_back(vectors.size() / 2));
  return vector::ShuffleOp::create(
      b, low, high, llvm::to_vector(llvm::seq(2 * getLaneCount(low))));
}

Values host::transposeSquares(LoopBuilder &b, Values vectors) {
  auto side = static_cast<int64_t>(vectors.size());
  int64_t lanes = getLaneCount(vectors.front());
  for (int64_t round = 1; round < side; round *= 2) {
    Values next;
    for (int64_t i = 0; i < side; ++i) {
      SmallVector<int64_t> mask;
      for (int64_t lane = 0; lane < lanes; ++lane)
        mask.push_back((lane / side * side) + (i % 2 * side / 2) +
                       (lane % side / 2) + (lane % 2 * lanes));
      next.push_back(vector::ShuffleOp::create(b, vectors[i / 2],
                                               vectors[(i + side) / 2], mask));
    }
    vectors = next;
  }
  return vectors;
}

/// Shuffles are cheap only within 128 bits, so loads do the rest of the moving.
static void defineTranspose(LoopBuilder &b, VectorUnit unit,
                            ArgumentReader arguments) {
  Matrix source = arguments.matrix();
  Index rows = arguments.index();
  Index columns = arguments.index();
  Matrix target = arguments.matrix();
  int64_t lanes = unit.getLanes(source.getElementType());
  int64_t side = 128 / source.getElementType().getIntOrFloatBitWidth();

  auto moveColumns = [&](Index column, Lanes active) {
    Values vectors;
    for (int64_t i = 0; i < side; ++i) {
      Values pieces;
      for (int64_t row = i; row < lanes; row += side)
        pieces.push_back(b.load(source.buffer,
                                source.getOffset((rows - 1).min(row), column),
                                active));
      vectors.push_back(concatenate(b, pieces));
    }
    for (auto [i, vector] : llvm::enumerate(transposeSquares(b, vectors)))
      b.store(vector, target.buffer, target.getOffset(column + i, b.index(0)),
              {lanes, {}});
  };
  b.vectorLoop(b.upTo(columns), side, /*isMultiple=*/false, moveColumns);
}

void host::transpose(KernelBuilder &b, const Matrix &source, Index rows,
                     Index columns, const Matrix &target) {
  std::string name =
      llvm::formatv("partita.transpose.{0}", source.getElementType());
  b.callRoutine(name,
                Values{source.buffer, source.offset, source.stride, rows,
                       columns, target.buffer, target.offset, target.stride},
                [&](LoopBuilder &body, ValueRange arguments) {
                  defineTranspose(body, b.unit, {body, arguments});
                });
}
