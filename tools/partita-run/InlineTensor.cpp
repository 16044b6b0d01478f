//===- InlineTensor.cpp - Tensors as text ---------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita-run/InlineTensor.h"

#include <algorithm>
#include <cmath>

namespace partita::tools {
namespace {
/// A float of 8 or 16 bits. Compilers differ in which they offer. One that
/// `isFinite` has no infinity, and only its greatest bits are a NaN.
template <typename Bits, int fractionBits, bool isFinite = false>
struct SmallFloat {
  static constexpr int sign = 1 << (8 * sizeof(Bits) - 1);
  static constexpr int unit = 1 << fractionBits;
  static constexpr int minExponent = 2 - sign / unit / 2;
  static constexpr int overflow = sign - (isFinite ? 1 : unit);

  /// Rounds to the nearest value, and ties to the even one.
  static SmallFloat from(double value) {
    double magnitude = std::abs(value);
    int bits = std::isnan(value) ? overflow | unit / 2 : overflow;
    if (std::isfinite(value)) {
      int exponent = std::max(std::ilogb(magnitude), minExponent);
      // A fraction that rounds up carries into the exponent, as it should.
      bits = std::min(bits, (exponent - minExponent) * unit +
                                static_cast<int>(std::nearbyint(std::ldexp(
                                    magnitude, fractionBits - exponent))));
    }
    return {static_cast<Bits>(std::signbit(value) ? bits | sign : bits)};
  }

  double toDouble() const {
    int magnitude = bits & ~sign;
    int steps = std::max(magnitude / unit - 1, 0);
    double value = std::ldexp(magnitude - steps * unit,
                              steps + minExponent - fractionBits);
    if (magnitude >= overflow)
      value = magnitude == overflow && !isFinite ? INFINITY : NAN;
    return bits & sign ? -value : value;
  }

