//===- SplitAttention.cpp - Spreads few queries over a GPU ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Kernel/IR/Access.h"
#include "Dialect/Kernel/IR/Symbols.h"
#include "Dialect/Kernel/IR/Visibility.h"
#include "Dialect/Kernel/Transforms/Reindex.h"
#include "Dialect/Schedule/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

namespace mlir::partita::schedule {
#define GEN_PASS_DEF_SPLITATTENTIONPASS
#include "Dialect/Schedule/Transforms/Passes.h.inc"
} // namespace mlir::partita::schedule

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::schedule;

/// The queries of one block, and the keys of one of its steps.
constexpr int64_t kMaxQueries = 64, kKeysPerStep = 64;
/// Two for each multiprocessor of a large GPU.
constexpr int64_t kEnoughBlocks = 256;
/// Up to this, one block is through the keys before a second kernel starts.
constexpr int64_t kMaxUnsplitKeys = 256;
constexpr int64_t kFewestKeysInPart = 128, kMaxParts = 32;
/// Keeps each row of the parts on whole sectors.
constexpr int64_t kRowAlignment = 8;

static Expr var(unsigned position) { return Expr::variable(position); }

/// Gives the empty `to` a block like that of `from`, and a builder in it.
static ImplicitLocOpBuilder open(Region &to, Region &from) {
  Type last = from.getArguments().back().getType();
  return ImplicitLocOpBuilder::atBlockEnd(
      from.getLoc(),
      kernel::addScalarBlock(to, last.isIndex() ? Type() : last));
}

/// Makes `to` the region `from` at other indices. Where `slack` is negative, it
/// reads nothing and yields `filler`.
static void rebuild(Region &to, Region &from, ArrayRef<Expr> indices,
                    const Expr &slack = 0, double filler = 0) {
  if (from.empty())
    return;
  ImplicitLocOpBuilder b = open(to, from);
  size_t rank = kernel::getIndexExtents(to).size();
  kernel::Reindexer point(b, to.getArguments().take_front(rank));
  Value isInside = point.compare(slack);
  Value result = point.clone(from, indices.take_front(rank),
                             to.getArguments().drop_front(rank), isInside);
  if (isInside)
    result = arith::SelectOp::create(
        b, isInside, result,
        arith::ConstantOp::create(b, b.getFloatAttr(result.getType(), filler)));
  kernel::YieldOp::create(b, result);
}

//===----------------------------------------------------------------------===//
// Heads that share their keys
//===----------------------------------------------------------------------===//

/// Whether each `count` adjacent heads of `region` are the same.
static bool repeatsHeads(Region &region, int64_t count) {
  Value head = region.getArgument(1);
  return llvm::all_of(head.getUsers(), [&](Operation *user) {
    return llvm::TypeSwitch<Operation *, bool>(user)
        .Case<kernel::LoadOp, kernel::DecodeOp, kernel::IndexOp>([&](auto op) {
          return kernel::getBounds(op, op.getIndices())
              .analyzeRun(op.getExpr(),
                          llvm::find(op.getIndices(), head) -
                              op.getIndices().begin(),
                          count)
              .isUniform();
        })
        .Default(false);
  });
}

/// The most heads that share keys and values, and whose queries fit a block.
static int64_t countSharingHeads(kernel::AttentionOp op, int64_t queries) {
  int64_t heads = op.getHeads().getConstant().value_or(1);
  for (int64_t count = std::min(heads, kMaxQueries / queries); count > 1;
       --count)
    if (heads % count == 0 && repeatsHeads(op.getKey(), count) &&
        repeatsHeads(op.getValue(), count))
      return count;
  return 1;
}

/// Makes each `count` heads the queries of one.
static kernel::AttentionOp packHeads(kernel::AttentionOp op, int64_t count) {
  SmallVector<Expr> extents(op.getExtents());
  Expr queries = op.getQueries();
  extents[1] = floorDiv(extents[1], count);
  extents[2] = queries * count;
  OpBuilder builder(op);
  auto packed = kernel::AttentionOp::create(builder, op.getLoc(), extents);

  SmallVector<Expr> ofKeys = {var(0), var(1) * count, var(2), var(3)};
  SmallVector<Expr> ofQueries = {var(0),
                                 var(1) * count + floorDiv(var(2), queries),
                                 mod(var(2), queries), var(3)};
  for (auto [to, from] :
       llvm::zip_equal(packed->getRegions(), op->getRegions()))
    rebuild(to, from,
            &from == &op.getKey() || &from == &op.getValue() ? ofKeys
                                                             : ofQueries);
  op.erase();
  return packed;
}

//===----------------------------------------------------------------------===//
// Stretches of the keys
//===----------------------------------------------------------------------===//

