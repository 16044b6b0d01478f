//===- Decode.cpp - Decodes codes in registers ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A table of up to 32 entries is spread over the lanes of a warp, and a shuffle
// is the look-up. A shuffle reads five bits of its index, so with the table
// repeated a code needs a shift but no mask.
//
// Two integers become 16-bit floats at once: a byte under a zero byte is a tiny
// float already, which one multiply-add enlarges and takes the zero off.

#include "Conversion/TileToGPU/Patterns.h"
#include "Conversion/TileToGPU/ThreadBuilder.h"
#include "Dialect/Tile/IR/PairUnit.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;

namespace {
/// A word of codes, or what a short run has of one, from its lowest bits on.
/// The high bits of the codes in a byte come first in the same byte of `high`.
struct Word {
  Value low, high;
};

/// Codes that are alone in their bytes, from the bit `shift` on.
struct Bytes {
  Value word;
  int64_t shift;
};

class Decoder {
public:
  using Adaptor = ThreadPattern<DecodeOp>::Adaptor;
  Decoder(ThreadBuilder &b, DecodeOp op, Adaptor adaptor);
  Registers run();

private:
  template <typename OpTy>
  Value apply(Value value, int64_t number) {
    return b.createOrFold<OpTy>(
        value, arith::ConstantIntOp::create(b, value.getType(), number));
  }
  Value divide(Value value, int64_t powerOfTwo) {
    return apply<arith::ShRUIOp>(value, llvm::Log2_64(powerOfTwo));
  }
  /// Returns an i32.
  Value remainder(Value value, int64_t powerOfTwo);

  Registers loadBytes(Value buffer, Value index, int64_t count, Value mask);
  void addHighBits(MutableArrayRef<Word> words, Value offset, Value mask);
  Value locate(Value offset);
  SmallVector<Word> load(unsigned reg);
  Value extract(Word word, int64_t position, int64_t fieldBits);
  Value lookUp(Value code);
  Value decodeE4M3(Value word, int64_t position);
  Bytes isolate(Word word, int64_t field);
  Value decodePair(Word word, int64_t position, unsigned reg);

  ThreadBuilder &b;
  DecodeOp op;
  Adaptor adaptor;
  Encoding encoding;
  int64_t length, perByte, perWord;
  /// This lane's entry, if the table is spread.
  Value entry;
  /// The offsets that `locate` has had, and their bytes.
  SmallVector<std::pair<Value, Value>> located;
};
} // namespace

static Value loadEntry(ThreadBuilder &b, Value table, Value code) {
  Value entry = b.loadRun(table, b.toIndex(code), 1);
  if (entry.getType().isF32())
    return entry;
  return arith::SIToFPOp::create(b, b.getF32Type(), entry);
}

Decoder::Decoder(ThreadBuilder &b, DecodeOp op, Adaptor adaptor)
    : b(b), op(op), adaptor(adaptor), encoding(op.getEncoding()),
      length(Coord::from(op.getRun()).getArea()),
      perByte(encoding.getCodesPerByte()), perWord(encoding.getCodesPerWord()) {
  if (op.getTable() && encoding.bits <= kLaneBits)
    entry = loadEntry(b, adaptor.getTable()[0],
                      remainder(b.getThreadId(), 1 << encoding.bits));
}

Value Decoder::remainder(Value value, int64_t powerOfTwo) {
  if (!value.getType().isInteger(32))
    value = arith::TruncIOp::create(b, b.getI32Type(), value);
  return apply<arith::AndIOp>(value, powerOfTwo - 1);
}

/// Returns words; zeros where `mask` is false.
Registers Decoder::loadBytes(Value buffer, Value index, int64_t count,
                             Value mask) {
  int64_t numWords = llvm::divideCeil(count, kWordBytes);
  auto loadAll = [&]() -> Registers {
    Value bytes = b.loadRun(buffer, b.toIndex(index), count);
    Type word = b.getIntegerType(8 * count / numWords);
    if (count > 1)
      bytes =
          vector::BitCastOp::create(b, VectorType::get(numWords, word), bytes);
    Registers words = b.unpack(bytes);
    if (!word.isInteger(32))
      words[0] = arith::ExtUIOp::create(b, b.getI32Type(), words[0]);
    return words;
  };
  if (!mask)
    return loadAll();
  return scf::IfOp::create(
             b, mask,
             [&](OpBuilder &, Location) { scf::YieldOp::create(b, loadAll()); },
             [&](OpBuilder &, Location) {
               scf::YieldOp::create(b, Registers(numWords, b.constant(0)));
             })
      .getResults();
}

