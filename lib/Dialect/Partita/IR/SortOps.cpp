//===- SortOps.cpp - Sorting and top-k ------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/IR/OrderedKeys.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "partita/Dialect/Partita/IR/Directives.h"
#include "partita/Dialect/Partita/IR/IndexSpace.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"

using namespace mlir;
using namespace mlir::partita;

static int64_t getLastDim(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getRank() - 1;
}

/// The type of `count` positions in each line of `input` along `dim`.
static RankedTensorType getPositionsType(Value input, int64_t dim,
                                         const Expr &count) {
  SmallVector<Expr> sizes = getSizes(input);
  sizes[dim] = count;
  return withSizes(input.getType(), sizes,
                   IntegerType::get(input.getContext(), 64));
}

static SmallVector<SizeCondition> getCountConditions(const Expr &count,
                                                     const Expr &length) {
  return {{length - count,
           "takes " + count.str() + " of " + length.str() + " elements"}};
}

Value partita::buildOrderedKeys(TensorBuilder &b, Value input) {
  Type element = getElementTypeOrSelf(input);
  unsigned width = element.getIntOrFloatBitWidth();
  Type keyType = IntegerType::get(input.getContext(), std::max(width, 32U));
  if (element.isInteger())
    return b.cast(input, keyType);
  Value bits = b.bitcast(input, IntegerType::get(input.getContext(), width));
  Value largest =
      b.fullLike(bits, getIdentity(Combiner::Min, getElementTypeOrSelf(bits)));
  Value magnitude = b.map<AndOp>(bits, largest);
  Value number = b.select(b.compare(Comparison::Lt, bits, b.fullLike(bits, 0)),
                          b.map<NegOp>(magnitude), magnitude);
  return b.cast(
      b.select(b.compare(Comparison::Ne, input, input), largest, number),
      keyType);
}

/// The first `count` elements in order along `dim`, and their indices.
static SmallVector<Value> buildSorted(TensorBuilder &b, Value input,
                                      int64_t dim, bool descending,
                                      const Expr &count) {
  int64_t last = getLastDim(input);
  SmallVector<int64_t> permutation = getOrderWithDimLast(input, dim);
  Value keys = buildOrderedKeys(
      b, dim == last ? input : b.transpose(input, permutation));
  if (descending)
    keys = b.map<NotOp>(keys);
  Value order =
      b.create<ArgsortOp>(getPositionsType(keys, last, count), keys, count);
  if (dim != last)
    order = b.transpose(order, invertPermutationVector(permutation));
  return {b.takeAlong(input, dim, order), order};
}

//===----------------------------------------------------------------------===//
// SortOp
//===----------------------------------------------------------------------===//

LogicalResult SortOp::verify() {
  return verifyDims(*this, getDimAttr().getInt(),
                    getInput().getType().getRank());
}

LogicalResult SortOp::inferReturnTypes(MLIRContext *context,
                                       std::optional<Location>, Adaptor adaptor,
                                       SmallVectorImpl<Type> &types) {
  auto type = cast<RankedTensorType>(adaptor.getInput().getType());
  types.append({type, type.clone(IntegerType::get(context, 64))});
  return success();
}

SmallVector<Factor> SortOp::getFactors() {
  return getFactorsExcept(*this, getDimAttr().getInt());
}

SmallVector<Value> SortOp::decompose(TensorBuilder &b) {
  int64_t dim = getDimAttr().getInt();
  return buildSorted(b, getInput(), dim, getDescending(),
                     getSizes(getInput())[dim]);
}

//===----------------------------------------------------------------------===//
// TopKOp
//===----------------------------------------------------------------------===//

LogicalResult TopKOp::verify() {
  return verifyDims(*this, getDimAttr().getInt(),
                    getInput().getType().getRank());
}

LogicalResult TopKOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                       Adaptor adaptor,
                                       SmallVectorImpl<Type> &types) {
  Value input = adaptor.getInput();
  RankedTensorType indices = getPositionsType(
      input, adaptor.getDimAttr().getInt(), adaptor.getCount());
  types.append({indices.clone(getElementTypeOrSelf(input)), indices});
  return success();
}

SmallVector<SizeCondition> TopKOp::getSizeConditions() {
  return getCountConditions(getCount(), getSizes(getInput())[getDim()]);
}

SmallVector<Factor> TopKOp::getFactors() {
  return getFactorsExcept(*this, getDimAttr().getInt());
}

SmallVector<Value> TopKOp::decompose(TensorBuilder &b) {
  return buildSorted(b, getInput(), getDimAttr().getInt(), !getSmallest(),
                     getCount());
}

//===----------------------------------------------------------------------===//
// ArgsortOp
//===----------------------------------------------------------------------===//

LogicalResult ArgsortOp::verify() {
  if (getLastDim(getKeys()) < 0)
    return emitOpError("needs keys with at least one dimension");
  return success();
}

LogicalResult ArgsortOp::inferReturnTypes(MLIRContext *,
                                          std::optional<Location>,
                                          Adaptor adaptor,
                                          SmallVectorImpl<Type> &types) {
  Value keys = adaptor.getKeys();
  types.push_back(getPositionsType(keys, getLastDim(keys), adaptor.getCount()));
  return success();
}