static int64_t chooseNumParts(kernel::AttentionOp op) {
  Bounds bounds = kernel::getBounds(op->getParentOfType<kernel::FuncOp>());
  int64_t blocks = bounds.getInterval(op.getBatch() * op.getHeads()).lower;
  int64_t keys = bounds.getInterval(op.getKeys()).upper;
  if (keys <= kMaxUnsplitKeys)
    return 1;
  return std::min({kEnoughBlocks / std::max<int64_t>(blocks, 1),
                   keys / kFewestKeysInPart, kMaxParts});
}

namespace {
/// What passes between the two kernels: `[batch, heads, parts, queries,
/// width]`. A row holds the output for one stretch, its greatest score and its
/// total.
struct Parts {
  Parts(kernel::AttentionOp op, int64_t count)
      : count(count), valueSize(op.getValueSize()),
        element(getAccumulatorType(op.getOperandType())),
        sizes{op.getBatch(), op.getHeads(), count, op.getQueries(),
              ceilDiv(valueSize + 2, kRowAlignment) * kRowAlignment} {}

  /// `head` counts the batch too.
  Expr locate(const Expr &head, const Expr &part, const Expr &query,
              const Expr &column) const {
    return ((head * count + part) * sizes[3] + query) * sizes[4] + column;
  }

  int64_t count, valueSize;
  Type element;
  SmallVector<Expr> sizes;
};
} // namespace

/// Replaces `op` by an attention whose batch counts its heads too, and whose
/// heads are the parts.
static void attendToParts(kernel::AttentionOp op, const Parts &parts,
                          Value buffer) {
  Expr stretch =
      ceilDiv(op.getKeys(), parts.count * kKeysPerStep) * kKeysPerStep;
  OpBuilder builder(op);
  auto own = kernel::AttentionOp::create(
      builder, op.getLoc(),
      SmallVector<Expr>{op.getBatch() * op.getHeads(), parts.count,
                        op.getQueries(), stretch, op.getHeadSize(),
                        op.getValueSize()});

  Expr batch = floorDiv(var(0), op.getHeads()),
       head = mod(var(0), op.getHeads());
  auto getKey = [&](unsigned index) { return var(1) * stretch + var(index); };
  Expr last = op.getKeys() - 1;
  rebuild(own.getQuery(), op.getQuery(), {batch, head, var(2), var(3)});
  rebuild(own.getKey(), op.getKey(), {batch, head, getKey(2), var(3)},
          last - getKey(2));
  rebuild(own.getValue(), op.getValue(), {batch, head, getKey(2), var(3)},
          last - getKey(2));
  rebuild(own.getScore(), op.getScore(), {batch, head, var(2), getKey(3)},
          last - getKey(3), -INFINITY);

  auto storeArguments = [&](Region &region, const Expr &firstColumn) {
    auto b = ImplicitLocOpBuilder::atBlockEnd(
        op.getLoc(), kernel::addScalarBlock(region, parts.element));
    size_t rank = kernel::getIndexExtents(region).size();
    kernel::Reindexer point(b, region.getArguments().take_front(rank));
    Expr column = firstColumn;
    for (Value value : region.getArguments().drop_front(rank)) {
      point.store(value, buffer, parts.locate(var(0), var(1), var(2), column));
      column = column + 1;
    }
    kernel::YieldOp::create(b);
  };
  storeArguments(own.getEpilogue(), var(3));
  storeArguments(own.getStatistics(), parts.valueSize);
  op.erase();
}

/// Replaces `op` by a reduction, in which each part counts as much as its share
/// of the whole softmax's divisor. One logarithm would not do: a mask of the
/// least float would absorb the total.
static void combineParts(kernel::AttentionOp op, const Parts &parts,
                         Value buffer) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto rows =
      kernel::RowsOp::create(b, kernel::getIndexExtents(op.getEpilogue()));
  Block *row = kernel::addScalarBlock(rows.getRegion());
  b.setInsertionPointToStart(row);

  using Read = function_ref<Value(const Expr &column)>;
  auto reduce = [&](Combiner combiner, function_ref<Value(Read)> getTerm) {
    auto reduction = kernel::ReduceOp::create(b, parts.element, combiner,
                                              SmallVector<Expr>{parts.count});
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(kernel::addScalarBlock(reduction.getRegion()));
    SmallVector<Value> indices(row->getArguments());
    indices.push_back(reduction.getRegion().getArgument(0));
    kernel::Reindexer point(b, indices);
    kernel::YieldOp::create(b, getTerm([&](const Expr &column) {
                              return point.load(
                                  buffer,
                                  parts.locate(var(0) * op.getHeads() + var(1),
                                               var(4), var(2), column));
                            }));
    return reduction.getResult();
  };
  // This keeps a row that is wholly hidden at zero.
  auto replace = [&](Value value, double before, double after) -> Value {
    auto constant = [&](double number) -> Value {
      return arith::ConstantOp::create(b,
                                       b.getFloatAttr(parts.element, number));
    };
    Value isBefore = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, value,
                                           constant(before));
    return arith::SelectOp::create(b, isBefore, constant(after), value);
  };

  Value greatest =
      reduce(Combiner::Max, [&](Read read) { return read(parts.valueSize); });
  Value base = replace(greatest, -INFINITY, 0);
  auto getShare = [&](Read read) -> Value {
    Value decay = math::ExpOp::create(
        b, arith::SubFOp::create(b, read(parts.valueSize), base));
    return arith::MulFOp::create(b, decay, read(parts.valueSize + 1));
  };
  Value sum = reduce(Combiner::Sum, [&](Read read) -> Value {
    Value output = read(var(3));
    return arith::MulFOp::create(b, output, getShare(read));
  });
  Value total = reduce(Combiner::Sum, getShare);
  Value output = arith::DivFOp::create(b, sum, replace(total, 0, 1));

  kernel::Reindexer point(b, row->getArguments());
  point.clone(op.getEpilogue(), {var(0), var(1), var(2), var(3)}, output);
  if (!op.getStatistics().empty())
    point.clone(op.getStatistics(), {var(0), var(1), var(2)}, {greatest, total},
                point.compare(-var(3)));
  kernel::YieldOp::create(b);
  op.erase();
}