void Decoder::addHighBits(MutableArrayRef<Word> words, Value offset,
                          Value mask) {
  int64_t served = encoding.getWordsPerHighWord();
  int64_t rows = op.getInterleave() ? kInterleavedRows : 1;
  Value word = divide(offset, perWord), turn = divide(word, rows);
  Value index = b.createOrFold<arith::AddIOp>(
      apply<arith::MulIOp>(divide(turn, served), rows),
      apply<arith::AndIOp>(word, rows - 1));
  Registers loaded =
      loadBytes(adaptor.getHigh()[0], apply<arith::MulIOp>(index, kWordBytes),
                llvm::divideCeil(words.size(), served) * kWordBytes, mask);

  Value skipped = b.constant(0);
  auto skip = [&](Value fields, int64_t bits) {
    skipped = b.createOrFold<arith::AddIOp>(skipped,
                                            apply<arith::MulIOp>(fields, bits));
  };
  if (length < served * perWord)
    skip(remainder(turn, served), 8 / served);
  if (length < perWord)
    skip(divide(remainder(offset, perWord), perByte), 8);
  if (length < perByte)
    skip(remainder(offset, perByte), encoding.getHighBits());
  for (auto [at, own] : llvm::enumerate(words))
    own.high = b.createOrFold<arith::ShRUIOp>(
        loaded[at / served],
        apply<arith::AddIOp>(skipped, (at % served) * 8 / served));
}

/// Returns `to - from`, if they are alike but for the constants that they add.
static std::optional<int64_t> getDistance(Value from, Value to) {
  if (from == to)
    return 0;
  APInt number;
  if (auto sum = to.getDefiningOp<arith::AddIOp>()) {
    if (sum.getLhs() == from &&
        matchPattern(sum.getRhs(), m_ConstantInt(&number)))
      return number.getSExtValue();
    auto other = from.getDefiningOp<arith::AddIOp>();
    if (!other)
      return std::nullopt;
    auto lhs = getDistance(other.getLhs(), sum.getLhs());
    auto rhs = getDistance(other.getRhs(), sum.getRhs());
    return lhs && rhs ? std::optional(*lhs + *rhs) : std::nullopt;
  }
  auto product = to.getDefiningOp<arith::MulIOp>();
  auto other = from.getDefiningOp<arith::MulIOp>();
  if (!product || !other || product.getRhs() != other.getRhs() ||
      !matchPattern(product.getRhs(), m_ConstantInt(&number)))
    return std::nullopt;
  auto lhs = getDistance(other.getLhs(), product.getLhs());
  return lhs ? std::optional(*lhs * number.getSExtValue()) : std::nullopt;
}

/// Returns the byte at which a run starts, as a distance from an earlier run,
/// since a constant one becomes part of the load. LLVM finds only some of them.
Value Decoder::locate(Value offset) {
  for (auto [earlier, index] : located)
    if (std::optional<int64_t> distance = getDistance(earlier, offset))
      return b.createOrFold<arith::AddIOp>(
          index, arith::ConstantIndexOp::create(b, *distance / perByte));
  Value first = adaptor.getOffsets()[0];
  Value distance = apply<arith::ShRSIOp>(
      b.createOrFold<arith::SubIOp>(offset, first), llvm::Log2_64(perByte));
  Value index = b.createOrFold<arith::AddIOp>(b.toIndex(divide(first, perByte)),
                                              b.toIndex(distance));
  located.emplace_back(offset, index);
  return index;
}

/// Loads the run that starts in `reg`.
SmallVector<Word> Decoder::load(unsigned reg) {
  Value offset = adaptor.getOffsets()[reg];
  Value mask = op.getMask() ? adaptor.getMask()[reg] : nullptr;
  Value index = length >= perByte ? locate(offset) : divide(offset, perByte);
  SmallVector<Word> words =
      llvm::map_to_vector(loadBytes(adaptor.getBuffer()[0], index,
                                    llvm::divideCeil(length, perByte), mask),
                          [](Value low) { return Word{low, {}}; });
  if (length < perByte) {
    Value field =
        apply<arith::XOrIOp>(remainder(offset, perByte), encoding.highFirst);
    words[0].low = arith::ShRUIOp::create(
        b, words[0].low, apply<arith::MulIOp>(field, encoding.getLowBits()));
  }
  if (op.getHigh())
    addHighBits(words, offset, mask);
  return words;
}

