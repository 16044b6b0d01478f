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
// Two integers become 16-bit floats at once, as the fractions of a power of two
// whose last place is 1.

#include "Conversion/TileToGPU/Patterns.h"
#include "Conversion/TileToGPU/ThreadBuilder.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;

namespace {
/// A word of codes, or what a short run has of one, from its lowest bits on.
/// The high bits of the codes in a byte come first in the same byte of `high`.
struct Word {
  Value low, high;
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
  SmallVector<Word> load(unsigned reg);
  Value extract(Word word, int64_t position, int64_t fieldBits);
  Value lookUp(Value code);
  Value decodePair(Word word, int64_t position, unsigned reg);

  ThreadBuilder &b;
  DecodeOp op;
  Adaptor adaptor;
  Encoding encoding;
  int64_t length, perByte, perWord;
  /// This lane's entry, if the table is spread.
  Value entry;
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

/// Loads the run that starts in `reg`.
SmallVector<Word> Decoder::load(unsigned reg) {
  Value offset = adaptor.getOffsets()[reg];
  Value mask = op.getMask() ? adaptor.getMask()[reg] : nullptr;
  Value index = divide(offset, perByte);
  if (length >= perByte) {
    // LLVM folds the distance from the first run into the address.
    Value first = adaptor.getOffsets()[0];
    Value distance = apply<arith::ShRSIOp>(
        b.createOrFold<arith::SubIOp>(offset, first), llvm::Log2_64(perByte));
    index = b.createOrFold<arith::AddIOp>(b.toIndex(divide(first, perByte)),
                                          b.toIndex(distance));
  }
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

/// Returns the elements at `position` and after it, as a vector.
Value Decoder::decodePair(Word word, int64_t position, unsigned reg) {
  Type half = op.getType().getElementType();
  auto pair = VectorType::get(2, half);
  auto twice = [](int64_t bits) { return bits * 0x10001; };
  auto asFloats = [&](Value bits) -> Value {
    return LLVM::BitcastOp::create(b, pair, bits);
  };
  auto getTerm = [&](ValueRange term) {
    return b.pack({term[reg], term[reg]});
  };
  int64_t next = position + 1;
  Value codes = LLVM::CallIntrinsicOp::create(
                    b, b.getI32Type(), b.getStringAttr("llvm.nvvm.prmt"),
                    ValueRange{extract(word, position % perByte, 8),
                               extract(word, next % perByte, 8),
                               b.constant((position / perByte * 0x11) +
                                          ((4 + (next / perByte)) * 0x1100))})
                    .getResult(0);

  int64_t top = 1 << (encoding.bits - 1);
  bool isSigned = encoding.kind == Encoding::Kind::Signed;
  int64_t base = half.isF16() ? 1024 : 128;
  int64_t baseBits = half.isF16() ? 0x6400 : 0x4300;
  // LLVM would take two instructions for `codes & mask ^ bits`.
  auto insert = [&](int64_t mask, int64_t flipped) {
    return asFloats(LLVM::InlineAsmOp::create(
                        b, b.getI32Type(),
                        ValueRange{codes, b.constant(twice(mask)),
                                   b.constant(twice(baseBits | flipped))},
                        "lop3.b32 $0, $1, $2, $3, 0x6A;", "=r,r,n,n",
                        /*has_side_effects=*/false, /*is_align_stack=*/false,
                        LLVM::TailCallKind::None, LLVM::AsmDialectAttr(),
                        ArrayAttr())
                        .getRes());
  };
  Value floats;
  int64_t excess = encoding.bias;
  if (top < base) {
    floats = insert((2 * top) - 1, isSigned ? top : 0);
    excess += base + (isSigned ? top : 0);
  } else {
    // The top bit doubles the base that is taken off, as a sign would.
    floats = LLVM::FSubOp::create(b, insert(top - 1, 0),
                                  insert(top, isSigned ? 0 : top));
    excess -= isSigned ? 0 : top;
  }
  if (excess != 0 || op.getZero()) {
    Value zero = arith::ConstantOp::create(
        b, DenseElementsAttr::get(
               pair, b.getFloatAttr(half, static_cast<double>(excess))));
    if (op.getZero())
      zero = LLVM::FAddOp::create(b, zero, getTerm(adaptor.getZero()));
    floats = LLVM::FSubOp::create(b, floats, zero);
  }
  if (op.getScale() && op.getShift())
    return LLVM::FMAOp::create(b, floats, getTerm(adaptor.getScale()),
                               getTerm(adaptor.getShift()));
  if (op.getScale())
    return LLVM::FMulOp::create(b, floats, getTerm(adaptor.getScale()));
  if (op.getShift())
    return LLVM::FAddOp::create(b, floats, getTerm(adaptor.getShift()));
  return floats;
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
        result[reg] = lookUp(extract(word, at % perWord, 32));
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
