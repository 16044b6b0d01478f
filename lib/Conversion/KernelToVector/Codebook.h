//===- Codebook.h - Decodes codes in registers ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CONVERSION_KERNELTOVECTOR_CODEBOOK_H
#define PARTITA_LIB_CONVERSION_KERNELTOVECTOR_CODEBOOK_H

#include "Conversion/KernelToVector/KernelBuilder.h"

namespace mlir::partita::host {

/// What the 32 bits of a lane hold, in a product.
enum class Digits : uint8_t {
  /// One `f32`.
  Floats,
  /// Two `bf16`.
  Pairs,
  /// Two integers of 16 bits.
  Shorts,
  /// Four integers of 8 bits, of which those from codes are unsigned.
  Bytes
};

inline int64_t countInLane(Digits digits) {
  if (digits == Digits::Floats)
    return 1;
  return digits == Digits::Bytes ? 4 : 2;
}

/// A vector of i32, with a word of codes in each lane.
struct Word {
  Value low;
  /// Their word of high bits, if any, shifted so that theirs come first in each
  /// byte.
  Value high;
};

/// Turns codes into entries, by the CPU's permutes where those serve. What
/// depends on the table alone is emitted when this is made.
class Codebook {
public:
  Codebook(KernelBuilder &b, kernel::DecodeOp op,
           Digits digits = Digits::Floats);

  /// The floats for one i32 or a vector of them, which may have junk above
  /// their codes.
  Value lookUp(Value codes);

  /// Decodes a word into `n` registers. Digit `i` of register `j` is for the
  /// code at `j + i * n`, counted from the lowest bits.
  Values decode(Word word);

  /// An integer digit stands for `(digit - bias) * unit`, and is below
  /// `2 ^ width`. The unit is null for 1.
  int64_t getBias() const;
  Value getUnit() const { return unit; }
  int64_t getWidth() const { return table ? 8 : encoding.bits; }

private:
  Value loadEntries();
  Value extract(Word word, int64_t position, int64_t fieldBits, bool isClean);
  Values lookUpBytes(Value codes);
  Values decodeByBytes(Word word);
  Values decodeFloat8(Word word);
  Values decodeFloats(Word word);

  KernelBuilder &b;
  Encoding encoding;
  Digits digits;
  Value table;
  /// Sixteen digits, if codes are looked up in registers.
  Value entries;
  Value unit;
};

/// Shows a vector's bits as other elements.
Value reinterpret(LoopBuilder &b, Value vector, Type element);
/// Shows a buffer of bytes as one of i32.
Value viewWords(LoopBuilder &b, Value bytes);
Value callX86(LoopBuilder &b, const Twine &intrinsic, Type result,
              ValueRange operands);

template <typename OpT>
Value applyConstant(LoopBuilder &b, Value value, double constant) {
  return b.createOrFold<OpT>(value, b.constant(value.getType(), constant));
}

/// A vector of floats as i32 multiples of one unit, from `-largest` to
/// `largest`. An infinity or a NaN shows in the unit.
struct FixedPoint {
  static FixedPoint from(LoopBuilder &b, Value floats, int64_t largest);

  Value integers, unit;
};

} // namespace mlir::partita::host

#endif // PARTITA_LIB_CONVERSION_KERNELTOVECTOR_CODEBOOK_H
