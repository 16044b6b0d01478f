//===- Codebook.cpp - Decodes codes in registers --------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/Codebook.h"

#include "Conversion/KernelToVector/Combine.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;
using Kind = Encoding::Kind;

/// The entries that a permute can index, and the bytes within which x86
/// shuffles.
static constexpr int64_t tableSize = 16, partBytes = 16;

using LaneMap = function_ref<int64_t(int64_t lane)>;

static int64_t getLaneCount(Value value) {
  auto type = dyn_cast<VectorType>(value.getType());
  return type ? type.getNumElements() : 1;
}

static Value shuffle(LoopBuilder &b, Value first, Value second, int64_t width,
                     LaneMap source) {
  return vector::ShuffleOp::create(
      b, first, second, llvm::map_to_vector(llvm::seq(width), source));
}

static Value repeat(LoopBuilder &b, Value vector, int64_t width) {
  return shuffle(b, vector, vector, width,
                 [&](int64_t lane) { return lane % getLaneCount(vector); });
}

static Value slice(LoopBuilder &b, Value vector, int64_t first, int64_t width) {
  return shuffle(b, vector, vector, width,
                 [&](int64_t lane) { return first + lane; });
}

Value host::reinterpret(LoopBuilder &b, Value vector, Type element) {
  int64_t bits = getLaneCount(vector) *
                 getElementTypeOrSelf(vector).getIntOrFloatBitWidth();
  return b.createOrFold<vector::BitCastOp>(
      VectorType::get(bits / element.getIntOrFloatBitWidth(), element), vector);
}

Value host::viewWords(LoopBuilder &b, Value bytes) {
  Value size = b.index(memref::DimOp::create(b, bytes, 0)) / kWordBytes;
  return memref::ViewOp::create(
      b, MemRefType::get(ShapedType::kDynamic, b.getI32Type()), bytes,
      b.index(0), size);
}

Value host::callX86(LoopBuilder &b, const Twine &intrinsic, Type result,
                    ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(
             b, result, b.getStringAttr("llvm.x86." + intrinsic), operands)
      .getResult(0);
}

FixedPoint FixedPoint::from(LoopBuilder &b, Value floats, int64_t largest) {
  // Adding 1.5 * 2^23 rounds to an integer.
  constexpr double rounder = 3 << 22, tinyBits = (127 - 110) << 23;
  Type type = floats.getType(), f32 = b.getF32Type(), i32 = b.getI32Type();
  auto most = static_cast<double>(largest);
  Value peak = combineLanes(
      b, Combiner::Max, reinterpret(b, math::AbsFOp::create(b, floats), i32));
  peak = arith::BitcastOp::create(
      b, f32, applyConstant<arith::MaxSIOp>(b, peak, tinyBits));
  Value factor = arith::DivFOp::create(b, b.constant(f32, most), peak);
  Value zero = b.constant(type, rounder);
  Value rounded =
      b.multiplyAdd(floats, b.spread(factor, getLaneCount(floats)), zero);
  return {arith::SubIOp::create(b, reinterpret(b, rounded, i32),
                                reinterpret(b, zero, i32)),
          applyConstant<arith::MulFOp>(b, peak, 1 / most)};
}

//===----------------------------------------------------------------------===//
// Tables
//===----------------------------------------------------------------------===//

static Value toFloats(LoopBuilder &b, Value numbers) {
  if (getElementTypeOrSelf(numbers).isF32())
    return numbers;
  return arith::SIToFPOp::create(
      b, getLaneType(b.getF32Type(), getLaneCount(numbers)),
      b.convert(numbers, b.getI32Type()));
}

/// Entries repeat, so that the bits above a short code do not count.
Value Codebook::loadEntries() {
  int64_t count = 1 << encoding.bits;
  return repeat(b,
                table ? b.load(table, b.index(0), {count, {}})
                      : buildEntry(b, b.getLoc(), encoding,
                                   b.getLaneNumbers(b.getI32Type(), count)),
                tableSize);
}

