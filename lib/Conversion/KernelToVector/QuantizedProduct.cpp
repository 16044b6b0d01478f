//===- QuantizedProduct.cpp - Products that decode in registers -----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Each lane works on a column, so no sum crosses lanes. A chunk of the depth is
// decoded into eight registers for each strip, and stays there while all rows
// pass by it. The rows have been cut into records for that: a chunk's inputs as
// digits, in the order of those registers. A row is summed in the same order
// among any number of others.

#include "Conversion/KernelToVector/Combine.h"
#include "Conversion/KernelToVector/Cost.h"
#include "Conversion/KernelToVector/Product.h"
#include "Conversion/KernelToVector/Roots.h"
#include "Conversion/KernelToVector/Strips.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;
using kernel::QuantizedOperand;

static constexpr int64_t factorsInChunk = 8, lineBytes = 64;

/// The operand that is quantised; the right one, if both are.
static std::optional<QuantizedOperand> matchEither(kernel::MatmulOp op) {
  if (auto rhs =
          QuantizedOperand::match(op.getRhs(), op.getRhs().getArgument(1)))
    return rhs;
  return QuantizedOperand::match(op.getLhs(), op.getLhs().getArgument(2));
}

static bool isOnTheLeft(const QuantizedOperand &quantized) {
  return quantized.depth.getArgNumber() == 2;
}

static Digits chooseDigits(QuantizedOperand quantized, const VectorUnit &unit) {
  const Encoding &encoding = quantized.encoding;
  Value table = quantized.decode.getTable();
  if (!unit.permutes || quantized.element.isF32() ||
      encoding.kind == Encoding::Kind::E8M0 || (table && encoding.bits > 4))
    return Digits::Floats;
  if (encoding.roundsInputs &&
      (table ? getElementTypeOrSelf(table).isInteger() : encoding.isInteger()))
    return Digits::Bytes;
  // No table turns wider integers into pairs.
  if (unit.multipliesPairs && quantized.element.isBF16() &&
      (encoding.bits <= 4 || !encoding.isInteger()))
    return Digits::Pairs;
  return table || encoding.isInteger() ? Digits::Shorts : Digits::Floats;
}

std::optional<FewRows> host::getQuantizedRows(kernel::MatmulOp op,
                                              const VectorUnit &unit) {
  std::optional<QuantizedOperand> quantized = matchEither(op);
  if (!quantized)
    return std::nullopt;
  // With more rows, it pays to decode panels for the dense microkernel, sooner
  // where that multiplies pairs. It is also exact, so a table that the digits
  // would round takes it sooner still.
  Digits digits = chooseDigits(*quantized, unit);
  Value table = quantized->decode.getTable();
  int64_t most = unit.multipliesPairs && quantized->element.isBF16() ? 40 : 96;
  if (table && getElementTypeOrSelf(table).isF32())
    most = 32;
  if (digits == Digits::Floats)
    most = 16;
  if (digits == Digits::Bytes || unit.isBatchInvariant)
    most = INT64_MAX;
  return FewRows{isOnTheLeft(*quantized) ? op.getN() : op.getM(), most};
}

namespace {
/// A strip's share of a chunk.
struct Factors {
  Values registers;
  QuantizedOperand::Affine affine;
  /// Where its sums are in a row of them.
  int64_t column;
};

class QuantizedProduct {
public:
  QuantizedProduct(KernelBuilder &b, kernel::MatmulOp op,
                   const QuantizedOperand &quantized);
  void emit();

private:
  /// What follows the digits of a record, if those are integers: their unit,
  /// what the codes' bias adds to a sum, and for shorts the record's row.
  enum Field : uint8_t { Unit, Start, Row };

  bool isInteger() const {
    return digits == Digits::Bytes || digits == Digits::Shorts;
  }
  Index getRecord(Index k, Index number) {
    return records.getOffset(k / chunk, number * recordWords);
  }
  Value loadField(Index record, Field field) {
    return b.load(records.buffer, record + (digitWords + field));
  }

  void storeDigits(Value elements, Index record);
  Value storeFixed(Value inputs, Index k, Index number, Index row,
                   Value *remainder);
  Value storeRecords(Value inputs, Index k, Index row);
  void cutRows(const Operand &lhs);

