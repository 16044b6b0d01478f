//===- QuantizedMatmul.cpp - Products with a quantised operand ------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The codes go from global memory straight into the registers of a dot's right
// operand. Any order along the depth will do if both operands agree on it, so
// each thread takes adjacent codes, with one wide load. With few rows there are
// too few columns to occupy a GPU, so a block's warps share the depth as well.

#include "Conversion/KernelToTile/Roots.h"
#include "Conversion/KernelToTile/Staging.h"
#include "Dialect/Kernel/IR/QuantizedOperand.h"
#include "Dialect/Tile/IR/Distribution.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;

/// The adjacent codes that a thread takes.
static constexpr int64_t kWideRun = 32;
/// The lanes that share a column's depth in an operand of tensor cores.
static constexpr int64_t kDepthLanes = 4;

static std::optional<kernel::QuantizedOperand> matchRhs(kernel::MatmulOp op) {
  return kernel::QuantizedOperand::match(op.getRhs(),
                                         op.getRhs().getArgument(1));
}

bool tile::hasQuantizedRhs(kernel::MatmulOp op) {
  return matchRhs(op).has_value();
}

/// Returns the tiling of an operand in which each thread has runs of the depth.
static Tiling getTiling(Type operand, unsigned depthAxis, int64_t runLength) {
  return {getShape(operand), getLayout(operand), depthAxis, runLength};
}

/// Opens a window on the right operand, with runs no longer than `longest`.
static Window openRhs(BlockBuilder &b, kernel::MatmulOp op, Type type,
                      int64_t longest, ArrayRef<Expr> origin,
                      ValueRange needed) {
  int64_t held = Distribution(type).getRunLength(kRowAxis);
  Window window(b, getTiling(type, kRowAxis, std::min(held, longest)),
                op.getRhs(), {1, 2}, origin);
  for (Operation *scalar : kernel::getOpsFor(op.getRhs(), needed))
    window.evaluate(*scalar);
  return window;
}

/// Returns how to read the codes of a tile of the right operand.
static Access accessCodes(BlockBuilder &b, kernel::MatmulOp op, Type type,
                          ArrayRef<Expr> origin) {
  kernel::DecodeOp decode = matchRhs(op)->decode;
  return openRhs(b, op, type, DecodeOp::getLongestRun(decode.getCodes()),
                 origin, decode.getIndices())
      .getAccess(decode);
}

static Value evaluateEntries(BlockBuilder &b, kernel::MatmulOp op, Type type,
                             ArrayRef<Expr> origin) {
  return buildDecode(b, matchRhs(op)->decode.getCodes(),
                     accessCodes(b, op, type, origin), b.getF32Type());
}

static SmallVector<Value> getTiles(Window &window, ValueRange scalars) {
  return llvm::map_to_vector(
      scalars, [&](Value scalar) { return window.getTile(scalar); });
}

/// Evaluates a tile of the right operand, with zeros beyond the depth.
static Value evaluateExactly(BlockBuilder &b, kernel::MatmulOp op, Type type,
                             ArrayRef<Expr> origin) {
  kernel::QuantizedOperand quantized = *matchRhs(op);
  Value entries = evaluateEntries(b, op, type, origin);
  Window window =
      openRhs(b, op, type, quantized.runLength, origin, quantized.terms);
  Value tile = quantized.apply(b, entries, getTiles(window, quantized.terms));
  return window.fillBeyond(tile, b.constant(0, quantized.element),
                           Axes().set(kRowAxis));
}

static bool decodesPairs(const kernel::QuantizedOperand &quantized) {
  return DotOp::usesTensorCores(quantized.element) &&
         quantized.encoding.isInteger();
}

