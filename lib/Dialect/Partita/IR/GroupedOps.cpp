//===- GroupedOps.cpp - Products of experts -------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/IR/Scratch.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"

using namespace mlir;
using namespace mlir::partita;

/// Whether each run of rows has a matrix of its own in `rhs`.
static bool hasMatrices(Value rhs) { return getSizes(rhs).size() == 3; }

LogicalResult GroupedMatmulOp::verify() {
  SmallVector<Expr> expected = {getSizes(getLhs())[1],
                                getSizes(getRhs()).back()};
  if (hasMatrices(getRhs()))
    expected.insert(expected.begin(), getSizes(getEnds())[0]);
  return verifyShape(*this, "right operand", getRhs(), expected);
}

LogicalResult GroupedMatmulOp::inferReturnTypes(MLIRContext *,
                                                std::optional<Location>,
                                                Adaptor adaptor,
                                                SmallVectorImpl<Type> &types) {
  Value lhs = adaptor.getLhs(), rhs = adaptor.getRhs();
  SmallVector<Expr> sizes = {getSizes(lhs)[0], getSizes(rhs).back()};
  if (!hasMatrices(rhs))
    sizes.insert(sizes.begin(), getSizes(adaptor.getEnds())[0]);
  types.push_back(withSizes(lhs.getType(), sizes));
  return success();
}

SmallVector<SizeCondition> GroupedMatmulOp::getSizeConditions() {
  return {{getSizes(getEnds())[0] - 1, "needs at least one run"}};
}

SmallVector<Factor> GroupedMatmulOp::getFactors() {
  constexpr int64_t kNone = Factor::kNone;
  if (hasMatrices(getRhs()))
    return {{{kNone, 2, kNone}, {1}}, {{1, 1, kNone}, {kNone}}};
  return {{{0, kNone, kNone}, {1}}, {{kNone, 1, kNone}, {2}}};
}

Expr GroupedMatmulOp::countOperations() {
  return product(getSizes(getLhs())) * getSizes(getRhs()).back() * 2;
}

Expr GroupedMatmulOp::countBytesRead(Value source) {
  SmallVector<Expr> sizes = getSizes(source);
  if (sizes.size() == 3 && sizes[0] == getSizes(getEnds())[0])
    sizes[0] = min(sizes[0], getSizes(getLhs())[0]);
  return getByteSize(withSizes(source.getType(), sizes));
}

//===----------------------------------------------------------------------===//
// Decomposition
//===----------------------------------------------------------------------===//

/// The run that holds each of `places`, or the last one.
static Value buildRunOf(TensorBuilder &b, Value places, Value ends) {
  SmallVector<Expr> grid = {getSizes(places)[0], getSizes(ends)[0]};
  Value isPassed = b.compare(Comparison::Ge, b.broadcast(places, 0, grid),
                             b.broadcast(ends, 1, grid));
  Value passed =
      b.reduce(Combiner::Sum, b.cast(isPassed, getElementTypeOrSelf(ends)), 1);
  return b.map<MinOp>(passed, b.sizeLike(passed, grid[1] - 1));
}

static Value buildIsInRun(TensorBuilder &b, Value places, Value ends) {
  Value end = b.slice(ends, 0, getSizes(ends)[0] - 1, 1);
  return b.compare(Comparison::Lt, places,
                   b.broadcast(end, 0, getSizes(places)));
}

namespace {
/// Runs of rows, each padded to whole blocks. Only the device knows where the
/// runs end, so there are as many blocks as any runs could need.
struct Blocks {
  /// A run of average length fills `perRun` blocks, and padding adds at most
  /// one.
  Blocks(TensorBuilder &b, const Expr &rows, Value runEnds, int64_t perRun);

  Expr height, count;
  /// For each run: its end, and how far padding moves its rows.
  Value ends, shifts;
  /// The run of each block.
  Value owners;
  /// For each row of each block: the row that it shows, and whether it is one.
  Value sources, isFilled;
};
} // namespace