  Value multiplyBytes(ValueRange factors, ValueRange inputs, Value sum);
  Value multiply(ValueRange factors, ValueRange inputs, Value start);
  void addChunk(ArrayRef<Factors> all, Index k);
  void addShifts(ArrayRef<Factors> all, Index k);
  void prefetchCodes(Index first, int64_t count);
  void prefetchStreams(Index start, Index k);
  void addTile(Strips &strips, Index column);

  KernelBuilder &b;
  kernel::MatmulOp op;
  QuantizedOperand quantized;
  Digits digits;
  Codebook codebook;
  int64_t lanes, tileColumns, chunk, digitWords, recordWords;
  bool hasShifts;
  Span rows;
  /// A row of records for each chunk. With shorts, `counts` has its length.
  Matrix records, counts;
  /// For each run, the sum of each row's inputs, which the shifts multiply.
  Matrix totals;
  Matrix sums;
};
} // namespace

QuantizedProduct::QuantizedProduct(KernelBuilder &b, kernel::MatmulOp op,
                                   const QuantizedOperand &quantized)
    : b(b), op(op), quantized(quantized),
      digits(chooseDigits(quantized, b.unit)),
      codebook(b, quantized.decode, digits), lanes(b.unit.getLanes()),
      tileColumns(std::max(2 * lanes, kInterleavedRows)),
      chunk(std::clamp(factorsInChunk * countInLane(digits),
                       quantized.encoding.getCodesPerWord(),
                       quantized.runLength)),
      digitWords(chunk / countInLane(digits)),
      recordWords(digitWords + (isInteger() ? Row : 0) +
                  (digits == Digits::Shorts)),
      hasShifts(llvm::any_of(quantized.steps,
                             llvm::IsaPred<arith::AddFOp, arith::SubFOp>)) {}

//===----------------------------------------------------------------------===//
// The rows
//===----------------------------------------------------------------------===//

void QuantizedProduct::storeDigits(Value elements, Index record) {
  int64_t perWord = quantized.encoding.getCodesPerWord();
  int64_t inLane = countInLane(digits);
  auto order = llvm::map_to_vector(llvm::seq(chunk), [&](int64_t at) {
    int64_t digit = at % perWord;
    return (at - digit) +
           (((digit / inLane) + (digit % inLane * perWord / inLane)) ^
            quantized.encoding.highFirst);
  });
  elements = vector::ShuffleOp::create(b, elements, elements, order);
  b.store(reinterpret(b, elements, b.getI32Type()), records.buffer, record,
          {digitWords, {}});
}

/// Returns the sum of what the record stands for. `remainder`, if given, gets
/// what the rounding has left out.
Value QuantizedProduct::storeFixed(Value inputs, Index k, Index number,
                                   Index row, Value *remainder) {
  Type i32 = b.getI32Type();
  bool isBytes = digits == Digits::Bytes;
  FixedPoint fixed =
      FixedPoint::from(b, inputs, isBytes ? INT8_MAX : (1 << 14) - 1);
  Index record = getRecord(k, number);
  storeDigits(arith::TruncIOp::create(
                  b, getLaneType(b.getIntegerType(isBytes ? 8 : 16), chunk),
                  fixed.integers),
              record);
  auto storeField = [&](Field field, Value value) {
    b.store(value, records.buffer, record + (digitWords + field));
  };
  Value total = combineLanes(b, Combiner::Sum, fixed.integers);
  Value unit = fixed.unit;
  if (codebook.getUnit())
    unit = arith::MulFOp::create(b, unit, codebook.getUnit());
  storeField(Unit, arith::BitcastOp::create(b, i32, unit));
  storeField(Start, applyConstant<arith::MulIOp>(
                        b, total, -static_cast<double>(codebook.getBias())));
  if (!isBytes)
    storeField(Row, arith::IndexCastOp::create(b, i32, row));
  if (remainder)
    *remainder = b.multiplyAdd(
        arith::SIToFPOp::create(b, inputs.getType(), fixed.integers),
        b.spread(arith::NegFOp::create(b, fixed.unit), chunk), inputs);
  return arith::MulFOp::create(
      b, arith::SIToFPOp::create(b, b.getF32Type(), total), fixed.unit);
}

