//===- ShapeOps.cpp - Ops that rearrange elements -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Partita/IR/Folding.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "partita/Dialect/Partita/IR/Directives.h"
#include "partita/Dialect/Partita/IR/ElementBuilder.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::partita;

/// The last operand is the background for those before it.
static Value copyElement(ElementBuilder &b) {
  Value element;
  for (OpOperand &operand : llvm::reverse(b.getOp()->getOpOperands()))
    element = b.readOr(operand, element);
  return element;
}

//===----------------------------------------------------------------------===//
// ReshapeOp
//===----------------------------------------------------------------------===//

SmallVector<SizeCondition> ReshapeOp::getSizeConditions() {
  Expr before = product(getSizes(getInput())), after = product(getSizes(*this));
  std::string message =
      llvm::formatv("turns {0} elements into {1}", before.str(), after.str());
  return {{before - after, message}, {after - before, message}};
}

/// Two dimensions match if they start the same run of elements.
SmallVector<Factor> ReshapeOp::getFactors() {
  SmallVector<Expr> before = getSizes(getInput()), after = getSizes(*this);
  SmallVector<Factor> factors;
  for (int64_t dim : llvm::seq<int64_t>(after.size())) {
    Expr outer = product(ArrayRef(after).take_front(dim));
    for (int64_t source : llvm::seq<int64_t>(before.size())) {
      if (before[source] != 1 &&
          product(ArrayRef(before).take_front(source)) == outer) {
        factors.push_back({{source}, {dim}});
        break;
      }
    }
  }
  return factors;
}

Access ReshapeOp::getAccess(OpOperand &, ArrayRef<Expr> loops,
                            IndexSpace &space) {
  return Access::at(
      space.reshape(loops, getSizes(*this), getSizes(getInput())));
}

Value ReshapeOp::buildWithDimLast(OpBuilder &builder, int64_t dim,
                                  function_ref<Value(Value)> moved) {
  SmallVector<Expr> before = getSizes(getInput()), after = getSizes(*this);
  if (getType().getRank() <= dim ||
      !llvm::equal(ArrayRef(before).take_front(dim + 1),
                   ArrayRef(after).take_front(dim + 1)))
    return {};
  return TensorBuilder(builder, getLoc())
      .reshape(moved(getInput()), getSizes(getTypeWithDimLast(*this, dim)));
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) {
  auto earlier = getInput().getDefiningOp<ReshapeOp>();
  if (!earlier)
    return foldTo(*this, getInput());
  getInputMutable().assign(earlier.getInput());
  return getResult();
}

//===----------------------------------------------------------------------===//
// TransposeOp
//===----------------------------------------------------------------------===//

LogicalResult TransposeOp::verify() {
  SmallVector<Expr> sizes = getSizes(getInput());
  if (getPermutation().size() != sizes.size() ||
      !isPermutationVector(getPermutation()))
    return emitOpError() << "needs a permutation of " << sizes.size()
                         << " dimensions, but has [" << getPermutation() << "]";
  return success();
}

LogicalResult TransposeOp::inferReturnTypes(MLIRContext *,
                                            std::optional<Location>,
                                            Adaptor adaptor,
                                            SmallVectorImpl<Type> &types) {
  Value input = adaptor.getInput();
  types.push_back(
      withSizes(input.getType(),
                applyPermutation(getSizes(input), adaptor.getPermutation())));
  return success();
}

SmallVector<Factor> TransposeOp::getFactors() {
  return llvm::map_to_vector(llvm::seq(getType().getRank()), [&](int64_t dim) {
    return Factor{{getPermutation()[dim]}, {dim}};
  });
}

Access TransposeOp::getAccess(OpOperand &, ArrayRef<Expr> loops, IndexSpace &) {
  return Access::at(
      applyPermutation(loops, invertPermutationVector(getPermutation())));
}

OpFoldResult TransposeOp::fold(FoldAdaptor) {
  if (isIdentityPermutation(getPermutation()))
    return foldTo(*this, getInput());
  auto earlier = getInput().getDefiningOp<TransposeOp>();
  if (!earlier)
    return {};
  setPermutation(applyPermutation(earlier.getPermutation(), getPermutation()));
  getInputMutable().assign(earlier.getInput());
  return getResult();
}

//===----------------------------------------------------------------------===//
// BroadcastOp
//===----------------------------------------------------------------------===//

