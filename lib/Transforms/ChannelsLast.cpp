//===- ChannelsLast.cpp - Interleaves the channels of images --------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Transforms/Frozen.h"
#include "Transforms/Passes.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"

namespace mlir::partita {
#define GEN_PASS_DEF_CHANNELSLASTPASS
#include "Transforms/Passes.h.inc"
} // namespace mlir::partita

using namespace mlir;
using namespace mlir::partita;

constexpr int64_t kChannelDim = 1;

static int64_t getRank(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getRank();
}

static SmallVector<int64_t> getOrder(Value tensor, int64_t dim = kChannelDim) {
  return getOrderWithDimLast(tensor, dim);
}

static Type getInterleavedType(Value image) {
  return getTypeWithDimLast(image, kChannelDim);
}

/// With fewer features in a group, the product's columns would not fill a
/// vector, or the panels of many groups would be mostly padding.
static bool isWorthInterleaving(ConvolutionOp op) {
  int64_t leastFeatures = op.getGroups() == 1 ? 16 : 32;
  RankedTensorType filter = op.getFilter().getType();
  return filter.getRank() > 2 && isFrozen(op.getFilter()) &&
         isa<FloatType>(filter.getElementType()) &&
         filter.getNumElements() > 0 &&
         filter.getDimSize(0) / op.getGroupsAttr().getInt() >= leastFeatures;
}

namespace {
/// Each `build` returns the op's result with its channels last, or null if the
/// op needs them where they are. The original ops stay until they are unused.
class Interleaver {
public:
  Interleaver(func::FuncOp func, bool forGpu) : builder(func), forGpu(forGpu) {}
  void visit(Operation *op);

private:
  Value build(ConvolutionOp op);
  Value build(StructuredOp op);
  Value build(Operation *op);
  Value buildWindows(ConvolutionOp op);

  Value getInterleaved(Value image);
  /// A view of the interleaved form of `image`, in the original order.
  Value getPlanarView(Value image);
  void restoreOperands(Operation *op);
  TensorBuilder at(Value value) { return {builder, value.getLoc()}; }

  OpBuilder builder;
  bool forGpu;
  /// The results that have been rebuilt, and copies in memory of images in the
  /// order that they do not have.
  DenseMap<Value, Value> interleaved, copies;
};
} // namespace

Value Interleaver::getInterleaved(Value image) {
  if (Value known = interleaved.lookup(image))
    return known;
  return builder.createOrFold<TransposeOp>(
      image.getLoc(), getInterleavedType(image), image, getOrder(image));
}

Value Interleaver::getPlanarView(Value image) {
  return at(image).transpose(interleaved.at(image),
                             invertPermutationVector(getOrder(image)));
}

/// A view of shape `[group, batch, pixels..., window..., channels]`.
Value Interleaver::buildWindows(ConvolutionOp op) {
  Location loc = op.getLoc();
  TensorBuilder b(builder, loc);
  Value image = getInterleaved(op.getInput());
  if (llvm::any_of(op.getPadding(), [](int64_t size) { return size != 0; })) {
    SmallVector<Expr> starts = {0};
    llvm::append_range(starts, op.getPadding());
    starts.push_back(0);
    image = forGpu ? b.surround(b.materialize(image), starts)
                   : b.materialize(b.surround(image, starts));
  } else if (interleaved.contains(op.getInput())) {
    image = b.materialize(image);
  } else {
    image =
        copies.try_emplace(op.getInput(), b.materialize(image)).first->second;
  }

  SmallVector<Expr> sizes = getSizes(op), filter = getSizes(op.getFilter());
  sizes.erase(sizes.begin() + kChannelDim);
  sizes.insert(sizes.begin(), op.getGroupsAttr().getInt());
  size_t firstTap = sizes.size();
  sizes.append(filter.begin() + 2, filter.end());
  sizes.push_back(filter[kChannelDim]);
  auto loop = [&](size_t at) { return builder.getAffineDimExpr(at); };
  SmallVector<AffineExpr> index = {loop(1)};
  for (auto [dim, stride, dilation] :
       llvm::enumerate(op.getStrides(), op.getDilations()))
    index.push_back(loop(2 + dim) * stride + loop(firstTap + dim) * dilation);
  index.push_back(loop(0) * op.getFilter().getType().getDimSize(kChannelDim) +
                  loop(sizes.size() - 1));
  return b.view(image, sizes,
                AffineMap::get(sizes.size(), 0, index, op.getContext()));
}