  Bits bits;
};

struct Boolean {
  uint8_t byte;
};
} // namespace

/// Calls `visit` with a value of the C++ type that stores `dtype`.
template <typename Visit>
static auto visitType(PartitaDType dtype, Visit visit) {
  switch (dtype) {
  case PartitaF16:
    return visit(SmallFloat<uint16_t, 10>{});
  case PartitaBF16:
    return visit(SmallFloat<uint16_t, 7>{});
  case PartitaF8E4M3FN:
    return visit(SmallFloat<uint8_t, 3, /*isFinite=*/true>{});
  case PartitaF8E5M2:
    return visit(SmallFloat<uint8_t, 2>{});
  case PartitaF32:
    return visit(float{});
  case PartitaF64:
    return visit(double{});
  case PartitaBool:
    return visit(Boolean{});
  case PartitaI8:
    return visit(int8_t{});
  case PartitaU8:
    return visit(uint8_t{});
  case PartitaI16:
    return visit(int16_t{});
  case PartitaI32:
    return visit(int32_t{});
  default:
    return visit(int64_t{});
  }
}

template <typename T>
static std::optional<T> parseElement(std::string_view text) {
  if constexpr (std::is_arithmetic_v<T>) {
    return parseNumber<T>(text);
  } else if constexpr (std::is_same_v<T, Boolean>) {
    bool isTrue = text == "true" || text == "True" || text == "1";
    if (!isTrue && text != "false" && text != "False" && text != "0")
      return std::nullopt;
    return Boolean{isTrue};
  } else {
    std::optional<double> value = parseNumber<double>(text);
    if (!value)
      return std::nullopt;
    if (double rounded = T::from(*value).toDouble();
        std::isinf(rounded) != std::isinf(*value) ||
        std::isnan(rounded) != std::isnan(*value))
      return std::nullopt;
    return T::from(*value);
  }
}

template <typename T>
static std::string printElement(T element) {
  std::array<char, 32> text;
  if constexpr (std::is_same_v<T, Boolean>) {
    return element.byte ? "true" : "false";
  } else if constexpr (std::is_arithmetic_v<T>) {
    if (std::isnan(element))
      return "nan";
    return {text.begin(), std::to_chars(text.begin(), text.end(), element).ptr};
  } else {
    double value = element.toDouble();
    // Whole numbers read best in full, where that is short.
    if (!std::isfinite(value) ||
        (value == std::trunc(value) && std::abs(value) < 1e5))
      return printElement(value);
    for (int digits = 1;; ++digits) {
      char *end = std::to_chars(text.begin(), text.end(), value,
                                std::chars_format::general, digits)
                      .ptr;
      double rounded = *parseNumber<double>({text.begin(), end});
      if (T::from(rounded).bits == element.bits)
        return printElement(rounded);
    }
  }
}

static Tensor parseType(std::string_view text) {
  std::vector<std::string_view> parts = split(text, "x");
  std::string_view name = parts.empty() ? "" : parts.back();
  const auto *dtype = std::ranges::find(dtypes, name, &DTypeInfo::name);
  if (dtype == dtypes.end()) {
    std::string known;
    for (const DTypeInfo &info : dtypes)
      known += concat(" ", info.name);
    failArgument("'", name, "' is not an element type; they are", known);
  }
  parts.pop_back();

  std::vector<int64_t> shape;
  for (std::string_view part : parts) {
    std::optional<int64_t> size = parseNumber<int64_t>(part);
    if (!size || *size < 0)
      failArgument("'", part, "' is not a size");
    shape.push_back(*size);
  }
  return Tensor::allocate(static_cast<PartitaDType>(dtype - dtypes.begin()),
                          shape);
}

Tensor parseInlineTensor(std::string_view text) {
  size_t equals = std::min(text.find('='), text.size());
  Tensor tensor = parseType(text.substr(0, equals));
  std::vector<std::string_view> values =
      split(text.substr(equals), "=, \t\r\n[]");
  size_t count = tensor.getElementCount();
  if (values.size() != count && values.size() != 1)
    failArgument(printType(tensor.shape, tensor.dtype), " needs ", count,
                 " values, or one for all, but has ", values.size());

  visitType(tensor.dtype, [&]<typename T>(T) {
    auto *elements = reinterpret_cast<T *>(tensor.getData());
    for (std::string_view value : values) {
      std::optional<T> element = parseElement<T>(value);
      if (!element)
        failArgument("'", value, "' is not a value of type ",
                     dtypes[tensor.dtype].name);
      elements = std::fill_n(elements, count / values.size(), *element);
    }
  });
  return tensor;
}

/// Appends the slice of `tensor` whose indices before `dimension` have the
/// row-major position `slice`.
static void printSlice(const Tensor &tensor, size_t dimension, int64_t slice,
                       std::string &text) {
  constexpr size_t maxElements = 1024;
  constexpr int64_t keptAtEachEnd = 3;
  if (dimension == tensor.shape.size()) {
    text += visitType(tensor.dtype, [&]<typename T>(T element) {
      std::memcpy(&element, tensor.getData() + slice * sizeof(T), sizeof(T));
      return printElement(element);
    });
    return;
  }

  int64_t size = tensor.shape[dimension];
  bool shorten =
      tensor.getElementCount() > maxElements && size > 2 * keptAtEachEnd;
  text += '[';
  for (int64_t index = 0; index < size; ++index) {
    if (index)
      text += ", ";
    if (shorten && index == keptAtEachEnd) {
      text += "..., ";
      index = size - keptAtEachEnd;
    }
    printSlice(tensor, dimension + 1, slice * size + index, text);
  }
  text += ']';
}

std::string printInlineTensor(const Tensor &tensor) {
  std::string text = printType(tensor.shape, tensor.dtype) + "=";
  if (tensor.getElementCount() == 0)
    return text + "[]";
  printSlice(tensor, 0, 0, text);
  return text;
}

} // namespace partita::tools
