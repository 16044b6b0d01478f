//===- Product.cpp - The arguments of cublaslt.matmul ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/Product.h"

#include "Runtime/Error.h"
#include "Runtime/Function.h"
#include "Runtime/TensorType.h"

#include <algorithm>

namespace partita::runtime::cuda {

using format::DType;

static std::span<const int64_t> getIntegers(const RoutineArguments &arguments,
                                            std::string_view name,
                                            size_t count) {
  const RoutineArguments::Argument *argument = arguments.find(name);
  if (!argument || argument->integers.size() != count)
    failProgram("a product's '", name, "' is malformed");
  return argument->integers;
}

static DType getFloatType(const RoutineArguments &arguments,
                          std::string_view name) {
  int64_t type = getIntegers(arguments, name, 1)[0];
  if (type < 0 || type > static_cast<int64_t>(DType::F64))
    failProgram("a product's '", name, "' is malformed");
  return static_cast<DType>(type);
}

/// Reads all but the matrices.
static Product readScalars(const RoutineArguments &arguments) {
  std::span<const int64_t> extents = getIntegers(arguments, "extents", 4);
  Product product{.operandType = getFloatType(arguments, "operand_type"),
                  .resultType = getFloatType(arguments, "result_type"),
                  .batch = extents[0],
                  .m = extents[1],
                  .n = extents[2],
                  .k = extents[3],
                  .workspaceBytes = getIntegers(arguments, "workspace", 1)[0]};
  if (const RoutineArguments::Argument *alpha = arguments.find("alpha"))
    product.alpha = alpha->number;
  if (arguments.find("relu"))
    product.activation = Activation::Relu;
  if (arguments.find("gelu"))
    product.activation = Activation::Gelu;

  bool isWidened =
      product.operandType <= DType::BF16 && product.resultType == DType::F32;
  size_t bufferCount = Product::FirstTerm;
  for (const char *term : {"bias", "addend"})
    bufferCount += arguments.find(term) != nullptr;
  if ((product.resultType != product.operandType && !isWidened) ||
      arguments.bufferBytes.size() != bufferCount || product.workspaceBytes < 0)
    failProgram("a product is malformed");
  if (product.workspaceBytes >
      arguments.bufferBytes[Product::Workspace] - Product::workspaceAlignment)
    failProgram("a product's workspace overruns its buffer");
  return product;
}

std::optional<Product> Product::read(const RoutineArguments &arguments) {
  Product product = readScalars(arguments);
  int64_t batch = product.batch, m = product.m, n = product.n, k = product.k;
  if (std::min({batch, m, n, k}) <= 0 || std::max({batch, m, n, k}) > INT32_MAX)
    return std::nullopt;

  auto read = [&](Matrix &matrix, std::string_view name, size_t buffer,
                  int64_t rows, int64_t columns, DType type) {
    std::span<const int64_t> layout = getIntegers(arguments, name, 4);
    int64_t offset = layout[0], batchStride = batch == 1 ? 0 : layout[1],
            rowStride = layout[2], columnStride = layout[3];
    if (std::min({offset, batchStride, rowStride, columnStride}) < 0)
      return false;

    using Wide = __int128;
    int64_t size = dtypes[static_cast<size_t>(type)].size;
    Wide last = offset + Wide(batch - 1) * batchStride +
                Wide(rows - 1) * rowStride + Wide(columns - 1) * columnStride;
    if (last >= arguments.bufferBytes[buffer] / size)
      failProgram("a product's '", name, "' overruns its buffer");

    bool isTransposed = columnStride != 1;
    matrix = {offset * size, batchStride,
              isTransposed ? columnStride : rowStride, isTransposed};
    return (!isTransposed || rowStride == 1) && matrix.leading <= INT32_MAX;
  };
  auto readOperand = [&](Matrix &matrix, std::string_view name, size_t buffer,
                         int64_t rows, int64_t columns) {
    return read(matrix, name, buffer, rows, columns, product.operandType) &&
           matrix.leading >= (matrix.isTransposed ? rows : columns);
  };
  auto readRows = [&](Matrix &matrix, std::string_view name, size_t buffer) {
    return read(matrix, name, buffer, m, n, product.resultType) &&
           !matrix.isTransposed;
  };

  bool suits = readOperand(product.lhs, "lhs", Lhs, m, k) &&
               readOperand(product.rhs, "rhs", Rhs, k, n) &&
               readRows(product.result, "result", Result) &&
               product.result.leading >= n;
  if (suits && arguments.find("bias")) {
    Matrix &bias = product.bias.emplace();
    suits = readRows(bias, "bias", FirstTerm) && bias.leading == 0 &&
            bias.batchStride == 0 &&
            bias.offset % Function::bufferAlignment == 0;
  }
  if (suits && arguments.find("addend")) {
    Matrix &addend = product.addend.emplace();
    suits = readRows(addend, "addend", arguments.bufferBytes.size() - 1) &&
            addend.leading >= n;
  }
  return suits ? std::optional(product) : std::nullopt;
}

} // namespace partita::runtime::cuda
