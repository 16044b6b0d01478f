//===- Matmul.cpp - The rules of a product in cuBLASLt --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/BlasLt/Matmul.h"

#include "Simulator/Driver/Machine.h"

#include <algorithm>
#include <bit>

namespace partita::sim::blas {

static constexpr uint64_t widestAlignment = 256;

static bool isHalf(DataType type) {
  return type == DataType::F16 || type == DataType::BF16;
}

static void checkTypes(const Matmul &matmul) {
  DataType operand = matmul.a.type, result = matmul.d.type;
  bool isDouble = matmul.operation.computeType == ComputeType::F64;
  DataType sum = isDouble ? DataType::F64 : DataType::F32;
  if ((!isDouble && matmul.operation.computeType != ComputeType::F32) ||
      matmul.operation.scaleType != sum || matmul.b.type != operand ||
      (operand != sum && (isDouble || !isHalf(operand))) ||
      (result != operand && result != sum))
    fail(Status::NotSupported, "this combination of types is not supported");
}

static void checkLayout(const Layout &layout, char name, int32_t batch) {
  if (layout.batch != batch || batch < 1)
    fail(Status::InvalidValue, "all matrices need one positive batch count");
  if (std::max({layout.rows, layout.columns, uint64_t(layout.leading)}) >
          INT32_MAX ||
      layout.batchStride < 0)
    fail(Status::NotSupported, "a size of ", name,
         " is negative or over 31 bits");
  bool isBroadcast = name == 'C' && layout.leading == 0;
  if (uint64_t(layout.leading) < layout.rows && !isBroadcast)
    fail(Status::InvalidValue, "the leading dimension of ", name, " is ",
         layout.leading, ", which is under its ", layout.rows, " rows");
}

void Matmul::checkDescriptors() const {
  checkTypes(*this);
  for (auto [matrix, name] :
       {std::pair{&a, 'A'}, {&b, 'B'}, {&c, 'C'}, {&d, 'D'}})
    checkLayout(*matrix, name, d.batch);
  if (unsigned(operation.transposesA) > 1 ||
      unsigned(operation.transposesB) > 1)
    fail(Status::NotSupported, "an operand must be plain or transposed");
  if (uint32_t activation = operation.epilogue & ~Bias;
      operation.epilogue != Plain && operation.epilogue != Bias &&
      activation != Relu && activation != Gelu)
    fail(Status::NotSupported, "epilogue ", operation.epilogue,
         " is not supported");
  if (c.type != d.type || c.rows != d.rows || c.columns != d.columns)
    fail(Status::InvalidValue, "C and D must have one type and shape");
  if ((operation.transposesA ? a.columns : a.rows) != d.rows ||
      (operation.transposesB ? b.rows : b.columns) != d.columns ||
      (operation.transposesB ? b.columns : b.rows) != getDepth())
    fail(Status::InvalidValue, "the shapes of A, B and D do not agree");
}

Algorithm Matmul::choose(const Preference &preference) const {
  constexpr uint32_t inPlace = 1, inOutputType = 4;
  Algorithm chosen{
      .workspaceBytes = preference.workspaceBytes,
      .alignments = {},
      .biasAlignment = uint32_t(1)
                       << std::countr_zero(operation.bias | widestAlignment),
      .roundsParts = preference.workspaceBytes != 0 &&
                     preference.reductionSchemes & (inPlace | inOutputType)};
  for (uint32_t alignment : preference.alignments)
    if (!std::has_single_bit(alignment))
      fail(Status::InvalidValue, "an alignment must be a power of two");
  std::ranges::copy(preference.alignments, chosen.alignments);
  return chosen;
}

namespace {
/// A matrix, the bias or the workspace.
struct Access {
  const char *name;
  Span whole;
  SpanSet touched;
  bool isWritten;
};
} // namespace

static void checkAlignment(const char *name, uint64_t address,
                           uint64_t alignment) {
  if (!address || address % alignment != 0)
    fail(Status::InvalidValue, name, " is at ", Hex{address},
         ", but the algorithm needs a multiple of ", alignment,
         " other than 0");
}

static Access getAccess(const char *name, const Matrix &matrix,
                        uint64_t alignment, bool isWritten = false) {
  checkAlignment(name, matrix.address,
                 std::max(alignment, getSize(matrix.type)));
  std::vector<Span> spans;
  uint64_t run = uint64_t(matrix.leading) == matrix.rows ? matrix.columns : 1;
  Span whole = {matrix.address, matrix.address};
  for (int32_t index = 0; index < matrix.batch; ++index) {
    for (uint64_t column = 0; column < matrix.columns; column += run) {
      spans.push_back({matrix.locate(index, 0, column),
                       matrix.locate(index, matrix.rows, column + run - 1)});
      whole.end = std::max(whole.end, spans.back().end);
    }
  }
  return {name, whole, SpanSet(std::move(spans)), isWritten};
}

static uint64_t countBytes(const SpanSet &spans) {
  uint64_t bytes = 0;
  for (Span span : spans)
    bytes += span.size();
  return bytes;
}

/// The first is D.
static std::vector<Access> getAccesses(const Matmul &matmul) {
  const auto &[operation, a, b, c, d, algorithm, alpha, beta, workspace] =
      matmul;
  std::vector<Access> accesses = {
      getAccess("D", d, algorithm.alignments[3], /*isWritten=*/true),
      getAccess("A", a, algorithm.alignments[0]),
      getAccess("B", b, algorithm.alignments[1])};
  if (countBytes(accesses[0].touched) !=
      d.batch * d.rows * d.columns * getSize(d.type))
    fail(Status::InvalidValue, "the matrices of D's batch overlap");
  bool isInPlace = c.address == d.address && c.leading == d.leading &&
                   c.batchStride == d.batchStride;
  if (beta != 0 && !isInPlace)
    accesses.push_back(getAccess("C", c, algorithm.alignments[2]));
  if (operation.epilogue & Bias)
    accesses.push_back(getAccess("the bias",
                                 {{d.type, d.rows, 1, 0}, operation.bias},
                                 algorithm.biasAlignment));
  if (workspace.size() < algorithm.workspaceBytes)
    fail(Status::InvalidValue, "the workspace has ", workspace.size(),
         " bytes, but the algorithm needs ", algorithm.workspaceBytes);
  if (workspace.size() != 0) {
    checkAlignment("the workspace", workspace.begin, widestAlignment);
    accesses.push_back({"the workspace", workspace, SpanSet({workspace}),
                        /*isWritten=*/true});
  }
  for (const Access &written : accesses)
    for (const Access &other : accesses)
      if (written.isWritten && &other != &written &&
          written.touched.findOverlap(other.touched))
        fail(Status::InvalidValue, written.name, " overlaps ", other.name);
  return accesses;
}

static void run(const Matmul &matmul, const std::vector<Access> &accesses,
                Machine &machine, Stream &stream) {
  Context &context = machine.getContext(stream.context);
  SpanSet reachable = machine.memory.getReachable(context.getReach());
  std::vector<Span> reads, writes;
  for (const Access &access : accesses) {
    if (!access.touched.empty() && !reachable.findEnclosing(access.whole))
      fail(context.stickyError = Status::IllegalAddress, access.name, ", of ",
           access.whole.size(), " bytes at ", Hex{access.whole.begin}, ", ",
           machine.memory.explain(access.whole));
    std::vector<Span> &spans = access.isWritten ? writes : reads;
    spans.insert(spans.end(), access.touched.begin(), access.touched.end());
  }
  Footprint footprint{SpanSet(std::move(reads)), SpanSet(std::move(writes))};
  uint64_t loaded = countBytes(footprint.reads);
  machine.submit(stream, "cublasLtMatmul", std::move(footprint));
  compute(matmul, machine.config.blasLt == BlasLtQuality::Sloppy);

  Counters &counters = machine.getCounters("cublasLtMatmul");
  ++counters.launches;
  counters.bytesLoaded += loaded;
  counters.distinctBytesLoaded += loaded;
  counters.bytesStored += countBytes(accesses[0].touched);
}

Node Matmul::makeNode(Handle context) const {
  if (algorithm.mark != Algorithm::validMark)
    fail(Status::InvalidValue, "the algorithm is not from the heuristic");
  auto work = [*this, accesses = getAccesses(*this)](Machine &machine,
                                                     Stream &stream) {
    run(*this, accesses, machine, stream);
  };
  return {{Node::Kernel, context}, std::move(work)};
}

} // namespace partita::sim::blas
