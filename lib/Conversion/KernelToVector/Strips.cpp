//===- Strips.cpp - A quantised operand, a vector of columns at a time ----===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/Strips.h"

#include "Conversion/KernelToVector/Cost.h"
#include "Conversion/KernelToVector/Product.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

/// Puts `factor * index` in the place of `index`, in the op's subscript.
template <typename OpT>
static void scaleIndex(OpT op, Value index, int64_t factor) {
  Expr scaled = op.getExpr().substitute(
      [&](const Expr::Atom &atom) -> std::optional<Expr> {
        if (atom.kind != Expr::Atom::Kind::Variable ||
            op.getIndices()[atom.position] != index)
          return std::nullopt;
        return Expr::variable(atom.position) * factor;
      });
  op.setExpr(kernel::getBounds(op, op.getIndices()).simplify(scaled));
}

Strips::Strips(KernelBuilder &b, const Operand &operand,
               const kernel::QuantizedOperand &quantized)
    : b(b), operand(operand), quantized(quantized), lanes(b.unit.getLanes()),
      columns(operand.getExtent(Operand::Axis::Columns)) {
  Region &original = *this->quantized.depth.getParentRegion();
  batch = b.index(
      operand.at(b.index(0), b.index(0)).lookup(original.getArgument(0)));
  auto matmul = cast<kernel::MatmulOp>(original.getParentOp());
  IRMapping copies;
  byRuns = cast<kernel::MatmulOp>(OpBuilder(matmul).clone(*matmul, copies));
  SmallVector<Expr> extents(matmul.getExtents());
  runs = extents.back() = floorDiv(extents.back(), quantized.runLength);
  byRuns->setExtents(extents);
  region = &byRuns.get()->getRegion(original.getRegionNumber());
  runIndex = copies.lookup(Value(quantized.depth));
  columnIndex = copies.lookup(Value(quantized.column));
  for (Value term : quantized.terms)
    terms.push_back(copies.lookupOrDefault(term));
  for (Operation *op : kernel::getOpsFor(*region, terms))
    TypeSwitch<Operation *>(op)
        .Case<kernel::LoadOp, kernel::DecodeOp, kernel::IndexOp>(
            [&](auto indexed) {
              scaleIndex(indexed, runIndex, quantized.runLength);
            });
}

//===----------------------------------------------------------------------===//
// Terms
//===----------------------------------------------------------------------===//

Evaluator Strips::at(Index run, Index column, Value laneIndex, Lanes active) {
  Evaluator evaluator = Evaluator(b).along(laneIndex, active);
  evaluator.bind(region->getArgument(0), batch);
  evaluator.bind(runIndex, run);
  evaluator.bind(columnIndex, column);
  return evaluator;
}

Value Strips::evaluate(Evaluator evaluator, Value term) {
  for (Operation *op : kernel::getOpsFor(*region, term))
    evaluator.emit(*op);
  return b.spread(evaluator.lookup(term), evaluator.getLanes().width);
}

Matrix Strips::transposeTerm(Value term, Index column, Span own,
                             const Expr &capacity, int64_t width) {
  width = std::min(width, getLoopWidth(b, runs));
  Span whole{own.begin / width * width,
             (own.end.ceilDiv(width) * width).min(b.size(runs))};
  Matrix source =
      b.allocate(term.getType(), lanes, getPaddedStride(capacity + 2 * width));
  Matrix target = b.allocate(term.getType(), roundUp(capacity, 4), lanes);
  Index count = (b.size(columns) - column).min(lanes);
  b.loop(b.upTo(count), 1, [&](Index lane) {
    b.vectorLoop(
        whole, width, isMultipleOf(runs, width), [&](Index run, Lanes active) {
          b.store(evaluate(at(run, column + lane, runIndex, active), term),
                  source.buffer, source.getOffset(lane, run - whole.begin),
                  {width, {}});
        });
  });
  transpose(b, source.from(b.index(0), own.begin - whole.begin), count,
            own.size(), target);
  return target.from(b.index(0) - own.begin, b.index(0));
}

Strip Strips::open(Index column, Span depth, const Expr &capacity,
                   int64_t width) {
  Strip strip;
  strip.column = column.min(b.size(roundUp(columns, lanes) - lanes));
  int64_t length = quantized.runLength;
  for (Value term : terms) {
    Matrix &transposed = strip.terms.emplace_back();
    if (kernel::dependsOn(term, runIndex) &&
        llvm::any_of(kernel::getOpsFor(*region, term), [&](Operation *op) {
          return isScattered(op, columnIndex, lanes);
        }))
      transposed = transposeTerm(term, strip.column,
                                 {depth.begin / length, depth.end / length},
                                 ceilDiv(capacity, length), width);
  }
  return strip;
}

Values Strips::loadTerms(const Strip &strip, Index k) {
  Index run = k / quantized.runLength;
  Lanes active = {lanes, {}};
  if (!isMultipleOf(columns, lanes))
    active = b.firstLanes(b.size(columns) - strip.column, lanes);
  Values values;
  for (auto [term, transposed] : llvm::zip_equal(terms, strip.terms))
    values.push_back(
        transposed.buffer
            ? b.load(transposed.buffer, transposed.getOffset(run, b.index(0)),
                     {lanes, {}})
            : evaluate(at(run, strip.column, columnIndex, active), term));
  return values;
}