/// The same in half the instructions, for integers. The scales and the shifts
/// are rounded to the operand's type.
static Value evaluatePairs(BlockBuilder &b, kernel::MatmulOp op, Type type,
                           ArrayRef<Expr> origin) {
  kernel::QuantizedOperand quantized = *matchRhs(op);
  Codes codes = quantized.decode.getCodes();
  Access access = accessCodes(b, op, type, origin);
  if (!decodesPairs(quantized) ||
      !DecodeOp::canDecodePairs(codes.encoding, access.run[kRowAxis]))
    return evaluateExactly(b, op, type, origin);
  Window window =
      openRhs(b, op, type, quantized.runLength, origin, quantized.terms);
  SmallVector<Value> terms = getTiles(window, quantized.terms);
  bool hasWholeZero = isa<arith::SubFOp>(quantized.steps.front()) &&
                      quantized.terms.front().getDefiningOp<arith::SIToFPOp>();
  auto [scale, shift] = quantized.compose(b, terms, hasWholeZero);
  if (!scale)
    scale = b.constant(1, b.withElement(type, b.getF32Type()));
  // A shift that is small beside the elements loses less to rounding.
  if (shift && !hasWholeZero && codes.encoding.bias == 0 &&
      codes.encoding.kind == Encoding::Kind::Unsigned) {
    codes.encoding.bias = 1 << (codes.encoding.bits - 1);
    shift = b.apply<math::FmaOp>(
        scale,
        b.constant(static_cast<double>(codes.encoding.bias), b.getF32Type()),
        shift);
  }
  std::array<Value, 3> halves = {hasWholeZero ? terms.front() : nullptr, scale,
                                 shift};
  for (Value &term : halves)
    if (term)
      term = b.convert(window.fillBeyond(term, b.constant(0, b.getF32Type()),
                                         Axes().set(kRowAxis)),
                       quantized.element);
  return buildDecode(b, codes, access, quantized.element, halves);
}

int64_t tile::getMaxQuantizedVectors(kernel::MatmulOp op) {
  if (!DotOp::usesTensorCores(op.getOperandType()))
    return kMaxVectors;
  return decodesPairs(*matchRhs(op)) ? 0 : 1;
}

/// Returns how many parts of `size` a step should take along the depth.
static int64_t chooseNumParts(BlockBuilder &b, kernel::MatmulOp op,
                              int64_t size, int64_t least, int64_t most) {
  return std::clamp<int64_t>(
      llvm::bit_floor<uint64_t>(b.estimate(op.getK()) / size), least, most);
}

//===----------------------------------------------------------------------===//
// Vectors
//===----------------------------------------------------------------------===//

/// Whether a thread's codes can be summed first, and scaled afterward.
static bool hasOneScale(const kernel::QuantizedOperand &quantized) {
  return quantized.runLength >= kWideRun && !quantized.terms.empty() &&
         llvm::none_of(quantized.steps,
                       llvm::IsaPred<arith::AddFOp, arith::SubFOp>);
}

/// Returns a tile with the scale of each run (a row) of each column.
static Value evaluateScales(BlockBuilder &b, kernel::MatmulOp op, Type type,
                            const Expr &batch, const Expr &firstRun,
                            const Expr &firstColumn) {
  kernel::QuantizedOperand quantized = *matchRhs(op);
  Window window(b, getTiling(type, kRowAxis, 1));
  Expr run = window.open(kRowAxis, firstRun, floorDiv(op.getK(), kWideRun));
  Expr column = window.open(kColumnAxis, firstColumn, op.getN());
  window.bindIndices(op.getRhs(), {batch, run * kWideRun, column});
  for (Operation *scalar : kernel::getOpsFor(op.getRhs(), quantized.terms))
    window.evaluate(*scalar);
  return window.fillBeyond(
      quantized.compose(b, getTiles(window, quantized.terms)).scale,
      b.constant(0, b.getF32Type()), Axes().set(kRowAxis));
}