LogicalResult BroadcastOp::verify() {
  SmallVector<Expr> before = getSizes(getInput()), after = getSizes(getType());
  if (failed(verifyCount(*this, "dims", getDims().size(), before.size())) ||
      failed(verifyDims(*this, getDims(), after.size())))
    return failure();
  for (auto [index, size, dim] : llvm::enumerate(before, getDims()))
    if (size != 1 && size != after[dim])
      return emitOpError() << "cannot stretch dimension " << index
                           << " from size " << size << " to " << after[dim];
  return success();
}

SmallVector<Factor> BroadcastOp::getFactors() {
  SmallVector<Factor> factors =
      llvm::map_to_vector(llvm::seq(getType().getRank()), [](int64_t dim) {
        return Factor{{Factor::kNone}, {dim}};
      });
  for (auto [source, size, dim] :
       llvm::enumerate(getSizes(getInput()), getDims()))
    if (size != 1)
      factors[dim].operandDims.front() = static_cast<int64_t>(source);
  return factors;
}

Access BroadcastOp::getAccess(OpOperand &, ArrayRef<Expr> loops, IndexSpace &) {
  SmallVector<Expr> sizes = getSizes(getInput());
  Index index;
  for (auto [size, dim] : llvm::zip(sizes, getDims()))
    index.push_back(size == 1 ? 0 : loops[dim]);
  return Access::at(index, product(sizes) != product(getSizes(*this)));
}

OpFoldResult BroadcastOp::fold(FoldAdaptor) {
  auto earlier = getInput().getDefiningOp<BroadcastOp>();
  if (!earlier)
    return foldTo(*this, getInput());
  setDims(llvm::map_to_vector(earlier.getDims(),
                              [&](int64_t dim) { return getDims()[dim]; }));
  getInputMutable().assign(earlier.getInput());
  return getResult();
}

//===----------------------------------------------------------------------===//
// SliceOp and PadOp
//===----------------------------------------------------------------------===//

template <typename OpTy>
static LogicalResult verifySpacing(OpTy op) {
  size_t rank = op.getInput().getType().getRank();
  if (op.getType().getRank() != op.getInput().getType().getRank())
    return op.emitOpError()
           << "turns rank " << rank << " into rank " << op.getType().getRank();
  return failure(
      failed(verifyCount(op, "starts", op.getStarts().size(), rank)) ||
      failed(verifyCount(op, "steps", op.getSteps().size(), rank)));
}

template <typename OpTy>
static OpFoldResult foldSpacing(OpTy op) {
  if (llvm::all_of(op.getStarts(), [](const Expr &at) { return at == 0; }) &&
      llvm::all_of(op.getSteps(), [](int64_t step) { return step == 1; }))
    return foldTo(op, op.getInput());
  return {};
}

/// The op can be cut along the dimensions that it leaves alone.
template <typename OpTy>
static SmallVector<Factor> getSpacingFactors(OpTy op) {
  SmallVector<Expr> before = getSizes(op.getInput()), after = getSizes(op);
  SmallVector<Factor> factors;
  for (int64_t dim : llvm::seq<int64_t>(after.size()))
    if (op.getStarts()[dim] == 0 && op.getSteps()[dim] == 1 &&
        before[dim] == after[dim])
      factors.push_back(getFactorOfFirst(op, dim, dim));
  return factors;
}

template <typename OpTy>
static Value buildSpacingWithDimLast(OpTy op, OpBuilder &builder, int64_t dim,
                                     function_ref<Value(Value)> moved) {
  SmallVector<int64_t> order = getOrderWithDimLast(op, dim);
  auto clone = cast<OpTy>(cloneWithDimLast(builder, op, dim, moved));
  clone.setStartsAttr(
      SizesAttr::get(op.getContext(), applyPermutation(op.getStarts(), order)));
  clone.setSteps(applyPermutation(op.getSteps(), order));
  return clone;
}

LogicalResult SliceOp::verify() { return verifySpacing(*this); }

static Index getInputIndex(SliceOp op, ArrayRef<Expr> loops) {
  Index index;
  for (auto [at, start, step] : llvm::zip(loops, op.getStarts(), op.getSteps()))
    index.push_back(start + at * step);
  return index;
}

SmallVector<SizeCondition> SliceOp::getSizeConditions() {
  Index index = getInputIndex(*this, getVariables(getType().getRank()));
  return getAccessConditions(*this, getInput(), index, index, getSizes(*this));
}

SmallVector<Factor> SliceOp::getFactors() { return getSpacingFactors(*this); }