void Strips::prefetchTerms(Index column, int64_t count, Index k) {
  constexpr int64_t lineBytes = 64;
  auto prefetch = [&](auto access, int64_t perElement) {
    OperandRange indices = access.getIndices();
    if (!llvm::is_contained(indices, runIndex) ||
        !llvm::is_contained(indices, columnIndex) ||
        llvm::any_of(indices, [&](Value index) {
          return !isa<BlockArgument>(index) &&
                 (kernel::dependsOn(index, runIndex) ||
                  kernel::dependsOn(index, columnIndex));
        }))
      return;
    auto getStart = [&](Index first) {
      Evaluator evaluator = at(b.index(0), first);
      for (Operation *op : kernel::getOpsFor(*region, indices))
        evaluator.emit(*op);
      return evaluator.getOffset(access) / perElement;
    };
    Index size = getStart(b.index(count)) - getStart(b.index(0));
    Index first = getStart(column) +
                  k / quantized.runLength * size.ceilDiv(b.size(max(runs, 1)));
    Value buffer = b.getBuffers().lookup(access.getBuffer());
    int64_t step =
        lineBytes * 8 / getElementTypeOrSelf(buffer).getIntOrFloatBitWidth();
    for (int64_t offset = 0; offset < count; offset += step)
      memref::PrefetchOp::create(b, buffer, Value(first + offset),
                                 /*isWrite=*/false, /*localityHint=*/3,
                                 /*isDataCache=*/true);
  };
  for (Operation *op : kernel::getOpsFor(*region, terms)) {
    if (auto load = dyn_cast<kernel::LoadOp>(op))
      prefetch(load, 1);
    else if (auto decode = dyn_cast<kernel::DecodeOp>(op))
      prefetch(decode, decode.getEncoding().getCodesPerByte());
  }
}

//===----------------------------------------------------------------------===//
// Codes
//===----------------------------------------------------------------------===//

/// Transposes 16 vectors of 16 lanes: first within each 128 bits, where
/// shuffles are cheapest, and then those parts among each other.
static Values transposeWhole(LoopBuilder &b, ArrayRef<Value> rows) {
  constexpr int64_t side = 4, lanes = side * side;
  SmallVector<Values> squares;
  for (int64_t part : llvm::seq(side))
    squares.push_back(
        transposeSquares(b, Values(rows.slice(part * side, side))));
  auto takeEveryOther = [&](Value lhs, Value rhs, int64_t first) -> Value {
    return vector::ShuffleOp::create(
        b, lhs, rhs, llvm::map_to_vector(llvm::seq(lanes), [&](int64_t lane) {
          return (((lane / side * 2) + first) * side) + (lane % side);
        }));
  };
  Values columns(lanes);
  for (int64_t at : llvm::seq(side)) {
    for (int64_t first : {0, 1}) {
      Value low = takeEveryOther(squares[0][at], squares[1][at], first);
      Value high = takeEveryOther(squares[2][at], squares[3][at], first);
      for (int64_t second : {0, 1})
        columns[((first + (2 * second)) * side) + at] =
            takeEveryOther(low, high, second);
    }
  }
  return columns;
}

/// As `transpose`, but with one load for each cache line. Rows that are a power
/// of two apart would push each other out of the cache between shorter ones.
static void transposeLines(KernelBuilder &outer, const Matrix &from,
                           Index rowCount, Index wordCount, const Matrix &to) {
  int64_t lanes = outer.unit.getLanes();
  auto define = [&](LoopBuilder &b, ValueRange values) {
    ArgumentReader arguments(b, values);
    Matrix source = arguments.matrix();
    Index rows = arguments.index(), words = arguments.index();
    Value target = arguments.value();
    auto moveSquare = [&](Index word, Lanes active) {
      Values lines = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t row) {
        return b.load(source.buffer,
                      source.getOffset((rows - 1).min(row), word), active);
      });
      for (auto [at, vector] : llvm::enumerate(transposeWhole(b, lines)))
        b.store(vector, target, (word + at) * lanes, {lanes, {}});
    };
    b.vectorLoop(b.upTo(words), lanes, /*isMultiple=*/false, moveSquare);
  };
  outer.callRoutine("partita.transpose.lines",
                    Values{from.buffer, from.offset, from.stride, rowCount,
                           wordCount, to.buffer},
                    define);
}

Index Strips::locate(Index column) {
  Evaluator evaluator = operand.at(b.index(0), column);
  for (Operation *op : kernel::getOpsFor(*quantized.depth.getParentRegion(),
                                         quantized.decode.getIndices()))
    evaluator.emit(*op);
  return evaluator.getOffset(quantized.decode);
}

