//===- Factors.cpp - The ways in which an op divides ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/Transforms/Factors.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::partita;

constexpr int64_t kNone = Factor::kNone;

static int64_t findPosition(ArrayRef<int64_t> list, int64_t value) {
  const auto *found = llvm::find(list, value);
  return found == list.end() ? kNone : found - list.begin();
}

/// The dimension of a reshape's input that starts the same run of elements.
static std::optional<int64_t> matchReshaped(ReshapeOp op, int64_t dim) {
  SmallVector<Expr> before = getSizes(op.getInput()), after = getSizes(op);
  Expr outer = product(ArrayRef(after).take_front(dim));
  for (auto [candidate, size] : llvm::enumerate(before))
    if (size != 1 && product(ArrayRef(before).take_front(candidate)) == outer)
      return candidate;
  return std::nullopt;
}

/// The dimension of `indexed` that follows `dim` of `shaped`: kNone if there is
/// none, and nothing if the two cannot be cut alike.
static std::optional<int64_t> matchFollower(ArrayRef<int64_t> follows,
                                            Value indexed, Value shaped,
                                            int64_t dim) {
  int64_t follower = findPosition(follows, dim);
  if (follower != kNone &&
      (llvm::count(follows, dim) > 1 ||
       getSizes(indexed)[follower] != getSizes(shaped)[dim]))
    return std::nullopt;
  return follower;
}

static std::optional<SmallVector<int64_t>> matchLoop(StructuredOp op,
                                                     int64_t loop) {
  SmallVector<int64_t> dims;
  for (auto [map, input] :
       llvm::zip(op.getIndexingMaps().getAsValueRange<AffineMapAttr>(),
                 op.getInputs())) {
    int64_t &found = dims.emplace_back(kNone);
    for (auto [dim, result, size] :
         llvm::enumerate(map.getResults(), getSizes(input))) {
      if (!result.isFunctionOfDim(loop))
        continue;
      if (found != kNone || !isa<AffineDimExpr>(result) ||
          size != op.getLoopSizes()[loop])
        return std::nullopt;
      found = static_cast<int64_t>(dim);
    }
  }
  return dims;
}

/// The operands' dimensions that run along `dim` of the result.
static std::optional<SmallVector<int64_t>> matchResultDim(Operation *op,
                                                          int64_t dim) {
  using Dims = std::optional<SmallVector<int64_t>>;
  SmallVector<int64_t> all(op->getNumOperands(), dim);
  int64_t last = cast<ShapedType>(op->getResult(0).getType()).getRank() - 1;
  auto allIf = [&](bool condition) { return condition ? Dims(all) : Dims(); };
  auto onlyFirst = [&](std::optional<int64_t> first) -> Dims {
    if (!first)
      return std::nullopt;
    all.assign(all.size(), kNone);
    all.front() = *first;
    return all;
  };
  auto onlyFirstIf = [&](bool condition) {
    return condition ? onlyFirst(dim) : Dims();
  };
  if (op->hasTrait<Pointwise>() || place::spansProcesses(op))
    return all;

  return TypeSwitch<Operation *, Dims>(op)
      .Case<FullOp, SizeOp, MaterializeOp, place::TransferOp>(
          [&](auto) { return all; })
      .Case<IotaOp, ConcatOp, ScanOp, SoftmaxOp>(
          [&](auto along) { return allIf(dim != along.getDimAttr().getInt()); })
      .Case([&](ReshapeOp reshape) {
        return onlyFirst(matchReshaped(reshape, dim));
      })
      .Case([&](TransposeOp transpose) {
        return onlyFirst(transpose.getPermutation()[dim]);
      })
      .Case([&](BroadcastOp broadcast) {
        int64_t source = findPosition(broadcast.getDims(), dim);
        bool isKept =
            source != kNone && getSizes(broadcast.getInput())[source] != 1;
        return onlyFirst(isKept ? source : kNone);
      })
      .Case<SliceOp, PadOp>([&](auto spaced) {
        return onlyFirstIf(
            spaced.getStarts()[dim] == 0 && spaced.getSteps()[dim] == 1 &&
            getSizes(spaced.getInput())[dim] == getSizes(spaced)[dim]);
      })
      .Case([&](GatherOp gather) {
        std::optional<int64_t> source =
            matchFollower(gather.getFollows(), gather.getSource(), gather, dim);
        all.front() = source.value_or(kNone);
        return allIf(source.has_value());
      })
      .Case([&](ScatterOp scatter) {
        int64_t followed = scatter.getFollows()[dim];
        all.assign(all.size(), followed);
        all[1] = dim;
        return allIf(followed != ScatterOp::kIndexed &&
                     matchFollower(scatter.getFollows(), scatter,
                                   scatter.getUpdates(), followed));
      })
      .Case([&](ReduceOp reduce) {
        int64_t source = dim;
        for (int64_t removed : reduce.getDims())
          source += removed <= source;
        return onlyFirst(source);
      })
      .Case([&](StructuredOp structured) { return matchLoop(structured, dim); })
      .Case([&](MatmulOp) {
        return SmallVector<int64_t>{dim == last ? kNone : dim,
                                    dim == last - 1 ? kNone : dim};
      })
      .Case([&](DequantizeOp dequantize) {
        all.assign({dim, kNone, dim, kNone});
        all.truncate(op->getNumOperands());
        return allIf(dequantize.codesHaveRows() && dequantize.scalesHaveRows());
      })
      .Case([&](ConvolutionOp) { return onlyFirstIf(dim == 0); })
      .Case<LayerNormOp, RmsNormOp>(
          [&](auto) { return onlyFirstIf(dim != last); })
      .Case<AttentionOp, AttentionLogSumExpOp, AttentionGradientOp>(
          [&](auto) { return allIf(dim < 2); })
      .Default(std::nullopt);
}