Access SliceOp::getAccess(OpOperand &, ArrayRef<Expr> loops, IndexSpace &) {
  return Access::at(getInputIndex(*this, loops));
}

Value SliceOp::buildWithDimLast(OpBuilder &builder, int64_t dim,
                                function_ref<Value(Value)> moved) {
  return buildSpacingWithDimLast(*this, builder, dim, moved);
}

OpFoldResult SliceOp::fold(FoldAdaptor) { return foldSpacing(*this); }

LogicalResult PadOp::verify() {
  for (int64_t step : getSteps())
    if (step <= 0)
      return emitOpError() << "needs positive steps, but has " << step;
  return verifySpacing(*this);
}

SmallVector<Factor> PadOp::getFactors() { return getSpacingFactors(*this); }

Access PadOp::getAccess(OpOperand &operand, ArrayRef<Expr> loops,
                        IndexSpace &space) {
  if (&operand == &getBackgroundMutable())
    return Access::at({}, /*isRepeated=*/true);
  Access access = Access::at(loops);
  for (auto [at, start, step, size] :
       llvm::zip(access.index, getStarts(), getSteps(), getSizes(getInput()))) {
    Expr distance = at - start;
    at = space.getBounds().simplify(floorDiv(distance, step));
    space.require(access, distance);
    space.require(access, (size - 1) * step - distance);
    space.require(access, at * step - distance);
  }
  return access;
}

Value PadOp::buildWithDimLast(OpBuilder &builder, int64_t dim,
                              function_ref<Value(Value)> moved) {
  return buildSpacingWithDimLast(*this, builder, dim, moved);
}

OpFoldResult PadOp::fold(FoldAdaptor) { return foldSpacing(*this); }

//===----------------------------------------------------------------------===//
// ConcatOp
//===----------------------------------------------------------------------===//

LogicalResult ConcatOp::verify() {
  int64_t dim = getDimAttr().getInt();
  SmallVector<Expr> expected = getSizes(getType());
  if (failed(verifyDims(*this, dim, expected.size())))
    return failure();
  for (auto [index, input] : llvm::enumerate(getInputs())) {
    if (SmallVector<Expr> sizes = getSizes(input);
        sizes.size() == expected.size())
      expected[dim] = sizes[dim];
    if (failed(verifyShape(*this, "operand #" + Twine(index), input, expected)))
      return failure();
  }
  return success();
}

LogicalResult ConcatOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  Value first = adaptor.getInputs().front();
  SmallVector<Expr> sizes = getSizes(first);
  Expr &total = sizes[adaptor.getDim()];
  for (Value input : adaptor.getInputs().drop_front())
    total = total + getSizes(input)[adaptor.getDim()];
  types.push_back(withSizes(first.getType(), sizes));
  return success();
}

SmallVector<Factor> ConcatOp::getFactors() {
  return getFactorsExcept(*this, getDimAttr().getInt());
}

Access ConcatOp::getAccess(OpOperand &operand, ArrayRef<Expr> loops,
                           IndexSpace &space) {
  Access access = Access::at(loops);
  unsigned number = operand.getOperandNumber();
  Expr &at = access.index[getDim()];
  for (Value earlier : getInputs().take_front(number))
    at = at - getSizes(earlier)[getDim()];
  // Where the result's own index is valid, the outer ends need no test.
  if (number > 0)
    space.require(access, at);
  if (number + 1 < getNumOperands())
    space.require(access, getSizes(operand.get())[getDim()] - 1 - at);
  return access;
}

Value ConcatOp::buildWithDimLast(OpBuilder &builder, int64_t dim,
                                 function_ref<Value(Value)> moved) {
  auto clone = cast<ConcatOp>(cloneWithDimLast(builder, *this, dim, moved));
  clone.setDim(
      invertPermutationVector(getOrderWithDimLast(*this, dim))[getDim()]);
  return clone;
}

OpFoldResult ConcatOp::fold(FoldAdaptor) {
  SmallVector<Value> kept = llvm::filter_to_vector(
      getInputs(), [&](Value input) { return getSizes(input)[getDim()] != 0; });
  if (kept.size() == 1)
    return foldTo(*this, kept.front());
  if (kept.empty() || kept.size() == getInputs().size())
    return {};
  getInputsMutable().assign(kept);
  return getResult();
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/ShapeOps.cpp.inc"

void PartitaDialect::addShapeOps() {
  addOperations<
#define GET_OP_LIST
#include "partita/Dialect/Partita/IR/ShapeOps.cpp.inc"
      >();
}
