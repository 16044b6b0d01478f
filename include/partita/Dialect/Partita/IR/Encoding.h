//===- Encoding.h - How codes stand for numbers ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_ENCODING_H
#define PARTITA_DIALECT_PARTITA_IR_ENCODING_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"

namespace mlir::partita {

/// The rows whose bytes take turns in an interleaved operand.
constexpr int64_t kInterleavedRows = 16;
constexpr int64_t kWordBytes = 4;

/// The format of a quantised tensor's codes; `partita.decode` describes it.
struct Encoding {
  enum class Kind : uint8_t { Unsigned, Signed, Table, E4M3, E5M2, E8M0 };

  /// Gives none if `attribute` is no encoding's.
  static std::optional<Encoding> from(Attribute attribute);
  DictionaryAttr toAttribute(MLIRContext *context) const;
  LogicalResult verify(Operation *op) const;

  bool isInteger() const {
    return kind == Kind::Unsigned || kind == Kind::Signed;
  }
  /// The bits that rest in a second plane, so that no code straddles a byte.
  int64_t getHighBits() const { return bits - getLowBits(); }
  int64_t getLowBits() const { return llvm::bit_floor<uint64_t>(bits); }
  int64_t getCodesPerByte() const { return 8 / getLowBits(); }
  int64_t getCodesPerWord() const { return kWordBytes * getCodesPerByte(); }
  /// How many words of low bits share a word of high bits.
  int64_t getWordsPerHighWord() const {
    return getHighBits() ? getLowBits() / getHighBits() : 1;
  }

  Kind kind = Kind::Unsigned;
  int64_t bits = 8;
  int64_t bias = 0;
  float factor = 1;
  bool highFirst = false, divides = false, roundsInputs = false;
};

/// The tensors, or the buffers, from which entries come.
struct Codes {
  Encoding encoding;
  /// The last two are null if the encoding has no use for them.
  Value low, high, table;
  /// The bytes that each of the interleaved rows has in its turn, or 0.
  int64_t interleave = 0;
};

ParseResult parseEncoding(OpAsmParser &parser, DictionaryAttr &attribute);
void printEncoding(OpAsmPrinter &printer, Operation *op,
                   DictionaryAttr attribute);

/// Checks an encoding, and that it has the operands that it needs and no more.
LogicalResult verifyCodes(Operation *op, const Codes &codes);

/// The `f32` that a code stands for, less the bias, in an encoding without a
/// table. `code` is an `i32` with zeros above the code, or a vector of those.
/// An `i16` will do for `e4m3` and `e5m2`.
Value buildEntry(OpBuilder &builder, Location loc, const Encoding &encoding,
                 Value code);

inline bool isFloat8(Type type) {
  return isa<Float8E4M3FNType, Float8E5M2Type>(type);
}

} // namespace mlir::partita

#endif // PARTITA_DIALECT_PARTITA_IR_ENCODING_H