/// Beside an outlier, the other inputs lose their digits. Up to a quarter may
/// round more coarsely than their own type does, since some always lie near
/// zero.
static Value isCoarse(LoopBuilder &b, Value inputs, Value errors,
                      FloatType element) {
  Type type = inputs.getType();
  double epsilon =
      std::ldexp(1, 1 - static_cast<int>(element.getFPMantissaWidth()));
  Value allowed = applyConstant<arith::MulFOp>(b, inputs, epsilon);
  Value isOff = arith::CmpFOp::create(b, arith::CmpFPredicate::OGT,
                                      math::AbsFOp::create(b, errors),
                                      math::AbsFOp::create(b, allowed));
  // Zeros are exact, and say nothing about the rest.
  Value counts = arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, inputs,
                                       b.constant(type, 0));
  Value votes =
      b.select(isOff, b.constant(type, 3),
               b.select(counts, b.constant(type, -1), b.constant(type, 0)));
  Value total = combineLanes(b, Combiner::Sum, votes);
  return arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, total,
                               b.constant(total.getType(), 0));
}

/// Returns the sum of what the records stand for.
Value QuantizedProduct::storeRecords(Value inputs, Index k, Index row) {
  if (digits == Digits::Bytes)
    return storeFixed(inputs, k, row, row, /*remainder=*/nullptr);
  if (!isInteger()) {
    storeDigits(digits == Digits::Pairs ? b.convert(inputs, b.getBF16Type())
                                        : inputs,
                getRecord(k, row));
    return combineLanes(b, Combiner::Sum, inputs);
  }
  // Where 15 bits are too few, the remainder gets a record of its own.
  Value remainder;
  Value total = storeFixed(inputs, k, row, row, &remainder);
  return b.choose(
      isCoarse(b, inputs, remainder, cast<FloatType>(quantized.element)),
      [&]() -> Values {
        Value count = b.load(counts.buffer, k / chunk);
        b.store(applyConstant<arith::AddIOp>(b, count, 1), counts.buffer,
                k / chunk);
        return {b.add(total, storeFixed(remainder, k, b.index(b.toIndex(count)),
                                        row, /*remainder=*/nullptr))};
      },
      [&] { return Values{total}; })[0];
}

void QuantizedProduct::cutRows(const Operand &lhs) {
  Span depth = b.upTo(op.getK());
  if (counts.buffer)
    b.loop(depth, chunk, [&](Index k) {
      b.store(arith::IndexCastOp::create(b, b.getI32Type(), rows.size()),
              counts.buffer, k / chunk);
    });
  b.loop(b.upTo(rows.size()), 1, [&](Index row) {
    b.loop(depth, quantized.runLength, [&](Index first) {
      auto cutChunk = [&](Index inRun, ValueRange before) -> Values {
        Index k = first + inRun;
        Value inputs = lhs.evaluate(rows.begin + row, k, Operand::Axis::Columns,
                                    {chunk, {}});
        return {b.add(before[0], storeRecords(inputs, k, row))};
      };
      Value total = b.loop(b.upTo(quantized.runLength), chunk,
                           b.constant(b.getF32Type(), -0.0), cutChunk)[0];
      if (hasShifts)
        b.store(total, totals.buffer,
                totals.getOffset(first / quantized.runLength, row));
    });
  });
}

//===----------------------------------------------------------------------===//
// The products
//===----------------------------------------------------------------------===//

static Value addShortProducts(KernelBuilder &b, Value lhs, Value rhs,
                              Value sum) {
  lhs = reinterpret(b, lhs, b.getI16Type());
  rhs = reinterpret(b, rhs, b.getI16Type());
  if (b.unit.addsProducts)
    return callX86(b, "avx512.vpdpwssd." + Twine(b.unit.bits), sum.getType(),
                   {sum, lhs, rhs});
  return b.add(
      sum,
      callX86(b, b.unit.bits > 256 ? "avx512.pmaddw.d.512" : "avx2.pmadd.wd",
              sum.getType(), {lhs, rhs}));
}