void Strips::fetch(Strip &strip, Span depth, int64_t capacity) {
  int64_t perWord = quantized.encoding.getCodesPerWord();
  Index first = locate(strip.column) / perWord;
  // A word of the plane serves `served` words of low bits.
  auto fetchPlane = [&](Value plane, int64_t served) -> Matrix {
    Value words = viewWords(b, b.getBuffers().lookup(plane));
    if (!quantized.columnStride) {
      Index lane = strip.column % kInterleavedRows;
      return {words, (first - lane) / served + lane, b.index(kInterleavedRows)};
    }
    int64_t codes = perWord * served;
    Span own{depth.begin / codes, depth.end.ceilDiv(codes)};
    Matrix target = b.allocate(b.getI32Type(),
                               roundUp((capacity / codes) + 2, lanes), lanes);
    (b.unit.bits > 256 ? transposeLines : transpose)(
        b,
        {words, first / served + own.begin,
         b.size(floorDiv(*quantized.columnStride, codes))},
        (b.size(columns) - strip.column).min(lanes), own.size(), target);
    return target.from(b.index(0) - own.begin, b.index(0));
  };
  strip.low = fetchPlane(quantized.decode.getBuffer(), 1);
  if (Value high = quantized.decode.getHigh())
    strip.high = fetchPlane(high, quantized.encoding.getWordsPerHighWord());
}

SmallVector<Word> Strips::loadWords(const Strip &strip, Index k,
                                    int64_t count) {
  const Encoding &encoding = quantized.encoding;
  int64_t served = encoding.getWordsPerHighWord();
  Index first = k / encoding.getCodesPerWord();
  auto load = [&](const Matrix &plane, Index row) {
    return b.load(plane.buffer, plane.getOffset(row, b.index(0)), {lanes, {}});
  };
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t at) {
    Word word{load(strip.low, first + at), {}};
    if (!strip.high.buffer)
      return word;
    Index skipped = count < served ? first % served + at : b.index(at % served);
    Value distance = b.createOrFold<arith::IndexCastOp>(b.getI32Type(),
                                                        skipped * (8 / served));
    word.high = b.createOrFold<arith::ShRUIOp>(
        load(strip.high, first / served + at / served),
        b.spread(distance, lanes));
    return word;
  });
}

//===----------------------------------------------------------------------===//
// Panels
//===----------------------------------------------------------------------===//

/// In words, where LLVM then leaves out the narrowing to 16 bits.
static Value makePairs(LoopBuilder &b, Value first, Value second) {
  Type words = cast<VectorType>(first.getType()).clone(b.getI32Type());
  auto widen = [&](Value halves) -> Value {
    return arith::ExtUIOp::create(b, words,
                                  reinterpret(b, halves, b.getI16Type()));
  };
  Value high = applyConstant<arith::ShLIOp>(b, widen(second), 16);
  return reinterpret(b, arith::OrIOp::create(b, widen(first), high),
                     b.getF32Type());
}

void Product::packQuantized(const kernel::QuantizedOperand &quantized, Span own,
                            int64_t depthCapacity, const Matrix &panel) const {
  constexpr int64_t runsAtOnce = 4;
  int64_t lanes = b.unit.getLanes(), inRow = rhs.isPaired() ? 2 : 1;
  int64_t perWord = quantized.encoding.getCodesPerWord();
  Span codes{depth.begin * inRow, depth.end * inRow};
  Strips strips(b, rhs.getUnpaired(), quantized);
  Codebook codebook(b, quantized.decode);
  // Interleaved codes are prefetched here, a panel ahead.
  Index wordsInPanel = b.size(rhs.getExtent(Operand::Axis::Rows)) * inRow /
                       perWord * panel.stride;

  auto packWord = [&](const Strip &strip, Index column, Index k,
                      ValueRange terms) {
    if (!quantized.columnStride)
      memref::PrefetchOp::create(
          b, strip.low.buffer,
          Value(strip.low.getOffset(k / perWord, wordsInPanel)),
          /*isWrite=*/false, /*localityHint=*/2, /*isDataCache=*/true);
    Values entries = codebook.decode(strips.loadWords(strip, k, 1)[0]);
    auto getElements = [&](int64_t at) {
      return quantized.apply(b, entries[at ^ quantized.encoding.highFirst],
                             terms);
    };
    for (int64_t at = 0; at < perWord; at += inRow) {
      Value row = getElements(at);
      row = rhs.isPaired() ? makePairs(b, row, getElements(at + 1))
                           : b.convert(row, b.getF32Type());
      b.store(row, panel.buffer,
              panel.getOffset((k - codes.begin) / inRow + at / inRow, column),
              {lanes, {}});
    }
  };
  b.loop(b.upTo(panel.stride), lanes, [&](Index column) {
    Strip strip = strips.open(own.begin + column, codes, depthCapacity * inRow,
                              runsAtOnce);
    strips.fetch(strip, codes, depthCapacity * inRow);
    b.loop(codes, quantized.runLength, [&](Index first) {
      Values terms = strips.loadTerms(strip, first);
      b.loop(b.upTo(quantized.runLength), perWord,
             [&](Index k) { packWord(strip, column, first + k, terms); });
    });
  });
}
