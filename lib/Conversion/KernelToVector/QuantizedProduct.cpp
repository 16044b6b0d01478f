//===- QuantizedProduct.cpp - Products with 4-bit codes -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// For few rows, the codes are decoded in whatever order of lanes is cheapest,
// and the rows are copied into that order once. Each run is summed before it is
// scaled. For many rows, it is the codes that are transposed into a panel's
// order, while they are still an eighth of the size.

#include "Conversion/KernelToVector/Codebook.h"
#include "Conversion/KernelToVector/Combine.h"
#include "Conversion/KernelToVector/Product.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

static Value evaluateScale(Evaluator evaluator,
                           const kernel::QuantizedOperand &quantized) {
  for (Operation *op : quantized.scaleOps)
    evaluator.emit(*op);
  return evaluator.lookup(quantized.scale);
}

//===----------------------------------------------------------------------===//
// Few rows
//===----------------------------------------------------------------------===//

namespace {
/// A vector of floats as i16 multiples of one unit.
struct FixedPoint {
  static FixedPoint from(LoopBuilder &b, Value floats);
  Value isFaithful(LoopBuilder &b, Value floats, FloatType element) const;

  Value integers, unit;
};

class FewRows {
public:
  FewRows(const Product &product, const kernel::QuantizedOperand &quantized,
          int64_t rowCount);
  void emit();

private:
  Index copyRows();
  Value loadRun(Index row, Index k);
  void storeRun(Value run, const Matrix &copy, Index row, Index k);
  Value fixRun(Index k);
  Value multiplyFloats(ValueRange factors, int64_t row, Index k);
  Value multiplyIntegers(ValueRange factors, int64_t row, Index k);
  void addRun(Index k, Index column, bool isFixed, MutableArrayRef<Value> sums);

  const Product &product;
  KernelBuilder &b;
  kernel::QuantizedOperand quantized;
  Codebook codebook;
  int64_t rowCount, lanes;
  /// Set if the product is taken in fixed point.
  std::optional<FixedPoint> entries;
  /// The copied rows.
  Matrix floats;
  /// The same in fixed point, and the unit of each run. Runs that it does not
  /// suit have a unit of zero, and `floatRuns` lists where they start.
  Matrix integers, units, floatRuns;
};
} // namespace

FixedPoint FixedPoint::from(LoopBuilder &b, Value floats) {
  // A lane sums 8 products in 32 bits. Adding 1.5 * 2^23 rounds to an integer.
  constexpr double largest = (1 << 14) - 1, rounder = 3 << 22, tiny = 0x1p-110;
  auto type = cast<VectorType>(floats.getType());
  Type f32 = b.getF32Type();
  Value peak = combineLanes(b, Combiner::Max, math::AbsFOp::create(b, floats));
  peak = combine(b, Combiner::Max, peak, b.constant(f32, tiny));
  Value factor = arith::DivFOp::create(b, b.constant(f32, largest), peak);
  Value rounded = b.multiplyAdd(floats, b.spread(factor, type.getNumElements()),
                                b.constant(type, rounder));
  Value bits = arith::BitcastOp::create(b, type.clone(b.getI32Type()), rounded);
  return {arith::TruncIOp::create(b, type.clone(b.getI16Type()), bits),
          arith::MulFOp::create(b, peak, b.constant(f32, 1 / largest))};
}

/// Beside an outlier, or an infinity, the other elements lose their digits. Up
/// to a quarter may round more coarsely than their own type does, since in any
/// run some lie near zero.
Value FixedPoint::isFaithful(LoopBuilder &b, Value floats,
                             FloatType element) const {
  auto type = cast<VectorType>(floats.getType());
  int64_t length = type.getNumElements();
  double epsilon =
      std::ldexp(1, 1 - static_cast<int>(element.getFPMantissaWidth()));
  Value error =
      b.multiplyAdd(arith::SIToFPOp::create(b, type, integers),
                    b.spread(unit, length), arith::NegFOp::create(b, floats));
  Value allowed = arith::MulFOp::create(b, floats, b.constant(type, epsilon));
  Value isCoarse = arith::CmpFOp::create(b, arith::CmpFPredicate::UGT,
                                         math::AbsFOp::create(b, error),
                                         math::AbsFOp::create(b, allowed));
  // Zeros are exact, and say nothing about the rest.
  Value counts = arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, floats,
                                       b.constant(type, 0));
  Value votes =
      b.select(isCoarse, b.constant(type, 3),
               b.select(counts, b.constant(type, -1), b.constant(type, 0)));
  Value total = combineLanes(b, Combiner::Sum, votes);
  return arith::CmpFOp::create(b, arith::CmpFPredicate::OLE, total,
                               b.constant(total.getType(), 0));
}

