//===- QuantizedMatmul.cpp - Products with a quantised operand ------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The codes go from global memory straight into the registers of a dot's
// operand. Any order along the depth will do if both operands agree on it, so
// each thread takes adjacent codes, with one wide load. With few rows there are
// too few columns to occupy a GPU, so a block's warps share the depth as well.

#include "Conversion/KernelToTile/Roots.h"
#include "Conversion/KernelToTile/Staging.h"
#include "Dialect/Kernel/IR/QuantizedOperand.h"
#include "Dialect/Tile/IR/Distribution.h"
#include "Dialect/Tile/IR/PairUnit.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::tile;

/// The adjacent codes that a thread takes.
static constexpr int64_t kWideRun = 32;
/// The lanes that share a column's depth in an operand of tensor cores.
static constexpr int64_t kDepthLanes = 4;
/// What a warp takes of the depth in a step, when there are few rows.
static constexpr int64_t kPartDepth = kDepthLanes * kWideRun;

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

static SmallVector<Value> getTiles(Window &window, ValueRange scalars) {
  return llvm::map_to_vector(
      scalars, [&](Value scalar) { return window.getTile(scalar); });
}

/// Whether the first step takes an integer off the entries.
static bool hasWholeZero(const kernel::QuantizedOperand &quantized) {
  return !quantized.steps.empty() &&
         isa<arith::SubFOp>(quantized.steps.front()) &&
         quantized.terms.front().getDefiningOp<arith::SIToFPOp>();
}

/// Whether the steps from `first` on only scale, and do so alike for `length`
/// codes.
static bool onlyScales(const kernel::QuantizedOperand &quantized, size_t first,
                       int64_t length) {
  return quantized.runLength >= length && quantized.terms.size() > first &&
         llvm::none_of(llvm::drop_begin(quantized.steps, first),
                       llvm::IsaPred<arith::AddFOp, arith::SubFOp>);
}

namespace {
/// A tile of the right operand, whose depth runs along `depthAxis`.
class CodeTile {
public:
  CodeTile(BlockBuilder &b, kernel::MatmulOp op, Type type, unsigned depthAxis,
           ArrayRef<Expr> origin)
      : b(b), op(op), quantized(*matchRhs(op)), type(type),
        depthAxis(depthAxis), origin(origin),
        codes(quantized.decode.getCodes()),
        access(
            open(DecodeOp::getLongestRun(codes), quantized.decode.getIndices())
                .getAccess(quantized.decode)) {}

  Value getEntries() { return buildDecode(b, codes, access, b.getF32Type()); }
  /// Gives zeros beyond the depth.
  Value getElements();

  bool hasPairs() const {
    return DecodeOp::canDecodePairs(codes.encoding, access.run[depthAxis]);
  }
  /// The elements in half the instructions, with the scales and shifts rounded
  /// to their type; or, unless `isScaled`, the entries less a whole zero, times
  /// `getPairUnit`.
  Value getPairs(bool isScaled);

private:
  /// Evaluates what `needed` takes, with runs no longer than `longest`.
  Window open(int64_t longest, ValueRange needed);

  BlockBuilder &b;
  kernel::MatmulOp op;
  kernel::QuantizedOperand quantized;
  Type type;
  unsigned depthAxis;
  SmallVector<Expr> origin;
  Codes codes;
  Access access;
};
} // namespace

Window CodeTile::open(int64_t longest, ValueRange needed) {
  int64_t held = Distribution(type).getRunLength(depthAxis);
  Window window(b, getTiling(type, depthAxis, std::min(held, longest)),
                op.getRhs(), {1 + depthAxis, 2 - depthAxis}, origin);
  for (Operation *scalar : kernel::getOpsFor(op.getRhs(), needed))
    window.evaluate(*scalar);
  return window;
}

Value CodeTile::getElements() {
  Value entries = getEntries();
  Window window = open(quantized.runLength, quantized.terms);
  Value tile = quantized.apply(b, entries, getTiles(window, quantized.terms));
  return window.fillBeyond(tile, b.constant(0, quantized.element),
                           Axes().set(depthAxis));
}