/// Moves the code at `position` in each field of the word to the field's lowest
/// bits. Junk may stay above it.
Value Decoder::extract(Word word, int64_t position, int64_t fieldBits) {
  if (length > 1)
    position ^= encoding.highFirst;
  int64_t bits = encoding.getLowBits();
  Value low = apply<arith::ShRUIOp>(word.low, bits * position);
  if (!word.high)
    return low;
  int64_t shift = (position / perByte * 8) +
                  (position % perByte * encoding.getHighBits()) - bits;
  Value high = shift < 0 ? apply<arith::ShLIOp>(word.high, -shift)
                         : apply<arith::ShRUIOp>(word.high, shift);
  int64_t mask =
      APInt::getSplat(32, APInt::getLowBitsSet(fieldBits, bits)).getSExtValue();
  return arith::OrIOp::create(b, apply<arith::AndIOp>(low, mask),
                              apply<arith::AndIOp>(high, ~mask));
}

Value Decoder::lookUp(Value code) {
  if (entry)
    return NVVM::ShflOp::create(b, b.getF32Type(), b.constant(-1), entry, code,
                                b.constant(kNumLanes - 1), NVVM::ShflKind::idx,
                                UnitAttr());
  code = remainder(code, 1 << encoding.bits);
  return op.getTable() ? loadEntry(b, adaptor.getTable()[0], code)
                       : buildEntry(b, b.getLoc(), encoding, code);
}

/// As `buildEntry`, but the codes of a word share most of the work. Each
/// becomes an f16, whose exponent has its top bit set only for the NaN.
Value Decoder::decodeE4M3(Value word, int64_t position) {
  auto mask = [&](Value bits, uint32_t kept) {
    return apply<arith::AndIOp>(bits, static_cast<int32_t>(kept));
  };
  Value sizes = mask(word, 0x7F7F7F7F);
  sizes = arith::OrIOp::create(
      b, sizes, mask(apply<arith::AddIOp>(sizes, 0x01010101), 0x80808080));
  bool isOdd = position % 2 != 0;
  sizes =
      isOdd ? apply<arith::ShRUIOp>(sizes, 1) : apply<arith::ShLIOp>(sizes, 7);
  Value signs = apply<arith::ShLIOp>(word, isOdd ? 0 : 8);
  auto pair = VectorType::get(2, b.getF16Type());
  Value halves = LLVM::FMulOp::create(
      b,
      LLVM::BitcastOp::create(b, pair,
                              arith::OrIOp::create(b, mask(sizes, 0x7F807F80),
                                                   mask(signs, 0x80008000))),
      arith::ConstantOp::create(
          b, DenseElementsAttr::get(pair, b.getF16FloatAttr(256))));
  return arith::ExtFOp::create(b, b.getF32Type(),
                               b.unpack(halves)[position / 2]);
}

/// Takes the code at `field` of each byte. A signed one comes out unsigned.
Bytes Decoder::isolate(Word word, int64_t field) {
  Bytes bytes = {word.low, (field ^ encoding.highFirst) * encoding.bits};
  if (word.high)
    bytes = {extract(word, field, 8), 0};
  auto inEachByte = [&](int64_t bits) {
    return APInt::getSplat(32, APInt(8, bits << bytes.shift)).getSExtValue();
  };
  bytes.word =
      apply<arith::AndIOp>(bytes.word, inEachByte((1 << encoding.bits) - 1));
  if (encoding.kind == Encoding::Kind::Signed)
    bytes.word =
        apply<arith::XOrIOp>(bytes.word, inEachByte(1 << (encoding.bits - 1)));
  return bytes;
}