static SmallVector<Factor> getFactors(Operation *op) {
  SmallVector<Factor> factors;
  int64_t rank = cast<ShapedType>(op->getResult(0).getType()).getRank();
  for (int64_t dim = 0; dim < rank; ++dim)
    if (std::optional<SmallVector<int64_t>> dims = matchResultDim(op, dim))
      factors.push_back({*dims, dim});
  if (isa<MatmulOp>(op))
    factors.push_back({{rank - 1, rank - 2}, kNone});
  if (auto convolution = dyn_cast<ConvolutionOp>(op);
      convolution && convolution.getGroups() == 1)
    factors.push_back({{1, 1}, kNone});
  if (auto reduce = dyn_cast<ReduceOp>(op))
    for (int64_t dim : reduce.getDims())
      factors.push_back({{dim}, kNone, reduce.getCombiner()});
  return factors;
}

static std::optional<Factor>
findFactorIf(Operation *op, const Expr &total,
             function_ref<bool(const Factor &)> matches) {
  auto divides = [&](Value tensor, int64_t dim) {
    return dim == kNone || mod(getSizes(tensor)[dim], total) == 0;
  };
  for (const Factor &factor : getFactors(op))
    if (matches(factor) && divides(op->getResult(0), factor.resultDim) &&
        llvm::all_of_zip(op->getOperands(), factor.operandDims, divides))
      return factor;
  return std::nullopt;
}

std::optional<Factor> partita::findFactor(OpOperand &operand, int64_t dim,
                                          const Expr &total) {
  return findFactorIf(operand.getOwner(), total, [&](const Factor &factor) {
    return factor.operandDims[operand.getOperandNumber()] == dim;
  });
}

std::optional<Factor> partita::findFactor(OpResult result, int64_t dim,
                                          const Expr &total) {
  return findFactorIf(result.getOwner(), total, [&](const Factor &factor) {
    return factor.resultDim == dim;
  });
}

RankedTensorType partita::getPartType(Type whole, int64_t dim,
                                      const Expr &share, const Expr &total) {
  SmallVector<Expr> sizes = getSizes(whole);
  if (dim != kNone)
    sizes[dim] = floorDiv(sizes[dim], total) * share;
  return withSizes(whole, sizes);
}

bool partita::isCheapToDivide(Operation *op) {
  return isa_and_present<FullOp, SizeOp, IotaOp, ReshapeOp, TransposeOp,
                         BroadcastOp, CastOp, DequantizeOp>(op);
}

Value partita::cloneWith(OpBuilder &builder, Operation *op, ValueRange operands,
                         Type type) {
  Operation *clone = builder.clone(*op);
  clone->setOperands(operands);
  clone->getResult(0).setType(type);
  return clone->getResult(0);
}