/// Without VNNI, products collect in 16 bits for as long as they are sure to
/// fit. Whole bytes would not, so those are multiplied a half at a time.
Value QuantizedProduct::multiplyBytes(ValueRange factors, ValueRange inputs,
                                      Value sum) {
  Type i8 = b.getI8Type(), shorts = getLaneType(b.getI16Type(), 2 * lanes);
  if (b.unit.addsProducts) {
    for (auto [factor, input] : llvm::zip_equal(factors, inputs))
      sum =
          callX86(b, "avx512.vpdpbusd." + Twine(b.unit.bits), sum.getType(),
                  {sum, reinterpret(b, factor, i8), reinterpret(b, input, i8)});
    return sum;
  }
  bool isHalved = codebook.getWidth() == 8;
  int64_t width = isHalved ? 4 : codebook.getWidth();
  size_t fitting = INT16_MAX / (2 * INT8_MAX * ((1 << width) - 1));
  for (int shift = 0; shift < codebook.getWidth(); shift += width) {
    Value part;
    for (auto [at, whole, input] : llvm::enumerate(factors, inputs)) {
      Value factor = reinterpret(b, whole, b.getI32Type());
      if (isHalved)
        factor = applyConstant<arith::AndIOp>(
            b, applyConstant<arith::ShRUIOp>(b, factor, shift), 0x0F0F0F0F);
      Value pairs = callX86(
          b, b.unit.bits > 256 ? "avx512.pmaddubs.w.512" : "avx2.pmadd.ub.sw",
          shorts, {reinterpret(b, factor, i8), reinterpret(b, input, i8)});
      part = part ? b.add(part, pairs) : pairs;
      if ((at + 1) % fitting == 0 || at + 1 == factors.size())
        sum = addShortProducts(b, std::exchange(part, nullptr),
                               b.constant(shorts, 1 << shift), sum);
    }
  }
  return sum;
}

/// Returns floats. An integer sum begins with `start`.
Value QuantizedProduct::multiply(ValueRange factors, ValueRange inputs,
                                 Value start) {
  Type f32 = b.getF32Type(), floats = getLaneType(f32, lanes);
  if (digits == Digits::Bytes)
    return arith::SIToFPOp::create(b, floats,
                                   multiplyBytes(factors, inputs, start));
  Value sum = isInteger() ? start : b.constant(floats, -0.0);
  for (auto [factor, input] : llvm::zip_equal(factors, inputs)) {
    if (digits == Digits::Shorts)
      sum = addShortProducts(b, factor, input, sum);
    else if (digits == Digits::Pairs)
      sum = addPairProducts(b, reinterpret(b, factor, f32),
                            reinterpret(b, input, f32), sum);
    else
      sum = b.multiplyAdd(factor, reinterpret(b, input, f32), sum);
  }
  return isInteger() ? arith::SIToFPOp::create(b, floats, sum) : sum;
}

void QuantizedProduct::addChunk(ArrayRef<Factors> all, Index k) {
  auto addRecord = [&](Index record, Index row, bool addsShifts) {
    Values inputs = llvm::map_to_vector(llvm::seq(digitWords), [&](int64_t at) {
      return b.spread(b.load(records.buffer, record + at), lanes);
    });
    Value unit, start, total;
    if (isInteger()) {
      unit = reinterpret(b, b.spread(loadField(record, Unit), lanes),
                         b.getF32Type());
      start = codebook.getBias() ? loadField(record, Start)
                                 : b.constant(b.getI32Type(), 0);
      start = b.spread(start, lanes);
    }
    if (addsShifts)
      total = b.spread(b.load(totals.buffer, totals.getOffset(k / chunk, row)),
                       lanes);
    for (const Factors &factors : all) {
      Value product = multiply(factors.registers, inputs, start);
      Value scale = factors.affine.scale;
      if (unit)
        scale = scale ? arith::MulFOp::create(b, scale, unit) : unit;
      Index offset = sums.getOffset(row, b.index(factors.column));
      Value sum = b.load(sums.buffer, offset, {lanes, {}});
      if (addsShifts)
        sum = b.multiplyAdd(factors.affine.shift, total, sum);
      b.store(scale ? b.multiplyAdd(product, scale, sum) : b.add(product, sum),
              sums.buffer, offset, {lanes, {}});
    }
  };
  b.loop(b.upTo(rows.size()), 1, [&](Index row) {
    addRecord(getRecord(k, row), row,
              hasShifts && chunk == quantized.runLength);
  });
  if (!counts.buffer)
    return;
  Index count = b.index(b.toIndex(b.load(counts.buffer, k / chunk)));
  b.loop({rows.size(), count}, 1, [&](Index remainder) {
    Index record = getRecord(k, remainder);
    addRecord(record, b.index(b.toIndex(loadField(record, Row))),
              /*addsShifts=*/false);
  });
}