SmallVector<SizeCondition> ArgsortOp::getSizeConditions() {
  return getCountConditions(getCount(), getSizes(getKeys()).back());
}

SmallVector<Factor> ArgsortOp::getFactors() {
  return getFactorsExcept(*this, getLastDim(getKeys()));
}

Access ArgsortOp::getAccess(OpOperand &, ArrayRef<Expr>, IndexSpace &space) {
  return space.accessAnywhere(getKeys(), /*isRepeated=*/false);
}

bool ArgsortOp::hasKernel(const TargetKernels &target) {
  return target.hasSort;
}

/// The rows of `keys` are sorted runs of `run` elements, of which each `ways`
/// merge into one; with no `ways`, all do. Gives each element's place in its
/// merged run, by bisecting all of that run's parts for the keys that precede
/// it. No element waits for another, so this is one kernel.
static Value buildRanks(TensorBuilder &b, Value keys, int64_t run,
                        std::optional<int64_t> ways) {
  SmallVector<Expr> grid = getSizes(keys);
  Expr length = grid[1], runs = ceilDiv(length, run);
  grid.push_back(ways ? min(runs, *ways) : runs);
  Value own = b.broadcast(keys, {0, 1}, grid);
  Value position = b.iotaLike(own, 1);
  auto number = [&](const Expr &value) { return b.sizeLike(position, value); };
  auto roundDown = [&](int64_t powerOfTwo) {
    return b.map<AndOp>(position, number(-powerOfTwo));
  };
  Value start = b.map<MulOp>(b.iotaLike(own, 2), number(run));
  if (ways)
    start = b.map<AddOp>(start, roundDown(run * *ways));
  auto getLastBefore = [&](Value end) {
    return b.map<SubOp>(b.map<MinOp>(end, number(length)), number(1));
  };
  Value before = getLastBefore(start);
  Value last = getLastBefore(b.map<AddOp>(start, number(run)));
  Value winsTies = b.compare(Comparison::Lt, start, position);

  Value found = before;
  for (int64_t step = run; step > 0; step /= 2) {
    Value probe = b.map<MinOp>(b.map<AddOp>(found, number(step)), last);
    Value other = b.takeAlong(keys, 1, probe);
    Value precedes = b.select(winsTies, b.compare(Comparison::Le, other, own),
                              b.compare(Comparison::Lt, other, own));
    found = b.select(precedes, probe, found);
  }
  found = b.select(b.compare(Comparison::Eq, start, roundDown(run)),
                   b.map<SubOp>(position, number(1)), found);
  return b.reduce(Combiner::Sum, b.map<SubOp>(found, before), 2);
}

/// Writes each element of a row to its place in a row of `length`, or drops it.
static Value buildPlaced(TensorBuilder &b, Value rows, Value places,
                         const Expr &length) {
  Value empty =
      b.full(withSizes(rows.getType(), {getSizes(rows)[0], length}), 0);
  return b.scatter(rows, empty, places, {0, ScatterOp::kIndexed});
}

/// A merge sort with few, wide rounds, since each takes launches. A round keeps
/// only as much of each run as may be among the first `count`.
SmallVector<Value> ArgsortOp::decompose(TensorBuilder &b) {
  constexpr int64_t kFirstWays = 128, kLaterWays = 16;
  constexpr int64_t kMaxOnlyWays = 1024, kMaxLastWays = 32;
  // These serve rows of a million well, and longer ones more slowly.
  constexpr int kRoundsIfSymbolic = 4;

  Bounds bounds = getSymbolBounds(*this);
  SmallVector<Expr> sizes = getSizes(getKeys());
  Expr length = sizes.pop_back_val();
  Value keys = b.reshape(getKeys(), {product(sizes), length});
  Value order = b.iotaLike(keys, 1);
  auto most = static_cast<int64_t>(llvm::PowerOf2Ceil(std::clamp<int64_t>(
      bounds.getInterval(getCount()).upper, 1, kMaxElements)));

  int64_t run = 1;
  for (int round = 1;; ++round) {
    if (bounds.isAtMost(length,
                        round == 1 ? kMaxOnlyWays : kMaxLastWays * run) ||
        (round == kRoundsIfSymbolic && !length.getConstant()))
      break;
    int64_t ways = round == 1 ? kFirstWays : kLaterWays, merged = run * ways;
    Value ranks = buildRanks(b, keys, run, ways);
    run = std::min(merged, most);
    auto number = [&](int64_t value) { return b.sizeLike(ranks, value); };
    Value runs = b.map<DivOp>(b.iotaLike(ranks, 1), number(merged));
    Value places = b.select(
        b.compare(Comparison::Lt, ranks, number(run)),
        b.map<AddOp>(b.map<MulOp>(runs, number(run)), ranks), number(-1));
    if (run < merged)
      length = floorDiv(length, merged) * run + min(mod(length, merged), run);
    keys = buildPlaced(b, keys, places, length);
    order = buildPlaced(b, order, places, length);
  }
  order =
      buildPlaced(b, order, buildRanks(b, keys, run, std::nullopt), getCount());
  return {b.reshape(order, getSizes(*this))};
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/SortOps.cpp.inc"

void PartitaDialect::addSortOps() {
  addOperations<
#define GET_OP_LIST
#include "partita/Dialect/Partita/IR/SortOps.cpp.inc"
      >();
}
