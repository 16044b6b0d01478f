//===- Npy.cpp - NumPy's .npy files ---------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita-run/Npy.h"

#include <algorithm>
#include <utility>

namespace partita::tools {

static constexpr std::string_view magic = "\x93NUMPY";

/// Indexed by PartitaDType.
static constexpr std::array<std::string_view, dtypes.size()> typeCodes = {
    "f2", "", "f4", "f8", "b1", "i1", "u1", "i2", "i4", "i8", "", ""};

namespace {
struct Header {
  std::optional<std::string_view> type;
  std::optional<bool> isFortranOrder;
  std::optional<std::vector<int64_t>> shape;
};

/// Parses the header, which is a dictionary in Python's syntax.
class HeaderParser {
public:
  explicit HeaderParser(std::string_view text) : rest(text) {}

  Header parse() {
    Header header;
    expect("{");
    parseList("}", [&] {
      std::string_view key = parseString();
      expect(":");
      if (key == "descr")
        header.type = parseType();
      else if (key == "fortran_order")
        header.isFortranOrder = parseBoolean();
      else if (key == "shape")
        header.shape = parseShape();
      else
        failArgument("its header has an unknown key");
    });
    if (!header.type || !header.isFortranOrder || !header.shape)
      failArgument("its header lacks 'descr', 'fortran_order' or 'shape'");
    return header;
  }

private:
  std::string_view take(size_t size) {
    std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(taken.size());
    return taken;
  }
  void skipSpace() { take(rest.find_first_not_of(" \t\r\n")); }

  bool consume(std::string_view token) {
    skipSpace();
    return rest.starts_with(token) && !take(token.size()).empty();
  }
  void expect(std::string_view token) {
    if (!consume(token))
      failArgument("its header is malformed: expected ", token);
  }

  template <typename ParseItem>
  void parseList(std::string_view closer, ParseItem parseItem) {
    while (!consume(closer)) {
      parseItem();
      if (!consume(","))
        return expect(closer);
    }
  }

  std::string_view parseString() {
    std::string_view quote = consume("\"") ? "\"" : "'";
    if (quote == "'")
      expect(quote);
    std::string_view text = take(rest.find(quote));
    expect(quote);
    return text;
  }

  std::string_view parseType() {
    if (consume("["))
      failArgument("it holds records, not numbers");
    return parseString();
  }

  bool parseBoolean() {
    if (consume("True"))
      return true;
    expect("False");
    return false;
  }

  std::vector<int64_t> parseShape() {
    std::vector<int64_t> shape;
    expect("(");
    parseList(")", [&] {
      auto size =
          parseNumber<int64_t>(take(rest.find_first_not_of("0123456789")));
      if (!size || shape.size() == maxRank)
        failArgument("its header has an invalid shape, or more than ", maxRank,
                     " dimensions");
      shape.push_back(*size);
      consume("L"); // Python 2's long integers.
    });
    return shape;
  }

  std::string_view rest;
};
} // namespace

bool looksLikeNpy(std::string_view file) { return file.starts_with(magic); }

static PartitaDType parseDType(std::string_view type) {
  std::string_view code = type;
  if (code.find_first_of("<>=|") == 0)
    code.remove_prefix(1);
  const auto *found = std::ranges::find(typeCodes, code);
  if (code.empty() || found == typeCodes.end())
    failArgument("its element type, '", type.substr(0, 16),
                 "', is none of bool, int8, uint8, int16, int32, int64, "
                 "float16, float32 "
                 "and float64; for bfloat16, use safetensors");
  return static_cast<PartitaDType>(found - typeCodes.begin());
}

/// Returns a tensor stored with its first index fastest in row-major order.
static Tensor fromFortranOrder(const Tensor &stored) {
  Tensor result = Tensor::allocate(stored.dtype, stored.shape);
  size_t size = stored.getElementSize(), rank = stored.shape.size();
  std::vector<int64_t> index(rank), strides(rank, static_cast<int64_t>(size));
  for (size_t dimension = 1; dimension < rank; ++dimension)
    strides[dimension] = strides[dimension - 1] * stored.shape[dimension - 1];

  int64_t source = 0;
  for (size_t offset = 0; offset < stored.bytes.view.size(); offset += size) {
    std::memcpy(result.getData() + offset, stored.getData() + source, size);
    for (size_t dimension = rank; dimension-- > 0;) {
      source += strides[dimension];
      if (++index[dimension] < stored.shape[dimension])
        break;
      source -= std::exchange(index[dimension], 0) * strides[dimension];
    }
  }
  return result;
}

static Tensor swapBytes(const Tensor &stored) {
  Tensor result = stored.clone();
  size_t size = result.getElementSize();
  for (size_t offset = 0; offset < result.bytes.view.size(); offset += size)
    std::reverse(result.getData() + offset, result.getData() + offset + size);
  return result;
}

Tensor parseNpy(const Bytes &file) {
  std::string_view view = file.view;
  size_t lengthStart = magic.size() + 2;
  if (!looksLikeNpy(view))
    failArgument("it is not a .npy file");
  if (view.size() < lengthStart + sizeof(uint32_t))
    failArgument("it ends inside its header");
  int version = static_cast<uint8_t>(view[magic.size()]);
  if (version < 1 || version > 3)
    failArgument("it has format version ", version,
                 "; versions 1 to 3 are known");

  uint32_t headerSize = 0;
  size_t lengthSize = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  std::memcpy(&headerSize, view.data() + lengthStart, lengthSize);
  size_t headerStart = lengthStart + lengthSize;
  if (view.size() - headerStart < headerSize)
    failArgument("it ends inside its header");
  Header header = HeaderParser(view.substr(headerStart, headerSize)).parse();

  Tensor tensor{parseDType(*header.type), *header.shape,
                file.slice(headerStart + headerSize)};
  size_t expected = Tensor::requireByteSize(tensor.shape, tensor.dtype);
  if (tensor.bytes.view.size() != expected)
    failArgument("it should hold ", expected, " bytes of data for ",
                 printType(tensor.shape, tensor.dtype), ", but holds ",
                 tensor.bytes.view.size());
  if (*header.isFortranOrder)
    tensor = fromFortranOrder(tensor);
  return header.type->starts_with('>') ? swapBytes(tensor) : tensor;
}

std::vector<Bytes> printNpy(const Tensor &tensor) {
  constexpr size_t alignment = 64;
  std::string header =
      concat("{'descr': '", tensor.getElementSize() == 1 ? "|" : "<",
             typeCodes[tensor.dtype], "', 'fortran_order': False, 'shape': (");
  for (int64_t size : tensor.shape)
    header += concat(size, ", ");
  header += "), }";
  size_t prefixSize = magic.size() + 4;
  header.append(alignment - 1 - (prefixSize + header.size()) % alignment,
                ' ') += '\n';

  std::string prefix(magic);
  prefix += {1, 0, static_cast<char>(header.size()),
             static_cast<char>(header.size() >> 8)};
  return {Bytes::own(prefix + header), tensor.bytes};
}

} // namespace partita::tools