Codebook::Codebook(KernelBuilder &b, kernel::DecodeOp op, Digits digits)
    : b(b), encoding(op.getEncoding()), digits(digits),
      table(op.getTable() ? b.getBuffers().lookup(op.getTable()) : nullptr) {
  bool isFloat = digits == Digits::Floats || digits == Digits::Pairs;
  if (!b.unit.permutes || encoding.bits > 4 ||
      !(table || (isFloat && b.unit.bits > 256)))
    return;
  entries = loadEntries();
  Type i16 = b.getI16Type();
  if (digits == Digits::Floats) {
    entries = toFloats(b, entries);
  } else if (digits == Digits::Pairs) {
    entries =
        reinterpret(b, b.convert(toFloats(b, entries), b.getBF16Type()), i16);
  } else if (digits == Digits::Bytes) {
    entries = applyConstant<arith::XOrIOp>(b, entries, INT8_MIN);
  } else if (getElementTypeOrSelf(entries).isInteger()) {
    entries = b.convert(entries, i16);
  } else {
    // A lane sums 16 products with inputs of 15 bits.
    FixedPoint fixed = FixedPoint::from(b, entries, (1 << 13) - 1);
    entries =
        arith::TruncIOp::create(b, getLaneType(i16, tableSize), fixed.integers);
    unit = fixed.unit;
  }
}

int64_t Codebook::getBias() const {
  if (table)
    return digits == Digits::Bytes ? -INT8_MIN : 0;
  return encoding.kind == Kind::Signed ? 1 << (encoding.bits - 1)
                                       : encoding.bias;
}

Value Codebook::lookUp(Value codes) {
  int64_t width = getLaneCount(codes), lanes = b.unit.getLanes();
  if (!entries || width < lanes) {
    codes = applyConstant<arith::AndIOp>(b, codes, (1 << encoding.bits) - 1);
    if (!table)
      return buildEntry(b, b.getLoc(), encoding, codes);
    if (width == 1)
      return toFloats(b, b.load(table, b.toIndex(codes)));
    auto type = VectorType::get(width, getElementTypeOrSelf(table));
    return toFloats(
        b, vector::GatherOp::create(b, type, table, Value(b.index(0)), codes,
                                    b.constant(type.clone(b.getI1Type()), -1),
                                    b.constant(type, 0)));
  }
  if (width > lanes) {
    Value low = lookUp(slice(b, codes, 0, width / 2));
    Value high = lookUp(slice(b, codes, width / 2, width / 2));
    return shuffle(b, low, high, width, llvm::identity{});
  }
  Type type = getLaneType(b.getF32Type(), lanes);
  if (lanes == tableSize)
    return callX86(b, "avx512.permvar.sf.512", type, {entries, codes});
  auto lookUpFrom = [&](int64_t first) {
    return callX86(b, "avx2.permps", type,
                   {slice(b, entries, first, lanes), codes});
  };
  Value low = lookUpFrom(0), high = lookUpFrom(lanes);
  Value isHigh = arith::CmpIOp::create(
      b, arith::CmpIPredicate::slt, applyConstant<arith::ShLIOp>(b, codes, 28),
      b.constant(codes.getType(), 0));
  return b.select(isHigh, high, low);
}