void tile::buildQuantizedMatvec(BlockBuilder &b, kernel::MatmulOp op) {
  constexpr int64_t kColumns = 16;
  constexpr int64_t kMostStagedBytes = 16 << 10;
  int64_t numVectors =
      std::clamp<int64_t>(b.getBounds().getInterval(op.getM()).upper, 1,
                          getMaxQuantizedVectors(op));

  // Each row of a sum is for one run of a step. A thread takes that run of four
  // columns, which share what it reads of the vectors.
  int64_t numRuns = chooseNumParts(b, op, kWideRun, 8, 64);
  int64_t depth = numRuns * kWideRun;
  SmallVector<Coord> steps;
  for (int64_t row = 1; row < numRuns; row *= 2)
    steps.push_back({row, 0});
  steps.append({{0, 4}, {0, 8}});
  Type f32 = b.getF32Type(), element = op.getOperandType();
  LayoutAttr layout = LayoutAttr::get(b.getContext(), steps);
  RankedTensorType sumType = getTileType({numRuns, kColumns}, f32, layout);
  auto getOperandType = [&](unsigned axis) {
    return DotOp::getOperandType(sumType, axis, depth, f32, numRuns);
  };
  SmallVector<Expr> block = b.launch(
      {op.getBatch(), ceilDiv(op.getN(), kColumns)}, layout.getNumThreads());
  Expr batch = block[0], n = block[1] * kColumns;

  // The vectors wait in shared memory, in stretches so long that few barriers
  // hold up the loads of codes.
  int64_t rows = llvm::PowerOf2Ceil(numVectors);
  int64_t stretch = roundUpSide(
      b.estimate(op.getK()), depth,
      std::max(depth, kMostStagedBytes / rows / getElementBytes(element)));
  Expr numStretches = ceilDiv(op.getK(), stretch);
  StagedOperand vectors(b, op.getLhs(), {1, 2}, {rows, stretch}, {batch, 0, 0},
                        kColumnAxis,
                        b.getBounds().isAtMost(numStretches, 1) ? 1 : 2);

  Value zeros = b.constant(0, sumType);
  auto addStretch = [&](const Expr &outer, Value stage, ValueRange before) {
    auto addStep = [&](const Expr &inner, ValueRange sums) {
      Expr k = outer * stretch + inner * depth;
      Type type = getOperandType(kColumnAxis);
      Value scales, codes;
      if (hasOneScale(*matchRhs(op))) {
        scales =
            evaluateScales(b, op, sumType, batch, floorDiv(k, kWideRun), n);
        codes = evaluateEntries(b, op, type, {batch, k, n});
      } else {
        scales = b.constant(1, sumType);
        codes = b.convert(evaluateExactly(b, op, type, {batch, k, n}), f32);
      }
      SmallVector<Value> updated;
      for (auto [row, sum] : llvm::enumerate(sums)) {
        Value vector = ReadOp::create(
            b, getOperandType(kRowAxis).clone(element), vectors.getShared(),
            stage, b.constant(row, b.getI32Type()), b.emit(inner * depth));
        Value runs =
            DotOp::create(b, b.convert(vector, f32), codes, zeros, numRuns);
        updated.push_back(b.apply<math::FmaOp>(runs, scales, sum));
      }
      return updated;
    };
    return b.loop(stretch / depth, before, addStep,
                  ceilDiv(op.getK() - outer * stretch, depth));
  };
  SmallVector<Value> sums =
      buildPipeline(b, {&vectors}, numStretches,
                    SmallVector<Value>(numVectors, zeros), addStretch);
  for (auto [row, sum] : llvm::enumerate(sums)) {
    Value total = ReduceOp::create(b, arith::AtomicRMWKind::addf, sum, kRowAxis,
                                   IntegerAttr());
    Window(b, getTiling(total.getType(), kColumnAxis, 1), op.getEpilogue(),
           {1, 2}, {batch, static_cast<int64_t>(row), n})
        .evaluate(op.getEpilogue(), total);
  }
}

//===----------------------------------------------------------------------===//
// Tensor cores
//===----------------------------------------------------------------------===//

/// Evaluates the rows as fragments of `type`, with zeros beyond the depth.
static Value evaluateRows(BlockBuilder &b, kernel::MatmulOp op, Type type,
                          ArrayRef<Expr> origin) {
  Window window(b, getTiling(type, kColumnAxis, kWideRun), op.getLhs(), {1, 2},
                origin);
  Value tile = window.evaluate(op.getLhs());
  return window.fillBeyond(tile, b.constant(0, getElementTypeOrSelf(tile)),
                           Axes().set(kColumnAxis));
}