FewRows::FewRows(const Product &product,
                 const kernel::QuantizedOperand &quantized, int64_t rowCount)
    : product(product), b(product.b), quantized(quantized),
      codebook(b, b.getBuffers().lookup(this->quantized.decode.getCodebook())),
      rowCount(rowCount), lanes(b.unit.getLanes()) {
  // AVX2 decodes floats more slowly than memory supplies the codes. Integers of
  // 15 bits keep up, and are still finer than the operands' own 16-bit floats.
  if (codebook.shufflesBytes() && !quantized.element.isF32())
    entries = FixedPoint::from(b, codebook.loadEntries());
  Expr depth = product.rhs.getExtent(Operand::Axis::Rows);
  Expr stride = roundUp(depth, 64) + 32;
  floats = b.allocate(b.getF32Type(), rowCount, stride);
  if (!entries)
    return;
  Expr runs = floorDiv(depth, quantized.runLength);
  integers = b.allocate(b.getI16Type(), rowCount, stride);
  units = b.allocate(b.getF32Type(), rowCount, runs);
  floatRuns = b.allocate(b.getI64Type(), 1, runs);
}

/// Rows past the end repeat the last one.
Value FewRows::loadRun(Index row, Index k) {
  return b.load(product.lhs.buffer,
                product.lhs.getOffset(row.min(product.rows - 1), k),
                {quantized.runLength, {}});
}

void FewRows::storeRun(Value run, const Matrix &copy, Index row, Index k) {
  SmallVector<int64_t> order =
      codebook.getChunkOrder(quantized.runLength, copy.getElementType());
  b.store(vector::ShuffleOp::create(b, run, run, order), copy.buffer,
          copy.getOffset(row, k), {quantized.runLength, {}});
}

/// Copies a run of every row in fixed point, and returns whether that suits
/// all.
Value FewRows::fixRun(Index k) {
  return b.loop(
      b.upTo(rowCount), 1, b.constant(b.getI1Type(), -1),
      [&](Index row, ValueRange suits) -> Values {
        Value run = loadRun(row, k);
        FixedPoint fixed = FixedPoint::from(b, run);
        storeRun(fixed.integers, integers, row, k);
        b.store(arith::MulFOp::create(b, fixed.unit, entries->unit),
                units.buffer, units.getOffset(row, k / quantized.runLength));
        return {arith::AndIOp::create(
            b, suits[0],
            fixed.isFaithful(b, run, cast<FloatType>(quantized.element)))};
      })[0];
}

/// Returns the length of `floatRuns`.
Index FewRows::copyRows() {
  auto copyFloats = [&](Index k) {
    b.loop(b.upTo(rowCount), 1, [&](Index row) {
      storeRun(loadRun(row, k), floats, row, k);
      if (entries)
        b.store(b.constant(b.getF32Type(), 0), units.buffer,
                units.getOffset(row, k / quantized.runLength));
    });
  };
  if (!entries) {
    b.loop(product.depth, quantized.runLength, copyFloats);
    return b.index(0);
  }
  auto copyRun = [&](Index k, ValueRange count) {
    return b.choose(
        fixRun(k), [&] { return Values(count); },
        [&] {
          copyFloats(k);
          b.store(arith::IndexCastOp::create(b, b.getI64Type(), k),
                  floatRuns.buffer, count[0]);
          return Values{b.index(count[0]) + 1};
        });
  };
  return b.index(b.loop(product.depth, quantized.runLength, Value(b.index(0)),
                        copyRun)[0]);
}

Value FewRows::multiplyFloats(ValueRange factors, int64_t row, Index k) {
  // A single row has no others to fill the wait for its last multiply-add.
  Values sums(rowCount == 1 && factors.size() > 4 ? 2 : 1);
  for (auto [at, factor] : llvm::enumerate(factors)) {
    Value elements =
        b.load(floats.buffer, floats.getOffset(b.index(row), k + at * lanes),
               {lanes, {}});
    Value &sum = sums[at % sums.size()];
    sum = sum ? b.multiplyAdd(elements, factor, sum)
              : arith::MulFOp::create(b, elements, factor);
  }
  return sums.size() == 1 ? sums[0] : b.add(sums[0], sums[1]);
}

Value FewRows::multiplyIntegers(ValueRange factors, int64_t row, Index k) {
  Value sum;
  for (auto [at, factor] : llvm::enumerate(factors)) {
    Value elements = b.load(
        integers.buffer, integers.getOffset(b.index(row), k + at * 2 * lanes),
        {2 * lanes, {}});
    Value pairs =
        LLVM::CallIntrinsicOp::create(b, getLaneType(b.getI32Type(), lanes),
                                      b.getStringAttr("llvm.x86.avx2.pmadd.wd"),
                                      ValueRange{elements, factor})
            .getResult(0);
    sum = sum ? b.add(sum, pairs) : pairs;
  }
  Value unit = b.load(units.buffer,
                      units.getOffset(b.index(row), k / quantized.runLength));
  return arith::MulFOp::create(
      b, arith::SIToFPOp::create(b, getLaneType(b.getF32Type(), lanes), sum),
      b.spread(unit, lanes));
}

