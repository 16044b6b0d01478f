//===- BlasLt.cpp - Products through cuBLASLt -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// cuBLASLt has epilogues only for column-major results, so it is asked for the
// transpose of each product: its A is our rhs, and its B our lhs.

#include "Runtime/Cuda/BlasLt.h"

#include "Runtime/Function.h"
#include "Runtime/Installation.h"
#include "Runtime/TensorType.h"

#include <bit>

namespace partita::runtime::cuda {
using format::DType;

namespace {
/// The numbers that cublasLt.h gives attributes.
enum OperationAttribute { TransA = 3, TransB = 4, Epilogue = 7, Bias = 8 };
enum LayoutAttribute { BatchCount = 5, BatchStride = 6 };
enum PreferenceAttribute {
  MaxWorkspace = 1,
  ReductionSchemes = 3,
  /// Those of B, C and D follow.
  AlignmentOfA = 5
};

/// cublasLtMatmulHeuristicResult_t.
struct Candidate {
  std::array<uint64_t, 8> algorithm;
  size_t workspaceBytes;
  int state;
  float waves;
  std::array<int, 4> reserved;
};
} // namespace

struct BlasLtApi {
  /// Calling it throws unless it succeeds.
  template <typename... Parameters>
  struct Entry {
    Entry(const BlasLtApi *api, const char *name)
        : api(api), name(name),
          function(reinterpret_cast<decltype(function)>(api->require(name))) {}

    void operator()(Parameters... arguments) const {
      if (int status = function(arguments...))
        fail(PartitaErrorDevice, name, " failed with ",
             api->getStatusName(status));
    }

    const BlasLtApi *api;
    const char *name;
    int (*function)(Parameters...);
  };

  /// The functions of one kind of descriptor.
  template <typename... Parameters>
  struct Descriptor {
    BlasLtObject make(Parameters... arguments) const {
      void *object = nullptr;
      create(&object, arguments...);
      return {object, destroy.function};
    }
    template <typename T>
    void set(const BlasLtObject &object, int attribute,
             std::type_identity_t<T> value) const {
      setAttribute(object.get(), attribute, &value, sizeof(value));
    }

    Entry<void **, Parameters...> create;
    Entry<void *> destroy;
    Entry<void *, int, const void *, size_t> setAttribute;
  };

  void *require(const char *name) const {
    if (!library)
      fail(PartitaErrorUnavailable, "cuBLASLt 12 or 13 is not installed");
    void *function = dlsym(library, name);
    if (!function)
      fail(PartitaErrorUnavailable, "cuBLASLt lacks ", name);
    return function;
  }