void tile::buildQuantizedFewRows(BlockBuilder &b, kernel::MatmulOp op) {
  constexpr int64_t kRows = DotOp::kMmaShape[0];
  // Each block reads all of the rows, so more rows want fewer blocks.
  int64_t columns = b.getBounds().isAtMost(op.getM(), kMaxVectors) ? 16 : 32;
  int64_t numParts =
      chooseNumParts(b, op, kDepthLanes * kWideRun, 1, columns / 2);
  int64_t depth = numParts * kDepthLanes * kWideRun;
  auto steps = llvm::to_vector(DotOp::kMmaLanes);
  for (int64_t part = 1; part < numParts; part *= 2)
    steps.push_back({part * kRows, 0});
  LayoutAttr layout = LayoutAttr::get(b.getContext(), steps);
  RankedTensorType sumType =
      getTileType({numParts * kRows, columns}, b.getF32Type(), layout);
  SmallVector<Expr> block = b.launch(
      {op.getBatch(), ceilDiv(op.getN(), columns), ceilDiv(op.getM(), kRows)},
      layout.getNumThreads());
  Expr batch = block[0], m = block[2] * kRows, n = block[1] * columns;

  auto addStep = [&](const Expr &step, ValueRange sum) -> SmallVector<Value> {
    auto getType = [&](unsigned axis) {
      return DotOp::getOperandType(sumType, axis, depth, op.getOperandType(),
                                   numParts, kWideRun);
    };
    Value lhs =
        evaluateRows(b, op, getType(kRowAxis), {batch, m, step * depth});
    Value rhs =
        evaluatePairs(b, op, getType(kColumnAxis), {batch, step * depth, n});
    return {DotOp::create(b, lhs, rhs, sum[0], numParts, kWideRun)};
  };
  Value sum =
      b.loop(ceilDiv(op.getK(), depth), b.constant(0, sumType), addStep)[0];
  buildEpilogue(b, op.getEpilogue(), {1, 2}, {batch, m, n}, sum, numParts);
}

void tile::buildQuantizedMatmul(BlockBuilder &b, kernel::MatmulOp op) {
  // A step takes one sector from each column. Every warp has all of the rows,
  // so no two decode the same codes.
  constexpr int64_t kRun = kWideRun / 2, kDepth = kDepthLanes * kRun;
  constexpr int64_t kRows = 64, kWarps = 4, kStages = 3;
  constexpr int64_t kFewestWideBlocks = 128;
  int64_t numWideBlocks = b.estimate(op.getBatch() * ceilDiv(op.getM(), kRows) *
                                     ceilDiv(op.getN(), 128));
  int64_t columns = numWideBlocks < kFewestWideBlocks ? 64 : 128;
  auto steps = llvm::to_vector(DotOp::kMmaLanes);
  for (int64_t column = columns / kWarps; column < columns; column *= 2)
    steps.push_back({0, column});
  LayoutAttr layout = LayoutAttr::get(b.getContext(), steps);
  RankedTensorType sumType =
      getTileType({kRows, columns}, b.getF32Type(), layout);
  SmallVector<Expr> block = b.launch(
      {op.getBatch(), ceilDiv(op.getN(), columns), ceilDiv(op.getM(), kRows)},
      layout.getNumThreads());
  Expr batch = block[0], m = block[2] * kRows, n = block[1] * columns;

  Type element = op.getOperandType();
  auto getOperandType = [&](unsigned axis) {
    return DotOp::getOperandType(sumType, axis, kDepth, element, 1, kRun);
  };
  StagedOperand rows(b, op.getLhs(), {1, 2}, {kRows, kDepth}, {batch, m, 0},
                     kColumnAxis, kStages);
  auto addStep = [&](const Expr &step, Value stage,
                     ValueRange sum) -> SmallVector<Value> {
    Value rhs = evaluateExactly(b, op, getOperandType(kColumnAxis),
                                {batch, step * kDepth, n});
    Value zero = b.constant(0, b.getI32Type());
    Value lhs = ReadOp::create(b, getOperandType(kRowAxis), rows.getShared(),
                               stage, zero, zero);
    return {DotOp::create(b, lhs, rhs, sum[0], 1, kRun)};
  };
  Value sum = buildPipeline(b, {&rows}, ceilDiv(op.getK(), kDepth),
                            b.constant(0, sumType), addStep)[0];
  FreeOp::create(b, ValueRange{rows.getShared()});
  buildEpilogue(b, op.getEpilogue(), {1, 2}, {batch, m, n}, sum);
}
