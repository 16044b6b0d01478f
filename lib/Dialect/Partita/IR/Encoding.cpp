//===- Encoding.cpp - How codes stand for numbers -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/Encoding.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::partita;
using Kind = Encoding::Kind;

/// In the order of the kinds.
static constexpr std::array<StringRef, 6> kKindNames = {
    "unsigned", "signed", "table", "e4m3", "e5m2", "e8m0"};
static constexpr std::pair<StringRef, bool Encoding::*> kFlags[] = {
    {"high_first", &Encoding::highFirst},
    {"divides", &Encoding::divides},
    {"rounds_inputs", &Encoding::roundsInputs}};

static StringRef getName(Kind kind) {
  return kKindNames[static_cast<size_t>(kind)];
}

static std::optional<Kind> findKind(StringRef name) {
  const auto *found = llvm::find(kKindNames, name);
  if (found == kKindNames.end())
    return std::nullopt;
  return static_cast<Kind>(found - kKindNames.begin());
}

std::optional<Encoding> Encoding::from(Attribute attribute) {
  auto fields = dyn_cast_if_present<DictionaryAttr>(attribute);
  if (!fields)
    return std::nullopt;
  auto name = fields.getAs<StringAttr>("kind");
  auto bits = fields.getAs<IntegerAttr>("bits");
  auto bias = fields.getAs<IntegerAttr>("bias");
  auto factor = fields.getAs<FloatAttr>("factor");
  std::optional<Kind> kind = name ? findKind(name) : std::nullopt;
  if (!kind || !bits || !bits.getType().isSignlessInteger(64) || !bias ||
      bias.getType() != bits.getType() || !factor)
    return std::nullopt;
  Encoding encoding{*kind, bits.getInt(), bias.getInt(),
                    static_cast<float>(factor.getValueAsDouble())};
  for (auto [flag, member] : kFlags)
    encoding.*member = fields.contains(flag);
  return encoding;
}

DictionaryAttr Encoding::toAttribute(MLIRContext *context) const {
  Builder builder(context);
  NamedAttrList fields;
  fields.append("kind", builder.getStringAttr(getName(kind)));
  fields.append("bits", builder.getI64IntegerAttr(bits));
  fields.append("bias", builder.getI64IntegerAttr(bias));
  fields.append("factor", builder.getF32FloatAttr(factor));
  for (auto [flag, member] : kFlags)
    if (this->*member)
      fields.append(flag, builder.getUnitAttr());
  return fields.getDictionary(context);
}

LogicalResult Encoding::verify(Operation *op) const {
  if (bits < 2 || bits > 8 || bits == 7)
    return op->emitOpError()
           << "needs codes of 2, 3, 4, 5, 6 or 8 bits, but has " << bits;
  if (!isInteger() && kind != Kind::Table && bits != 8)
    return op->emitOpError() << "needs 8 bits for a code of " << getName(kind)
                             << ", but has " << bits;
  if (bias < 0 || bias > 1 << bits || (bias != 0 && kind != Kind::Unsigned))
    return op->emitOpError("takes a bias only for unsigned codes, and within "
                           "their range");
  if (highFirst && bits != 4)
    return op->emitOpError("takes 'high_first' only for codes of 4 bits");
  if (!std::isfinite(factor))
    return op->emitOpError("needs a finite factor");
  return success();
}

LogicalResult partita::verifyCodes(Operation *op, const Codes &codes) {
  const Encoding &encoding = codes.encoding;
  if (failed(encoding.verify(op)))
    return failure();
  if ((encoding.getHighBits() != 0) != static_cast<bool>(codes.high))
    return op->emitOpError("needs 'high' if, and only if, its codes have 3, 5 "
                           "or 6 bits");
  if ((encoding.kind == Kind::Table) != static_cast<bool>(codes.table))
    return op->emitOpError("needs 'table' if, and only if, its codes are of "
                           "that kind");
  if (codes.interleave != 0 && codes.interleave != kWordBytes &&
      (codes.interleave != 1 || codes.high))
    return op->emitOpError("interleaves rows by 4 bytes, or by 1 if it has no "
                           "high bits");
  return success();
}

//===----------------------------------------------------------------------===//
// Syntax
//===----------------------------------------------------------------------===//

static ParseResult parseOption(OpAsmParser &parser, Encoding &encoding) {
  SMLoc loc = parser.getCurrentLocation();
  StringRef name;
  if (parser.parseKeyword(&name))
    return failure();
  if (name == "bias")
    return failure(parser.parseEqual() || parser.parseInteger(encoding.bias));
  if (name == "factor") {
    double factor = 1;
    if (parser.parseEqual() || parser.parseFloat(factor))
      return failure();
    encoding.factor = static_cast<float>(factor);
    return success();
  }
  for (auto [flag, member] : kFlags) {
    if (name == flag) {
      encoding.*member = true;
      return success();
    }
  }
  return parser.emitError(loc, "expected bias, factor, high_first, divides or "
                               "rounds_inputs");
}