/// Returns the elements at `position` and after it, as a vector.
Value Decoder::decodePair(Word word, int64_t position, unsigned reg) {
  auto half = cast<FloatType>(op.getType().getElementType());
  auto pair = VectorType::get(2, half);
  auto getPair = [&](double first, double second) -> Value {
    return arith::ConstantOp::create(
        b, DenseElementsAttr::get(pair,
                                  {b.getFloatAttr(half, first).getValue(),
                                   b.getFloatAttr(half, second).getValue()}));
  };
  auto twice = [&](double number) { return getPair(number, number); };
  auto getTerm = [&](ValueRange term) {
    return b.pack({term[reg], term[reg]});
  };

  // `prmt` takes bytes from two words. If both hold codes, the zeros are copies
  // of the top bit of a byte whose code ends below it.
  Bytes first = isolate(word, position % perByte), second = {b.constant(0), 0};
  int64_t byte = position / perByte, selector = 0x4140 + (0x101 * byte);
  if (perByte > 1) {
    second = isolate(word, (position + 1) % perByte);
    selector = (first.shift <= second.shift ? 0x8480 : 0xC4C0) + (0x101 * byte);
  }
  Value codes = LLVM::CallIntrinsicOp::create(
                    b, b.getI32Type(), b.getStringAttr("llvm.nvvm.prmt"),
                    ValueRange{first.word, second.word, b.constant(selector)})
                    .getResult(0);

  double unit = getPairUnit(half);
  int64_t excess = encoding.kind == Encoding::Kind::Signed
                       ? 1 << (encoding.bits - 1)
                       : encoding.bias;
  Value addend = twice(static_cast<double>(-excess) * unit);
  if (op.getZero())
    addend = LLVM::FMAOp::create(b, getTerm(adaptor.getZero()), twice(-unit),
                                 addend);
  int largest = APFloat::semanticsMaxExponent(half.getFloatSemantics());
  auto getFactor = [&](Bytes bytes) {
    return std::ldexp(1, largest - static_cast<int>(bytes.shift));
  };
  Value floats =
      LLVM::FMAOp::create(b, LLVM::BitcastOp::create(b, pair, codes),
                          getPair(getFactor(first), getFactor(second)), addend);

  // The scale undoes the unit, unless that might take it out of f16's range.
  Value scale = op.getScale() ? getTerm(adaptor.getScale()) : twice(1);
  APFloat known(0.0);
  bool isSmall = op.getScale() &&
                 matchPattern(op.getScale(), m_ConstantFloat(&known)) &&
                 std::abs(known.convertToDouble()) <= 1;
  Value &enlarged = half.isBF16() || isSmall ? scale : floats;
  enlarged = LLVM::FMulOp::create(b, enlarged, twice(1 / unit));
  if (op.getShift())
    return LLVM::FMAOp::create(b, floats, scale, getTerm(adaptor.getShift()));
  return LLVM::FMulOp::create(b, floats, scale);
}

Registers Decoder::run() {
  Distribution distribution(op.getType());
  unsigned axis = op.getRun()[kRowAxis] > 1 ? kRowAxis : kColumnAxis;
  SmallVector<Coord> starts =
      distribution.getPositionsWithout(Coord::along(axis, length - 1));
  // All loads are under way before anything waits for one.
  auto loaded = llvm::map_to_vector(starts, [&](Coord start) {
    return load(distribution.getRegister(start));
  });

  Registers result(distribution.getNumRegisters());
  for (auto [first, words] : llvm::zip_equal(starts, loaded)) {
    auto getRegister = [&, start = first](int64_t at) {
      return distribution.getRegister(start ^ Coord::along(axis, at));
    };
    for (int64_t at = 0; at < length; ++at) {
      Word word = words[at / perWord];
      unsigned reg = getRegister(at);
      if (op.getType().getElementType().isF32()) {
        result[reg] = encoding.kind == Encoding::Kind::E4M3 && length >= perWord
                          ? decodeE4M3(word.low, at % perWord)
                          : lookUp(extract(word, at % perWord, 32));
        continue;
      }
      Registers pair = b.unpack(decodePair(word, at % perWord, reg));
      result[reg] = pair[0];
      result[getRegister(++at)] = pair[1];
    }
  }
  return result;
}

namespace {
struct LowerDecode final : ThreadPattern<DecodeOp> {
  using Base::Base;
  Registers lower(ThreadBuilder &b, DecodeOp op,
                  Adaptor adaptor) const override {
    return Decoder(b, op, adaptor).run();
  }
};
} // namespace

void partita::tile::populateDecodePatterns(const TypeConverter &converter,
                                           RewritePatternSet &patterns) {
  patterns.add<LowerDecode>(converter, patterns.getContext());
}