void QuantizedProduct::addShifts(ArrayRef<Factors> all, Index k) {
  b.loop(b.upTo(rows.size()), 1, [&](Index row) {
    Value total =
        b.load(totals.buffer, totals.getOffset(k / quantized.runLength, row));
    for (const Factors &factors : all) {
      Index offset = sums.getOffset(row, b.index(factors.column));
      b.store(b.multiplyAdd(factors.affine.shift, b.spread(total, lanes),
                            b.load(sums.buffer, offset, {lanes, {}})),
              sums.buffer, offset, {lanes, {}});
    }
  });
}

void QuantizedProduct::prefetchCodes(Index first, int64_t count) {
  auto prefetch = [&](Value plane, int64_t codesInByte) {
    Index offset = first / codesInByte;
    for (int64_t at = 0; at < count / codesInByte; at += lineBytes)
      memref::PrefetchOp::create(b, b.getBuffers().lookup(plane),
                                 Value(offset + at), /*isWrite=*/false,
                                 /*localityHint=*/3, /*isDataCache=*/true);
  };
  prefetch(quantized.decode.getBuffer(), quantized.encoding.getCodesPerByte());
  if (Value high = quantized.decode.getHigh())
    prefetch(high, 8 / quantized.encoding.getHighBits());
}

/// Asks for as many codes as a chunk of the tile at `start` has. Interleaved
/// columns are streams, which run on into the next tile.
void QuantizedProduct::prefetchStreams(Index start, Index k) {
  constexpr int64_t bytesAhead = 8 << 10;
  int64_t streams = tileColumns / kInterleavedRows;
  Index length = b.size(op.getK()) * kInterleavedRows;
  Index ahead =
      k * kInterleavedRows +
      length.min(bytesAhead * quantized.encoding.getCodesPerByte() / streams);
  if (streams > 1)
    ahead = b.index(
        b.select(ahead.isLess(length), ahead, ahead + length * (streams - 1)));
  for (int64_t stream : llvm::seq(streams))
    prefetchCodes(start + ahead + length * stream, chunk * kInterleavedRows);
}