Blocks::Blocks(TensorBuilder &b, const Expr &rows, Value runEnds,
               int64_t perRun)
    : ends(b.cast(runEnds, IntegerType::get(runEnds.getContext(), 64))) {
  Expr runs = getSizes(ends)[0];
  Bounds bounds = getSymbolBounds(runEnds.getParentRegion()->getParentOp());
  height = bounds.simplify(max(ceilDiv(rows, runs * perRun), 1));
  count = bounds.simplify(min(rows, runs * (perRun + 1)));
  auto number = [&](const Expr &value) { return b.sizeLike(ends, value); };

  Value starts = b.create<PadOp>(ends.getType(), ends,
                                 b.full(withSizes(ends.getType(), {}), 0),
                                 SmallVector<Expr>{1}, SmallVector<int64_t>{1});
  Value lengths = b.map<SubOp>(ends, starts);
  Value isValid = b.map<AndOp>(b.compare(Comparison::Ge, lengths, number(0)),
                               b.compare(Comparison::Le, ends, number(rows)));
  lengths =
      b.create<AssertOp>(ends.getType(), isValid, lengths,
                         "a run ends before it starts, or beyond the rows");
  Value counts =
      b.map<DivOp>(b.map<AddOp>(lengths, number(height - 1)), number(height));
  Value blockEnds = b.create<ScanOp>(ends.getType(), Combiner::Sum, counts, 0);
  shifts = b.map<SubOp>(
      b.map<MulOp>(b.map<SubOp>(blockEnds, counts), number(height)), starts);

  owners = buildRunOf(b, b.iota(ends, count), blockEnds);
  auto ofOwner = [&](Value ofRuns) {
    return b.broadcast(b.takeRows(ofRuns, owners), 0, {count, height});
  };
  sources =
      b.map<SubOp>(b.reshape(b.iota(ends, count * height), {count, height}),
                   ofOwner(shifts));
  isFilled = b.compare(Comparison::Lt, sources, ofOwner(ends));
  sources = b.map<MinOp>(sources, b.sizeLike(sources, rows - 1));
}

/// `tensor`, with zeros in the rows that are not `kept`.
static Value keepRows(TensorBuilder &b, Value kept, Value tensor) {
  return b.select(
      b.spread(kept, cast<ShapedType>(kept.getType()).getRank(), tensor),
      tensor, b.fullLike(tensor, 0));
}

/// Blocks of one row need no padding, and so none of the tables that place it.
/// Nothing checks the ends.
static Value multiplyRowByRow(TensorBuilder &b, GroupedMatmulOp op) {
  SmallVector<Expr> lhs = getSizes(op.getLhs());
  Value ends = b.cast(op.getEnds(), b.getBuilder().getI64Type());
  Value row = b.iota(ends, lhs[0]);
  Value products = b.matmul(b.reshape(op.getLhs(), {lhs[0], 1, lhs[1]}),
                            b.takeRows(op.getRhs(), buildRunOf(b, row, ends)),
                            op.getType().getElementType());
  return keepRows(b, buildIsInRun(b, row, ends),
                  b.reshape(products, getSizes(op)));
}

static Value multiplyByOwnMatrices(TensorBuilder &b, GroupedMatmulOp op) {
  // Taller blocks read the matrices less often, but pad more.
  constexpr int64_t kBlocksPerRun = 2;
  SmallVector<Expr> sizes = getSizes(op);
  if (isUnchecked(op->getParentOp()) &&
      getSymbolBounds(op).isAtMost(sizes[0],
                                   getSizes(op.getEnds())[0] * kBlocksPerRun))
    return multiplyRowByRow(b, op);
  Blocks blocks(b, sizes[0], op.getEnds(), kBlocksPerRun);
  Value products = b.matmul(b.takeRows(op.getLhs(), blocks.sources),
                            b.takeRows(op.getRhs(), blocks.owners),
                            op.getType().getElementType());
  products = b.reshape(products, {blocks.count * blocks.height, sizes[1]});

  Value row = b.iota(blocks.ends, sizes[0]);
  Value isUsed = buildIsInRun(b, row, blocks.ends);
  Value shifts = b.takeRows(blocks.shifts, buildRunOf(b, row, blocks.ends));
  Value places =
      b.select(isUsed, b.map<AddOp>(row, shifts), b.fullLike(row, 0));
  return keepRows(b, isUsed, b.takeRows(products, places));
}

static Value multiplyWithinRuns(TensorBuilder &b, GroupedMatmulOp op) {
  // Each block gives a whole matrix, so few are better.
  Blocks blocks(b, getSizes(op.getRhs())[0], op.getEnds(), /*perRun=*/1);
  auto takeBlocks = [&](Value rows) {
    return keepRows(b, blocks.isFilled, b.takeRows(rows, blocks.sources));
  };
  Value lhs = takeBlocks(b.transpose(op.getLhs(), {1, 0}));
  Value rhs = takeBlocks(op.getRhs());
  Type wide = getAccumulatorType(op.getType().getElementType());
  Value products = b.matmul(b.transpose(lhs, {0, 2, 1}), rhs, wide);
  Value owners = b.broadcast(blocks.owners, 0, getSizes(products));
  return b.scatter(products, b.full(op.getType().clone(wide), 0), owners,
                   {ScatterOp::kIndexed, 1, 2}, /*accumulate=*/true);
}

/// One batched product serves all runs, and reads each block's matrix in place.
SmallVector<Value> GroupedMatmulOp::decompose(TensorBuilder &b) {
  if (product(getSizes(getLhs())) == 0)
    return {b.full(getType(), 0)};
  return {hasMatrices(getRhs()) ? multiplyByOwnMatrices(b, *this)
                                : multiplyWithinRuns(b, *this)};
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/GroupedOps.cpp.inc"

void PartitaDialect::addGroupedOps() {
  addOperations<
#define GET_OP_LIST
#include "partita/Dialect/Partita/IR/GroupedOps.cpp.inc"
      >();
}