Value CodeTile::getPairs(bool isScaled) {
  Window window = open(quantized.runLength, quantized.terms);
  SmallVector<Value> terms = getTiles(window, quantized.terms);
  Value zero = hasWholeZero(quantized) ? terms.front() : nullptr;
  kernel::QuantizedOperand::Affine affine;
  if (isScaled)
    affine = quantized.compose(b, terms, zero ? 1 : 0);
  auto &[scale, shift] = affine;
  // A shift that is small beside the elements loses less to rounding.
  Codes centred = codes;
  if (scale && shift && !zero && codes.encoding.bias == 0 &&
      codes.encoding.kind == Encoding::Kind::Unsigned) {
    centred.encoding.bias = 1 << (codes.encoding.bits - 1);
    shift = b.apply<math::FmaOp>(
        scale,
        b.constant(static_cast<double>(centred.encoding.bias), b.getF32Type()),
        shift);
  }
  std::array<Value, 3> halves = {zero, scale, shift};
  for (Value &term : halves)
    if (term)
      term = b.convert(window.fillBeyond(term, b.constant(0, b.getF32Type()),
                                         Axes().set(depthAxis)),
                       quantized.element);
  if (!isScaled)
    halves[1] = b.constant(getPairUnit(quantized.element), type);
  return buildDecode(b, centred, access, quantized.element, halves);
}