void QuantizedProduct::addTile(Strips &strips, Index column) {
  // The words of a block, once transposed, stay in the first-level cache.
  constexpr int64_t blockWords = 64;
  int64_t perWord = quantized.encoding.getCodesPerWord();
  Span depth = b.upTo(op.getK());
  SmallVector<Strip> own;
  for (int64_t first = 0; first < tileColumns; first += lanes)
    own.push_back(strips.open(column + first, depth, op.getK(), lanes));
  Index start = strips.locate(column);
  // Row-major codes are read out of order, so all of the next tile is fetched:
  // a quarter of it between the transposes, or memory would idle during them.
  int64_t early = tileColumns / 4, late = tileColumns - early;
  Index next = start + b.size(op.getK()) * tileColumns;
  size_t together = b.unit.registers / (2 * factorsInChunk);

  auto addRun = [&](Index first) {
    strips.prefetchTerms(column + tileColumns, tileColumns, first);
    SmallVector<Factors> all;
    for (auto [at, strip] : llvm::enumerate(own))
      all.push_back({{},
                     quantized.compose(b, strips.loadTerms(strip, first)),
                     static_cast<int64_t>(at) * lanes});
    b.loop(b.upTo(quantized.runLength), chunk, [&](Index inRun) {
      Index k = first + inRun;
      if (quantized.columnStride)
        prefetchCodes(next + b.size(op.getK()) * early + k * late,
                      chunk * late);
      else
        prefetchStreams(start, k);
      for (auto [at, strip] : llvm::enumerate(own)) {
        for (Word word : strips.loadWords(strip, k, chunk / perWord))
          all[at].registers.append(codebook.decode(word));
        if ((at + 1) % together == 0)
          addChunk(ArrayRef(all).slice(at + 1 - together, together), k);
      }
    });
    if (hasShifts && chunk < quantized.runLength)
      addShifts(all, first);
  };
  auto addBlock = [&](Span block) {
    int64_t share = blockWords * perWord * early * lanes / tileColumns;
    for (auto [at, strip] : llvm::enumerate(own)) {
      strips.fetch(strip, block, blockWords * perWord);
      if (quantized.columnStride)
        prefetchCodes(next + block.begin * early + share * at, share);
    }
    b.loop(block, quantized.runLength, addRun);
  };
  fillWithZeros(b, sums, rows.size(), b.index(tileColumns), lanes);
  if (!quantized.columnStride)
    return addBlock(depth);
  b.loop(depth, blockWords * perWord, [&](Index first) {
    addBlock(depth.slice(first, blockWords * perWord));
  });
}

void QuantizedProduct::emit() {
  // A block's records stay in the second-level cache.
  constexpr int64_t blockWords = 96 << 10, leastRows = 16, mostRows = 64;
  bool isLeft = isOnTheLeft(quantized);
  Expr m = isLeft ? op.getN() : op.getM(), n = isLeft ? op.getM() : op.getN();
  Expr chunks = floorDiv(op.getK(), chunk);
  int64_t rowLimit =
      std::clamp(blockWords / recordWords /
                     std::max<int64_t>(estimateExtent(b, chunks), 1),
                 leastRows, mostRows);
  int64_t rowCapacity = b.getCapacity(m, rowLimit);
  Expr blocks = b.bounds.simplify(ceilDiv(m, rowLimit));
  int64_t perRow = recordWords * (digits == Digits::Shorts ? 2 : 1);
  records = b.allocate(b.getI32Type(), chunks, rowCapacity * perRow);
  if (digits == Digits::Shorts)
    counts = b.allocate(b.getI32Type(), 1, chunks);
  if (hasShifts)
    totals = b.allocate(b.getF32Type(),
                        floorDiv(op.getK(), quantized.runLength), rowCapacity);
  sums = b.allocate(b.getF32Type(), rowCapacity, tileColumns);

  auto emitGroup = [&](ArrayRef<Index> indices, Span tiles) {
    Index step = b.size(ceilDiv(m, max(blocks, 1)));
    rows =
        b.bounds.isAtMost(m, rowLimit)
            ? b.upTo(m)
            : Span{indices[1] * step, ((indices[1] + 1) * step).min(b.size(m))};
    records.stride = rows.size() * perRow;
    totals.stride = rows.size();
    cutRows({b, isLeft ? op.getRhs() : op.getLhs(), indices[0], isLeft});
    Strips strips(b,
                  {b, isLeft ? op.getLhs() : op.getRhs(), indices[0], isLeft},
                  quantized);
    b.loop(tiles, 1, [&](Index tile) {
      Span columns = b.upTo(n).slice(tile * tileColumns, tileColumns);
      addTile(strips, columns.begin);
      Operand(b, op.getEpilogue(), indices[0], isLeft)
          .consume(rows, columns, sums);
    });
  };
  // A task must repay its cutting of the rows.
  constexpr int64_t leastColumns = 96;
  b.forEachGroup({op.getBatch(), blocks, ceilDiv(n, tileColumns)},
                 leastColumns / tileColumns, INT32_MAX, emitGroup);
}

bool host::lowerQuantizedMatmul(KernelBuilder &b, kernel::MatmulOp op) {
  std::optional<QuantizedOperand> quantized = matchEither(op);
  if (quantized)
    QuantizedProduct(b, op, *quantized).emit();
  return quantized.has_value();
}