void FewRows::addRun(Index k, Index column, bool isFixed,
                     MutableArrayRef<Value> sums) {
  constexpr int64_t bytesAhead = 1024;
  Evaluator evaluator = product.rhs.at(k, column);
  Value scale = b.spread(evaluateScale(evaluator, quantized), lanes);
  Value codes = b.getBuffers().lookup(quantized.decode.getBuffer());
  Index offset = evaluator.getOffset(quantized.decode);
  memref::PrefetchOp::create(b, codes, Value(offset / 2 + bytesAhead),
                             /*isWrite=*/false, /*localityHint=*/3,
                             /*isDataCache=*/true);
  Values factors = codebook.decodeChunk(codes, offset, quantized.runLength,
                                        isFixed ? entries->integers : Value());
  for (auto [row, sum] : llvm::enumerate(sums))
    sum = b.multiplyAdd(isFixed ? multiplyIntegers(factors, row, k)
                                : multiplyFloats(factors, row, k),
                        scale, sum);
}

/// Each stream works through its own share of the columns. A kernel that keeps
/// up with memory needs more than one to use all of a core's bandwidth.
void FewRows::emit() {
  Index floatRunCount = copyRows();
  bool keepsUp = rowCount == 1 && (entries || b.unit.bits > 256);
  int64_t streams = keepsUp ? 2 : 1;
  Span columns = product.columns;
  Index share = columns.size().ceilDiv(streams);
  b.loop(b.upTo(share), 1, [&](Index step) {
    auto getColumn = [&](int64_t stream) {
      return (columns.begin + share * stream + step).min(columns.end - 1);
    };
    Values sums(streams * rowCount,
                b.constant(getLaneType(b.getF32Type(), lanes), 0));
    auto addRuns = [&](Index k, bool isFixed, Values next) {
      for (int64_t stream : llvm::seq(streams))
        addRun(k, getColumn(stream), isFixed,
               MutableArrayRef(next).slice(stream * rowCount, rowCount));
      return next;
    };
    sums = b.loop(product.depth, quantized.runLength, sums,
                  [&](Index k, ValueRange before) {
                    return addRuns(k, entries.has_value(), before);
                  });
    if (entries)
      sums = b.loop(b.upTo(floatRunCount), 1, sums,
                    [&](Index at, ValueRange before) {
                      Value k = b.toIndex(b.load(floatRuns.buffer, at));
                      return addRuns(b.index(k), /*isFixed=*/false, before);
                    });
    for (auto [at, sum] : llvm::enumerate(sums))
      b.store(
          combineLanes(b, Combiner::Sum, sum), product.result.buffer,
          product.result.getOffset(b.index(at % rowCount),
                                   getColumn(at / rowCount) - columns.begin));
  });
}

void Product::emitQuantized(const kernel::QuantizedOperand &quantized,
                            int64_t rowCapacity) const {
  FewRows(*this, quantized, rowCapacity).emit();
}

//===----------------------------------------------------------------------===//
// Many rows
//===----------------------------------------------------------------------===//

/// Returns four registers, with a word of each lane's column in each.
static Values loadWords(KernelBuilder &b, Value codes, ArrayRef<Index> bytes) {
  constexpr int64_t side = 4;
  Values vectors;
  for (size_t first = 0; first < side; ++first) {
    Values pieces;
    for (size_t lane = first; lane < bytes.size(); lane += side)
      pieces.push_back(vector::BitCastOp::create(
          b, VectorType::get(side, b.getI32Type()),
          b.load(codes, bytes[lane], {4 * side, {}})));
    vectors.push_back(concatenate(b, pieces));
  }
  return transposeSquares(b, vectors);
}

/// Columns past the end repeat the last one.
void Product::packQuantized(kernel::QuantizedOperand quantized, Span own,
                            const Matrix &panel) const {
  constexpr int64_t chunk = kernel::QuantizedOperand::kShortestRun;
  int64_t lanes = b.unit.getLanes();
  Type type = getLaneType(b.getF32Type(), lanes);
  Value codes = b.getBuffers().lookup(quantized.decode.getBuffer());
  Codebook codebook(b, b.getBuffers().lookup(quantized.decode.getCodebook()));

  auto packRun = [&](Index strip, Index k) {
    Values scales;
    SmallVector<Index> starts;
    for (int64_t lane : llvm::seq(lanes)) {
      Evaluator evaluator =
          rhs.at(k, (own.begin + strip + lane).min(own.end - 1));
      scales.push_back(evaluateScale(evaluator, quantized));
      starts.push_back(evaluator.getOffset(quantized.decode) / 2);
    }
    Value scale = vector::FromElementsOp::create(b, type, scales);
    b.loop(b.upTo(quantized.runLength), chunk, [&](Index inRun) {
      SmallVector<Index> bytes = llvm::map_to_vector(
          starts, [&](Index start) { return start + inRun / 2; });
      Index row = k - depth.begin + inRun;
      for (Value words : loadWords(b, codes, bytes)) {
        for (Value entry : codebook.decodeWords(words)) {
          Value element = b.convert(arith::MulFOp::create(b, entry, scale),
                                    quantized.element);
          b.store(b.convert(element, b.getF32Type()), panel.buffer,
                  panel.getOffset(row, strip), {lanes, {}});
          row = row + 1;
        }
      }
    });
  };
  b.loop(b.upTo(panel.stride), lanes, [&](Index strip) {
    b.loop(depth, quantized.runLength, [&](Index k) { packRun(strip, k); });
  });
}