/// Looks up each byte of the entries apart, and joins them by rounds of
/// interleaving. Each part of a result takes the next codes from that part.
Values Codebook::lookUpBytes(Value codes) {
  codes = reinterpret(b, codes, b.getI8Type());
  Type element = getElementTypeOrSelf(entries);
  int64_t bytes = element.getIntOrFloatBitWidth() / 8;
  Value all = reinterpret(b, entries, b.getI8Type());
  Values vectors;
  for (int64_t byte : llvm::seq(bytes)) {
    Value plane = shuffle(b, all, all, getLaneCount(codes), [&](int64_t lane) {
      return (bytes * (lane % tableSize)) + byte;
    });
    vectors.push_back(
        callX86(b, b.unit.bits > 256 ? "avx512.pshuf.b.512" : "avx2.pshuf.b",
                codes.getType(), {plane, codes}));
  }

  // As `punpck` does it: within each half, from its low or its high part.
  for (int64_t joined = 2; joined <= bytes; joined *= 2) {
    int64_t width = getLaneCount(vectors[0]), half = width / 2;
    Values next;
    for (int64_t at : llvm::seq(bytes)) {
      int64_t even = (at / joined * joined) + (at % joined / 2);
      Value mixed = shuffle(b, vectors[even], vectors[even + (joined / 2)],
                            width, [&](int64_t lane) {
                              return (lane / half * half) +
                                     (at % 2 * half / 2) + (lane % half / 2) +
                                     (lane % 2 * width);
                            });
      next.push_back(
          reinterpret(b, mixed, joined == bytes ? element : b.getI16Type()));
    }
    vectors = next;
  }
  return vectors;
}

//===----------------------------------------------------------------------===//
// Words
//===----------------------------------------------------------------------===//

/// Moves the code at `position` in each field of the word to the field's lowest
/// bits. Unless `isClean`, junk may stay above it.
Value Codebook::extract(Word word, int64_t position, int64_t fieldBits,
                        bool isClean) {
  auto take = [&](Value bits, int64_t shift, int64_t count) {
    bits = applyConstant<arith::ShRUIOp>(b, bits, static_cast<double>(shift));
    APInt mask = APInt::getSplat(32, APInt::getLowBitsSet(fieldBits, count));
    return isClean || word.high
               ? applyConstant<arith::AndIOp>(b, bits, mask.getSExtValue())
               : bits;
  };
  int64_t low = encoding.getLowBits(), high = encoding.getHighBits();
  Value code = take(word.low, low * position, low);
  if (!word.high)
    return code;
  int64_t perByte = encoding.getCodesPerByte();
  Value upper = take(
      word.high, (position / perByte * 8) + (position % perByte * high), high);
  return arith::OrIOp::create(
      b, code,
      applyConstant<arith::ShLIOp>(b, upper, static_cast<double>(low)));
}

/// AVX2 permutes only 8 floats, but it shuffles 16 bytes, and twice as fast.
/// The bytes first take the order that the interleaving undoes.
Values Codebook::decodeByBytes(Word word) {
  int64_t inLane = countInLane(digits), count = kWordBytes / inLane;
  for (Value *plane : {&word.low, &word.high}) {
    if (!*plane || count == 1)
      continue;
    Value bytes = reinterpret(b, *plane, b.getI8Type());
    bytes = shuffle(b, bytes, bytes, getLaneCount(bytes), [&](int64_t lane) {
      int64_t at = lane % partBytes, perResult = partBytes / count;
      return (lane - at) + (at % perResult / inLane * kWordBytes) +
             (at % inLane * count) + (at / perResult);
    });
    *plane = reinterpret(b, bytes, b.getI32Type());
  }
  int64_t perByte = encoding.getCodesPerByte();
  Values factors(count * perByte);
  for (int64_t field : llvm::seq(perByte))
    for (auto [byte, factor] : llvm::enumerate(
             lookUpBytes(extract(word, field, 8, /*isClean=*/true))))
      factors[(byte * perByte) + field] = factor;
  return factors;
}

Values Codebook::decodeFloat8(Word word) {
  int64_t lanes = getLaneCount(word.low), count = kWordBytes * lanes;
  Value bytes = reinterpret(b, word.low, b.getI8Type());
  bytes = shuffle(b, bytes, bytes, count, [&](int64_t at) {
    return (at % lanes * kWordBytes) + (at / lanes);
  });
  Value floats = buildEntry(
      b, b.getLoc(), encoding,
      arith::ExtUIOp::create(b, getLaneType(b.getI16Type(), count), bytes));
  return llvm::map_to_vector(llvm::seq(kWordBytes), [&](int64_t byte) {
    return slice(b, floats, byte * lanes, lanes);
  });
}