int64_t tile::getMaxQuantizedVectors(kernel::MatmulOp op) {
  if (!DotOp::usesTensorCores(op.getOperandType()))
    return kMaxVectors;
  // A table's entries are f32 anyway, and a run of them may be scaled as a sum.
  kernel::QuantizedOperand quantized = *matchRhs(op);
  return quantized.decode.getTable() && onlyScales(quantized, 0, kWideRun) ? 1
                                                                           : 0;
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
      CodeTile tile(b, op, getOperandType(kColumnAxis), kRowAxis,
                    {batch, k, n});
      Value scales, codes;
      if (onlyScales(*matchRhs(op), 0, kWideRun)) {
        scales =
            evaluateScales(b, op, sumType, batch, floorDiv(k, kWideRun), n);
        codes = tile.getEntries();
      } else {
        scales = b.constant(1, sumType);
        codes = b.convert(tile.getElements(), f32);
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

/// Evaluates the rows as the columns of `type`, with zeros beyond the depth.
static Value evaluateRows(BlockBuilder &b, kernel::MatmulOp op, Type type,
                          ArrayRef<Expr> origin) {
  Window window(b, getTiling(type, kRowAxis, kWideRun), op.getLhs(), {2, 1},
                origin);
  Value tile = window.evaluate(op.getLhs());
  return window.fillBeyond(tile, b.constant(0, getElementTypeOrSelf(tile)),
                           Axes().set(kRowAxis));
}

/// Returns the scale for each row of `sumType`, which has the `columns` from
/// `origin` on for each part of the depth in turn.
static Value evaluatePartScales(BlockBuilder &b, kernel::MatmulOp op,
                                Type sumType, int64_t columns,
                                ArrayRef<Expr> origin) {
  kernel::QuantizedOperand quantized = *matchRhs(op);
  Window window(b, getTiling(sumType, kRowAxis, 1));
  Expr row = window.open(kRowAxis, 0, std::nullopt);
  // A tile that reaches beyond an extent repeats the last scales.
  auto clamp = [](const Expr &index, const Expr &extent, int64_t size,
                  int64_t step) {
    return extent.getKnownDivisor() % size == 0 ? index
                                                : min(index, extent - step);
  };
  Expr k = origin[1] + floorDiv(row, columns) * kPartDepth;
  int64_t depth = getShape(sumType).row / columns * kPartDepth;
  window.bindIndices(
      op.getRhs(),
      {origin[0], clamp(k, op.getK(), depth, kPartDepth),
       clamp(origin[2] + mod(row, columns), op.getN(), columns, 1)});
  for (Operation *scalar : kernel::getOpsFor(op.getRhs(), quantized.terms))
    window.evaluate(*scalar);
  return quantized
      .compose(b, getTiles(window, quantized.terms), hasWholeZero(quantized))
      .scale;
}

/// The product is transposed, since an instruction takes twice as much of its
/// left operand as of its right one.
void tile::buildQuantizedFewRows(BlockBuilder &b, kernel::MatmulOp op) {
  constexpr int64_t kFewestBlocks = 96, kMostParts = 8;
  // Where the rows vary, a block takes a middling number of them.
  int64_t most = b.getBounds().getInterval(op.getM()).upper;
  int64_t rows = op.getM().getConstant() ? kMaxQuantizedFewRows : 16;
  rows = roundUpSide(std::min(most, rows), DotOp::kMmaShape[1], rows);
  // Each block reads all of the rows, so wider blocks read them less often.
  int64_t columns =
      b.estimate(op.getBatch() * op.getN()) < 32 * kFewestBlocks ? 16 : 32;
  int64_t numParts = chooseNumParts(b, op, kPartDepth, 1, kMostParts);
  int64_t depth = numParts * kPartDepth;
  auto steps = llvm::to_vector(DotOp::kMmaLanes);
  for (int64_t part = 1; part < numParts; part *= 2)
    steps.push_back({part * columns, 0});
  LayoutAttr layout = LayoutAttr::get(b.getContext(), steps);
  RankedTensorType sumType =
      getTileType({numParts * columns, rows}, b.getF32Type(), layout);
  SmallVector<Expr> block = b.launch(
      {op.getBatch(), ceilDiv(op.getN(), columns), ceilDiv(op.getM(), rows)},
      layout.getNumThreads());
  Expr batch = block[0], m = block[2] * rows, n = block[1] * columns;

  kernel::QuantizedOperand quantized = *matchRhs(op);
  bool fitsHalves = quantized.encoding.kind == Encoding::Kind::E4M3 ||
                    quantized.encoding.kind == Encoding::Kind::E5M2;
  Value zeros = b.constant(0, sumType);
  auto addStep = [&](const Expr &step, ValueRange sum) -> SmallVector<Value> {
    auto getType = [&](unsigned axis) {
      return DotOp::getOperandType(sumType, axis, depth, op.getOperandType(),
                                   numParts, kWideRun);
    };
    SmallVector<Expr> origin = {batch, step * depth, n};
    CodeTile tile(b, op, getType(kRowAxis), kColumnAxis, origin);
    bool scalesSums =
        tile.hasPairs()
            ? onlyScales(quantized, hasWholeZero(quantized), kPartDepth)
            : fitsHalves && onlyScales(quantized, 0, kPartDepth);
    Value codes;
    if (tile.hasPairs())
      codes = tile.getPairs(!scalesSums);
    else if (scalesSums)
      codes = b.convert(tile.getEntries(), quantized.element);
    else
      codes = tile.getElements();
    Value inputs =
        evaluateRows(b, op, getType(kColumnAxis), {batch, m, step * depth});
    Value product = DotOp::create(b, codes, inputs, scalesSums ? zeros : sum[0],
                                  numParts, kWideRun);
    if (!scalesSums)
      return {product};
    Value scales = evaluatePartScales(b, op, sumType, columns, origin);
    if (tile.hasPairs())
      scales = b.apply<arith::MulFOp>(
          scales,
          b.constant(1 / getPairUnit(quantized.element), b.getF32Type()));
    return {b.apply<math::FmaOp>(product, scales, sum[0])};
  };
  // Two steps at once have 32 KB of 4-bit codes on their way to a block.
  bool isUnrolled = rows < kMaxQuantizedFewRows &&
                    op.getK().getKnownDivisor() % (2 * depth) == 0;
  auto addSteps = [&](const Expr &step, ValueRange sum) {
    return isUnrolled ? addStep((2 * step) + 1, addStep(2 * step, sum))
                      : addStep(step, sum);
  };
  Value sum = b.loop(ceilDiv(op.getK(), isUnrolled ? 2 * depth : depth), zeros,
                     addSteps)[0];
  buildEpilogue(b, op.getEpilogue(), {2, 1}, {batch, m, n}, sum, numParts);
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
    Value rhs = CodeTile(b, op, getOperandType(kColumnAxis), kRowAxis,
                         {batch, step * kDepth, n})
                    .getElements();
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