  void *library;
  const char *(*getStatusName)(int) = reinterpret_cast<decltype(getStatusName)>(
      require("cublasLtGetStatusName"));
  Entry<void **> create{this, "cublasLtCreate"};
  Entry<void *> destroy{this, "cublasLtDestroy"};
  Descriptor<int, int> operation{{this, "cublasLtMatmulDescCreate"},
                                 {this, "cublasLtMatmulDescDestroy"},
                                 {this, "cublasLtMatmulDescSetAttribute"}};
  Descriptor<int, uint64_t, uint64_t, int64_t> layout{
      {this, "cublasLtMatrixLayoutCreate"},
      {this, "cublasLtMatrixLayoutDestroy"},
      {this, "cublasLtMatrixLayoutSetAttribute"}};
  Descriptor<> preference{{this, "cublasLtMatmulPreferenceCreate"},
                          {this, "cublasLtMatmulPreferenceDestroy"},
                          {this, "cublasLtMatmulPreferenceSetAttribute"}};
  Entry<void *, void *, void *, void *, void *, void *, void *, int,
        Candidate *, int *>
      getHeuristic{this, "cublasLtMatmulAlgoGetHeuristic"};
  Entry<void *, void *, const void *, const void *, void *, const void *,
        void *, const void *, const void *, void *, void *, void *,
        const void *, void *, size_t, StreamHandle>
      matmul{this, "cublasLtMatmul"};
};

static const BlasLtApi &loadBlasLt(const Api &api) {
  if (api.isSimulator()) {
    static const BlasLtApi simulated{openSimulator()};
    return simulated;
  }
  static const BlasLtApi real{openBlasLt()};
  return real;
}

BlasLt::BlasLt(const Gpu &gpu)
    : gpu(gpu), api(loadBlasLt(gpu.api)),
      handle(nullptr, api.destroy.function) {
  CurrentGpu current(gpu);
  void *created = nullptr;
  api.create(&created);
  handle.reset(created);
}

/// Returns the cudaDataType of a float.
static int getDataType(DType type) {
  constexpr std::array types = {2, 14, 0, 1};
  return types[static_cast<size_t>(type)];
}

static BlasLtObject makeOperation(const BlasLtApi &api,
                                  const Product &product) {
  // These never round f32 operands to TF32.
  constexpr int compute32F = 68, compute64F = 70;
  constexpr uint32_t plain = 1, relu = 2, bias = 4, gelu = 32;
  bool isDouble = product.operandType == DType::F64;
  BlasLtObject operation =
      api.operation.make(isDouble ? compute64F : compute32F,
                         getDataType(isDouble ? DType::F64 : DType::F32));
  api.operation.set<int32_t>(operation, TransA, product.rhs.isTransposed);
  api.operation.set<int32_t>(operation, TransB, product.lhs.isTransposed);
  uint32_t epilogue =
      (product.bias ? bias : 0) |
      std::array{0U, relu, gelu}[static_cast<size_t>(product.activation)];
  api.operation.set<uint32_t>(operation, Epilogue, epilogue ? epilogue : plain);
  // The heuristic reads only this address's alignment, so it gets the worst.
  if (product.bias)
    api.operation.set<int64_t>(operation, Bias, Function::bufferAlignment);
  return operation;
}

static BlasLtObject makeLayout(const BlasLtApi &api, const Product &product,
                               const Product::Matrix &matrix, DType type,
                               int64_t rows, int64_t columns) {
  if (!matrix.isTransposed)
    std::swap(rows, columns);
  BlasLtObject layout =
      api.layout.make(getDataType(type), rows, columns, matrix.leading);
  if (product.batch > 1) {
    api.layout.set<int32_t>(layout, BatchCount, product.batch);
    api.layout.set<int64_t>(layout, BatchStride, matrix.batchStride);
  }
  return layout;
}

/// Returns the alignment that every row has.
static uint32_t getAlignment(const Product::Matrix &matrix, DType type) {
  int64_t size = dtypes[static_cast<size_t>(type)].size;
  return 1U << std::countr_zero<uint64_t>(
             Function::bufferAlignment | matrix.offset | matrix.leading * size |
             matrix.batchStride * size);
}

static const Product::Matrix &getAddend(const Product &product) {
  return product.addend ? *product.addend : product.result;
}

Matmul::Matmul(const BlasLt &library, const Product &product)
    : library(library), product(product),
      operation(makeOperation(library.api, product)),
      lhs(makeLayout(library.api, product, product.lhs, product.operandType,
                     product.m, product.k)),
      rhs(makeLayout(library.api, product, product.rhs, product.operandType,
                     product.k, product.n)),
      addend(makeLayout(library.api, product, getAddend(product),
                        product.resultType, product.m, product.n)),
      result(makeLayout(library.api, product, product.result,
                        product.resultType, product.m, product.n)) {
  const BlasLtApi &api = library.api;
  BlasLtObject preference = api.preference.make();
  api.preference.set<uint64_t>(preference, MaxWorkspace,
                               product.workspaceBytes);
  // The other schemes round the parts of a split sum to the result's type.
  constexpr uint32_t inComputeType = 2;
  api.preference.set<uint32_t>(preference, ReductionSchemes, inComputeType);
  int attribute = AlignmentOfA;
  for (uint32_t alignment :
       {getAlignment(product.rhs, product.operandType),
        getAlignment(product.lhs, product.operandType),
        getAlignment(getAddend(product), product.resultType),
        getAlignment(product.result, product.resultType)})
    api.preference.set<uint32_t>(preference, attribute++, alignment);

  Candidate best{};
  int count = 0;
  api.getHeuristic(library.handle.get(), operation.get(), rhs.get(), lhs.get(),
                   addend.get(), result.get(), preference.get(), 1, &best,
                   &count);
  if (count == 0 || best.state != 0)
    fail(PartitaErrorDevice, "cuBLASLt has no algorithm for a product of ",
         product.m, "x", product.k, " by ", product.k, "x", product.n);
  algorithm = best.algorithm;
}

void Matmul::issue(const Buffers &buffers, StreamHandle stream) {
  if (product.bias)
    library.api.operation.set<const char *>(
        operation, Bias, buffers.bias + product.bias->offset);
  char *d = buffers.result + product.result.offset;
  const char *c = product.addend ? buffers.addend + product.addend->offset : d;
  auto multiply = [&]<typename Scale>(Scale alpha, Scale beta) {
    library.api.matmul(library.handle.get(), operation.get(), &alpha,
                       buffers.rhs + product.rhs.offset, rhs.get(),
                       buffers.lhs + product.lhs.offset, lhs.get(), &beta, c,
                       addend.get(), d, result.get(), &algorithm,
                       buffers.workspace, product.workspaceBytes, stream);
  };
  if (product.operandType == DType::F64)
    multiply(product.alpha, product.addend ? 1.0 : 0.0);
  else
    multiply(static_cast<float>(product.alpha), product.addend ? 1.0F : 0.0F);
}

} // namespace partita::runtime::cuda