Value Interleaver::build(ConvolutionOp op) {
  if (!isWorthInterleaving(op))
    return {};
  TensorBuilder b(builder, op.getLoc());
  SmallVector<Expr> sizes = getSizes(getInterleavedType(op));
  Expr pixels = product(ArrayRef(sizes).drop_back());
  Expr taps = product(ArrayRef(getSizes(op.getFilter())).drop_front());
  int64_t groups = op.getGroupsAttr().getInt();
  Value windows = b.reshape(buildWindows(op), {groups, pixels, taps});
  Value filter = b.reshape(b.transpose(op.getFilter(), getOrder(op)),
                           {groups, floorDiv(sizes.back(), groups), taps});
  if (forGpu && taps != getSizes(op.getFilter())[kChannelDim])
    filter = schedule::FrozenOp::create(builder, op.getLoc(), filter);
  Value features = b.matmul(windows, b.transpose(filter, {0, 2, 1}),
                            op.getType().getElementType());
  features.getDefiningOp<MatmulOp>().setRhsIsFilter(true);
  return b.reshape(b.transpose(features, {1, 0, 2}), sizes);
}

/// Pooling windows and depthwise convolutions.
Value Interleaver::build(StructuredOp op) {
  if (getRank(op) <= kChannelDim)
    return {};
  AffineExpr channel = builder.getAffineDimExpr(kChannelDim);
  SmallVector<Value> inputs;
  for (auto [input, attr] :
       llvm::zip_equal(op.getInputs(), op.getIndexingMaps())) {
    ArrayRef<AffineExpr> index =
        cast<AffineMapAttr>(attr).getValue().getResults();
    if (interleaved.contains(input)) {
      if (!index[kChannelDim].isFunctionOfDim(kChannelDim))
        return {};
      inputs.push_back(getPlanarView(input));
    } else if (index.size() > 1 && index[0] == channel && isFrozen(input)) {
      SmallVector<int64_t> order = getOrder(input, 0);
      Value packed = schedule::FrozenOp::create(builder, op.getLoc(),
                                                at(op).transpose(input, order));
      inputs.push_back(
          at(op).transpose(packed, invertPermutationVector(order)));
    } else {
      inputs.push_back(input);
    }
  }

  SmallVector<int64_t> loops = invertPermutationVector(getOrder(op));
  llvm::append_range(
      loops, llvm::seq<int64_t>(loops.size(), op.getLoopSizes().size()));
  AffineMap oldLoops = AffineMap::getPermutationMap(loops, op.getContext());
  auto clone = cast<StructuredOp>(builder.clone(*op));
  clone->setOperands(inputs);
  clone.setIndexingMapsAttr(builder.getAffineMapArrayAttr(llvm::map_to_vector(
      op.getIndexingMaps().getAsValueRange<AffineMapAttr>(),
      [&](AffineMap map) { return map.compose(oldLoops); })));
  clone->getResult(0).setType(getInterleavedType(op));
  return clone;
}

Value Interleaver::build(Operation *op) {
  if (auto convolution = dyn_cast<ConvolutionOp>(op))
    return build(convolution);
  if (auto structured = dyn_cast<StructuredOp>(op))
    return build(structured);
  auto moved = [&](Value image) { return getInterleaved(image); };
  if (op->hasTrait<Pointwise>())
    return cloneWithDimLast(builder, op, kChannelDim, moved)->getResult(0);
  auto adaptable = dyn_cast<LayoutOpInterface>(op);
  return adaptable ? adaptable.buildWithDimLast(builder, kChannelDim, moved)
                   : Value();
}

/// One transposition through memory costs less than strided reads in a kernel,
/// unless `op` transposes again.
void Interleaver::restoreOperands(Operation *op) {
  for (OpOperand &operand : op->getOpOperands()) {
    Value image = operand.get();
    if (!interleaved.contains(image))
      continue;
    if (auto transpose = dyn_cast<TransposeOp>(op)) {
      transpose.replaceAllUsesWith(builder.createOrFold<TransposeOp>(
          op->getLoc(), transpose.getType(), getPlanarView(image),
          transpose.getPermutation()));
    } else {
      Value &copy = copies[image];
      if (!copy)
        copy = at(image).materialize(getPlanarView(image));
      operand.set(copy);
    }
  }
}

void Interleaver::visit(Operation *op) {
  if (!isa<ConvolutionOp>(op) &&
      llvm::none_of(op->getOperands(),
                    [&](Value value) { return interleaved.contains(value); }))
    return;
  builder.setInsertionPoint(op);
  Value result = build(op);
  if (!result)
    restoreOperands(op);
  else if (getRank(result) == kChannelDim + 1)
    op->getResult(0).replaceAllUsesWith(result);
  else
    interleaved[op->getResult(0)] = result;
}

namespace {
struct ChannelsLast final : partita::impl::ChannelsLastPassBase<ChannelsLast> {
  using Base::Base;
  void runOnOperation() override {
    func::FuncOp func = getOperation();
    if (failed(place::verifyPlaced(func)))
      return signalPassFailure();
    Interleaver interleaver(func, forGpu);
    for (Operation &op : func.getOps())
      interleaver.visit(&op);
    eraseUnusedOps(func.front());
  }
};
} // namespace