/// Moves each e4m3 into the place of a bf16, and adds what its exponent's bias
/// needs. A table has other addends for the NaN and the subnormal numbers.
static Values decodeE4M3Pairs(LoopBuilder &b, Value words) {
  constexpr int normal = 9;
  SmallVector<APInt> addends;
  for (int index : llvm::seq<int>(2 * tableSize)) {
    int code = (std::min(index, normal) - 1) & 0x7F;
    APFloat value(APFloat::Float8E4M3FN(), APInt(8, code));
    bool isInexact = false;
    value.convert(APFloat::BFloat(), APFloat::rmNearestTiesToEven, &isInexact);
    addends.push_back(value.bitcastToAPInt() - (code << 4));
  }
  Type i16 = b.getI16Type();
  Value table = arith::ConstantOp::create(
      b, DenseElementsAttr::get(VectorType::get(2 * tableSize, i16), addends));
  Value indices =
      applyConstant<arith::AddIOp>(b, reinterpret(b, words, b.getI8Type()), 1);
  indices = applyConstant<arith::MinUIOp>(
      b, applyConstant<arith::AndIOp>(b, indices, 0x7F), normal);
  return llvm::map_to_vector(llvm::seq(2), [&](int byte) -> Value {
    Value bits = applyConstant<arith::ShLIOp>(b, reinterpret(b, words, i16),
                                              8 - (8 * byte));
    bits = applyConstant<arith::AndIOp>(
        b, applyConstant<arith::ShRSIOp>(b, bits, 4), INT16_MIN | 0x7F0);
    Value index = applyConstant<arith::ShRUIOp>(b, reinterpret(b, indices, i16),
                                                8 * byte);
    return b.add(bits, callX86(b, "avx512.permvar.hi.512", table.getType(),
                               {table, index}));
  });
}

Values Codebook::decodeFloats(Word word) {
  if (encoding.kind == Kind::E4M3 || encoding.kind == Kind::E5M2)
    return decodeFloat8(word);
  return llvm::map_to_vector(
      llvm::seq(encoding.getCodesPerWord()), [&](int64_t position) {
        return lookUp(extract(word, position, 32, /*isClean=*/false));
      });
}

Values Codebook::decode(Word word) {
  if (entries && (b.unit.bits == 256 || digits == Digits::Bytes))
    return decodeByBytes(word);
  if (digits == Digits::Floats)
    return decodeFloats(word);
  if (digits == Digits::Pairs && encoding.kind == Kind::E4M3)
    return decodeE4M3Pairs(b, word.low);

  Type i32 = b.getI32Type();
  int64_t fieldBits = 32 / countInLane(digits);
  int64_t count = encoding.getCodesPerWord() / countInLane(digits);
  Values floats =
      digits == Digits::Pairs && !entries ? decodeFloats(word) : Values();
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t position) -> Value {
    // Each of these floats has at most 8 significant bits.
    if (!floats.empty())
      return arith::OrIOp::create(
          b,
          applyConstant<arith::ShRUIOp>(
              b, reinterpret(b, floats[position], i32), 16),
          reinterpret(b, floats[position + count], i32));
    Value codes = extract(word, position, fieldBits, /*isClean=*/!entries);
    if (entries) {
      codes = reinterpret(b, codes, b.getI16Type());
      return callX86(b, "avx512.permvar.hi.512", codes.getType(),
                     {repeat(b, entries, 2 * tableSize), codes});
    }
    if (encoding.kind != Kind::Signed)
      return codes;
    return applyConstant<arith::XOrIOp>(
        b, codes,
        APInt::getSplat(32, APInt(fieldBits, getBias())).getSExtValue());
  });
}