ParseResult partita::parseEncoding(OpAsmParser &parser,
                                   DictionaryAttr &attribute) {
  Encoding encoding;
  StringRef name;
  SMLoc loc = parser.getCurrentLocation();
  if (parser.parseLess() || parser.parseKeyword(&name))
    return failure();
  std::optional<Kind> kind = findKind(name);
  if (!kind)
    return parser.emitError(
        loc, "expected unsigned, signed, table, e4m3, e5m2 or e8m0");
  encoding.kind = *kind;
  if (parser.parseInteger(encoding.bits))
    return failure();
  while (succeeded(parser.parseOptionalComma()))
    if (parseOption(parser, encoding))
      return failure();
  attribute = encoding.toAttribute(parser.getContext());
  return parser.parseGreater();
}

void partita::printEncoding(OpAsmPrinter &printer, Operation *,
                            DictionaryAttr attribute) {
  Encoding encoding = Encoding::from(attribute).value_or(Encoding());
  printer << '<' << getName(encoding.kind) << ' ' << encoding.bits;
  if (encoding.bias != 0)
    printer << ", bias = " << encoding.bias;
  if (encoding.factor != 1) {
    printer << ", factor = ";
    printer.printFloat(APFloat(static_cast<double>(encoding.factor)));
  }
  for (auto [flag, member] : kFlags)
    if (encoding.*member)
      printer << ", " << flag;
  printer << '>';
}

//===----------------------------------------------------------------------===//
// Entries
//===----------------------------------------------------------------------===//

static Type withElement(Type like, Type element) {
  auto shaped = dyn_cast<ShapedType>(like);
  return shaped ? Type(shaped.clone(element)) : element;
}

template <typename OpTy>
static Value apply(ImplicitLocOpBuilder &b, Value lhs, int64_t number) {
  Type element = getElementTypeOrSelf(lhs);
  TypedAttr rhs =
      isa<FloatType>(element)
          ? TypedAttr(b.getFloatAttr(element, static_cast<double>(number)))
          : b.getIntegerAttr(element, number);
  if (auto shaped = dyn_cast<ShapedType>(lhs.getType()))
    rhs = DenseElementsAttr::get(shaped, rhs);
  return b.createOrFold<OpTy>(lhs, arith::ConstantOp::create(b, rhs));
}

/// Both 8-bit floats fit an `f16`, whose conversion is fast also for subnormal
/// numbers. The bits are the low half of `bits`.
static Value widenHalf(ImplicitLocOpBuilder &b, Value bits) {
  Type type = bits.getType();
  if (getElementTypeOrSelf(type).isInteger(32))
    bits = arith::TruncIOp::create(b, withElement(type, b.getI16Type()), bits);
  Value half =
      arith::BitcastOp::create(b, withElement(type, b.getF16Type()), bits);
  return arith::ExtFOp::create(b, withElement(type, b.getF32Type()), half);
}

Value partita::buildEntry(OpBuilder &builder, Location loc,
                          const Encoding &encoding, Value code) {
  ImplicitLocOpBuilder b(loc, builder);
  Type floats = withElement(code.getType(), b.getF32Type());
  auto extendSign = [&] {
    int64_t spare =
        getElementTypeOrSelf(code).getIntOrFloatBitWidth() - encoding.bits;
    return apply<arith::ShRSIOp>(b, apply<arith::ShLIOp>(b, code, spare),
                                 spare);
  };
  switch (encoding.kind) {
  case Kind::Unsigned:
    return arith::SIToFPOp::create(
        b, floats, apply<arith::SubIOp>(b, code, encoding.bias));
  case Kind::Signed:
    return arith::SIToFPOp::create(b, floats, extendSign());
  case Kind::E5M2:
    return widenHalf(b, apply<arith::ShLIOp>(b, code, 8));
  case Kind::E4M3: {
    // The top bit of the exponent starts as a copy of the sign. It must be set
    // only for a NaN, which is the one code that carries into it.
    Value bits = apply<arith::ShLIOp>(b, extendSign(), 7);
    Value top =
        apply<arith::AndIOp>(b, apply<arith::AddIOp>(b, bits, 0x80), 0x4000);
    return apply<arith::MulFOp>(
        b, widenHalf(b, arith::XOrIOp::create(b, bits, top)), 256);
  }
  case Kind::E8M0: {
    // The least code is subnormal, and the greatest a NaN: both set bit 22.
    Value isEnd = apply<arith::SubIOp>(
        b, apply<arith::AndIOp>(b, apply<arith::AddIOp>(b, code, 1), 0xFE), 1);
    Value bits = arith::OrIOp::create(b, apply<arith::ShLIOp>(b, code, 23),
                                      apply<arith::AndIOp>(b, isEnd, 1 << 22));
    return arith::BitcastOp::create(b, floats, bits);
  }
  case Kind::Table:
    break;
  }
  llvm_unreachable("a table's entries are in memory");
}