/// Drops the `inputs` that `func` does not use, and its symbols likewise.
static void prune(kernel::FuncOp func, SmallVectorImpl<Value> &inputs) {
  for (size_t index = inputs.size(); index-- > 0;) {
    if (!func.getBuffers()[index].use_empty())
      continue;
    func.getBody()->eraseArgument(index);
    inputs.erase(inputs.begin() + index);
  }
  kernel::dropUnusedSymbols(func);
}

/// Puts a dispatch of the parts ahead of `dispatch`, which then combines them.
static void splitKeys(DispatchOp dispatch, kernel::FuncOp func, int64_t count,
                      SymbolTable &symbols) {
  auto getRoot = [](kernel::FuncOp kernel) {
    return cast<kernel::AttentionOp>(kernel.getRoot());
  };
  Parts parts(getRoot(func), count);
  Type bufferType = MemRefType::get(ShapedType::kDynamic, parts.element);
  Location loc = dispatch.getLoc();
  unsigned numInputs = dispatch.getInputs().size();

  kernel::FuncOp first = func.clone();
  unsigned numWritten = first.getBuffers().size() - numInputs;
  attendToParts(getRoot(first), parts,
                first.getBody()->addArgument(bufferType, loc));
  first.getBody()->eraseArguments(numInputs, numWritten);
  SmallVector<Value> inputs(dispatch.getInputs());
  prune(first, inputs);
  first.setSymName("attention_parts_kernel");
  OpBuilder builder(dispatch);
  auto like = cast<RankedTensorType>(dispatch.getResult(0).getType());
  auto before = DispatchOp::create(
      builder, loc,
      TypeRange(withSizes(like.clone(parts.element), parts.sizes)),
      FlatSymbolRefAttr::get(symbols.insert(first, func->getIterator())),
      inputs,
      /*into=*/ValueRange(), /*checks=*/nullptr, /*undoes=*/nullptr);

  combineParts(getRoot(func), parts,
               func.getBody()->insertArgument(numInputs, bufferType, loc));
  inputs = dispatch.getInputs();
  inputs.push_back(before.getResult(0));
  prune(func, inputs);
  dispatch.getInputsMutable().assign(inputs);
}

static bool hasFewQueries(kernel::FuncOp func) {
  auto op = dyn_cast<kernel::AttentionOp>(func.getRoot());
  if (!op || !op.hasValues() || !llvm::hasSingleElement(*func.getBody()))
    return false;
  int64_t queries = op.getQueries().getConstant().value_or(0);
  // Under a causal mask without a cache, few queries see few keys.
  return queries > 0 && queries <= kMaxQueries &&
         kernel::Visibility(op.getScore()).endColumn != var(2) + 1;
}

namespace {
struct SplitAttention final
    : schedule::impl::SplitAttentionPassBase<SplitAttention> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    llvm::MapVector<Operation *, SmallVector<DispatchOp, 1>> users;
    getOperation().walk([&](DispatchOp dispatch) {
      auto func = symbols.lookup<kernel::FuncOp>(dispatch.getKernel());
      if (func && dispatch.getInto().empty() && hasFewQueries(func))
        users[func].push_back(dispatch);
    });

    for (auto &[kernel, dispatches] : users) {
      auto func = cast<kernel::FuncOp>(kernel);
      auto op = cast<kernel::AttentionOp>(func.getRoot());
      if (int64_t count = countSharingHeads(op, *op.getQueries().getConstant());
          count > 1)
        op = packHeads(op, count);
      // Fusion gives each dispatch a kernel of its own.
      if (int64_t count = chooseNumParts(op);
          count > 1 && dispatches.size() == 1)
        splitKeys(dispatches.front(), func, count, symbols);
    }
  }
};
} // namespace
