//===- SlotOps.cpp - Ops whose state rests in slots -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/SlotOps.h"

#include "Base/Step.h"
#include "partita/Dialect/Partita/IR/IndexSpace.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"

using namespace mlir;
using namespace mlir::partita;
namespace step = partita_base::step;

constexpr int64_t kNone = Factor::kNone;

/// Checks the table of runs, and that each slot has the sizes of `state`.
template <typename OpTy>
static LogicalResult verifySlots(OpTy op, SmallVector<Expr> state) {
  SmallVector<Expr> slots = getSizes(op.getSlots());
  if (llvm::is_contained(slots, Expr(0)))
    return op.emitOpError("needs slots that are not empty");
  state.insert(state.begin(), slots.empty() ? 1 : slots.front());
  return failure(failed(verifyShape(op, "runs", op.getRuns(),
                                    {getSizes(op.getRuns())[0],
                                     int64_t{step::kRunFieldCount}})) ||
                 failed(verifyShape(op, "slots", op.getSlots(), state)));
}

/// Of the slots, an op reads one for each run.
template <typename OpTy>
static Expr countBytesOfRuns(OpTy op, Value source) {
  Expr bytes = getByteSize(source.getType());
  if (source != op.getSlots())
    return bytes;
  return floorDiv(bytes, getSizes(source)[0]) * getSizes(op.getRuns())[0];
}

//===----------------------------------------------------------------------===//
// SlotConvolutionOp
//===----------------------------------------------------------------------===//

LogicalResult SlotConvolutionOp::verify() {
  SmallVector<Expr> input = getSizes(getInput());
  Expr taps = getSizes(getFilter())[1];
  return failure(
      failed(verifyShape(*this, "filter", getFilter(), {input[1], taps})) ||
      failed(verifyShape(*this, "owners", getOwners(), input[0])) ||
      failed(verifySlots(*this, {taps - 1, input[1]})));
}

LogicalResult
SlotConvolutionOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                    Adaptor adaptor,
                                    SmallVectorImpl<Type> &types) {
  types.append({adaptor.getSlots().getType(), adaptor.getInput().getType()});
  return success();
}

SmallVector<Factor> SlotConvolutionOp::getFactors() {
  return {{{1, 0, kNone, kNone, 2}, {2, 1}}};
}

Expr SlotConvolutionOp::countOperations() {
  return product(getSizes(getFilter())) * getSizes(getInput())[0] * 2;
}

Expr SlotConvolutionOp::countBytesRead(Value source) {
  return countBytesOfRuns(*this, source);
}

/// Column `at` of a matrix, as a vector.
static Value getColumn(TensorBuilder &b, Value matrix, int64_t at) {
  return b.reshape(b.slice(matrix, 1, at, 1), getSizes(matrix)[0]);
}

namespace {
/// Elements of the sequences that each run's earlier inputs and then its tokens
/// make. These tables do not depend on the layer, so all layers share them.
struct Windows {
  /// For each of `runs`, the `count` elements from `firsts` on.
  static Windows locate(TensorBuilder &b, SlotConvolutionOp op, Value runs,
                        Value firsts, int64_t count) {
    SmallVector<Expr> sizes = {getSizes(runs)[0], count};
    Value run = b.broadcast(runs, 0, sizes);
    Value start = b.takeRows(getColumn(b, op.getRuns(), step::kStart), run);
    Value kept = b.sizeLike(run, getSizes(op.getSlots())[1]);
    Value at =
        b.map<AddOp>(b.broadcast(firsts, 0, sizes),
                     b.cast(b.iotaLike(run, 1), getElementTypeOrSelf(run)));
    Value earlierRow = b.map<AddOp>(b.map<MulOp>(run, kept), at);
    Value token = b.map<AddOp>(start, b.map<SubOp>(at, kept));
    return {b.compare(Comparison::Lt, at, kept), earlierRow, token};
  }

  Windows getTap(TensorBuilder &b, int64_t tap) const {
    return {getColumn(b, isEarlier, tap), getColumn(b, earlierRows, tap),
            getColumn(b, tokens, tap)};
  }

  Value read(TensorBuilder &b, Value earlier, Value input) const {
    Value ofEarlier = b.takeRows(earlier, earlierRows);
    Value ofInput = b.takeRows(input, tokens);
    auto dims = llvm::to_vector(llvm::seq<int64_t>(getSizes(tokens).size()));
    return b.select(b.broadcast(isEarlier, dims, getSizes(ofInput)), ofEarlier,
                    ofInput);
  }

  Value isEarlier, earlierRows, tokens;
};
} // namespace

/// A copy of each run's source slot, so that the slots have no reader left when
/// they are written.
static Value readSources(TensorBuilder &b, SlotConvolutionOp op) {
  Value sources = getColumn(b, op.getRuns(), step::kSourceSlot);
  Value states = b.takeRows(op.getSlots(), sources);
  Value isNew = b.compare(Comparison::Lt, sources, b.fullLike(sources, 0));
  return b.materialize(b.select(b.broadcast(isNew, 0, getSizes(states)),
                                b.fullLike(states, 0), states));
}

SmallVector<Value> SlotConvolutionOp::decompose(TensorBuilder &b) {
  SmallVector<Expr> sizes = getSizes(getInput());
  Expr runCount = getSizes(getRuns())[0];
  int64_t taps = getSlots().getType().getDimSize(1) + 1;
  Type i32 = b.getBuilder().getI32Type();
  Value earlier =
      b.reshape(readSources(b, *this), {runCount * (taps - 1), sizes[1]});

  Value offsets = b.map<SubOp>(
      b.cast(b.iotaLike(getOwners(), 0), i32),
      b.takeRows(getColumn(b, getRuns(), step::kStart), getOwners()));
  Windows windows = Windows::locate(b, *this, getOwners(), offsets, taps);
  // A tap is strided in the filter, which is slow to read for every token.
  Value filter = b.transpose(b.widen(getFilter()), {1, 0});
  if (sizes[0] != 1)
    filter = b.materialize(filter);
  Value sum;
  for (int64_t tap = 0; tap < taps; ++tap) {
    Value inputs = b.widen(windows.getTap(b, tap).read(b, earlier, getInput()));
    Value weights = b.cast(b.reshape(b.slice(filter, 0, tap, 1), sizes[1]),
                           getElementTypeOrSelf(inputs));
    Value term = b.map<MulOp>(inputs, b.broadcast(weights, 1, sizes));
    sum = sum ? b.map<AddOp>(sum, term) : term;
  }

  Value runs = b.cast(b.iota(getRuns(), runCount), i32);
  Value lengths = getColumn(b, getRuns(), step::kLength);
  Value last = Windows::locate(b, *this, runs, lengths, taps - 1)
                   .read(b, earlier, getInput());
  Value targets = b.broadcast(getColumn(b, getRuns(), step::kTargetSlot), 0,
                              getSizes(last));
  return {b.scatter(last, getSlots(), targets, {ScatterOp::kIndexed, 1, 2}),
          sum};
}

//===----------------------------------------------------------------------===//
// SlotRecurrenceOp
//===----------------------------------------------------------------------===//

LogicalResult partita::verifyRecurrence(Operation *op, Value query, Value key,
                                        Value value, Value decay, Value rate) {
  SmallVector<Expr> sizes = getSizes(query);
  Expr tokens = sizes[0], heads = sizes[1], width = getSizes(value)[2];
  return failure(
      failed(verifyShape(op, "key", key, sizes)) ||
      failed(verifyShape(op, "value", value, {tokens, heads, width})) ||
      failed(verifyShape(op, "decay", decay, sizes)) ||
      (rate && failed(verifyShape(op, "rate", rate, {tokens, heads}))));
}

LogicalResult SlotRecurrenceOp::verify() {
  SmallVector<Expr> query = getSizes(getQuery());
  return failure(failed(verifyRecurrence(*this, getQuery(), getKey(),
                                         getValue(), getDecay(), getRate())) ||
                 failed(verifySlots(
                     *this, {query[1], getSizes(getValue())[2], query[2]})));
}

LogicalResult SlotRecurrenceOp::inferReturnTypes(MLIRContext *,
                                                 std::optional<Location>,
                                                 Adaptor adaptor,
                                                 SmallVectorImpl<Type> &types) {
  types.append({adaptor.getSlots().getType(), adaptor.getValue().getType()});
  return success();
}

SmallVector<Factor> SlotRecurrenceOp::getFactors() {
  Factor heads{SmallVector<int64_t>(getNumOperands(), 1), {1, 1}};
  heads.operandDims[getRunsMutable().getOperandNumber()] = kNone;
  Factor width{SmallVector<int64_t>(getNumOperands(), kNone), {2, 2}};
  width.operandDims[getValueMutable().getOperandNumber()] = 2;
  width.operandDims[getSlotsMutable().getOperandNumber()] = 2;
  return {heads, width};
}

SmallVector<SizeCondition> SlotRecurrenceOp::getSizeConditions() {
  return {{getSizes(getQuery())[0] - 1, "needs at least one token"}};
}

Expr SlotRecurrenceOp::countOperations() {
  return product(getSizes(getQuery())) * getSizes(getValue())[2] *
         (getRate() ? 7 : 5);
}

Expr SlotRecurrenceOp::countBytesRead(Value source) {
  return countBytesOfRuns(*this, source);
}

Access SlotRecurrenceOp::getAccess(OpOperand &operand, ArrayRef<Expr>,
                                   IndexSpace &space) {
  if (&operand == &getRunsMutable() || &operand == &getSlotsMutable())
    return Access::inMemory();
  return space.accessAnywhere(operand.get(), &operand != &getValueMutable() &&
                                                 getSizes(getValue())[2] != 1);
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/SlotOps.cpp.inc"

void partita::addSlotOps(Dialect &dialect) {
  RegisteredOperationName::insert<SlotConvolutionOp>(dialect);
  RegisteredOperationName::insert<SlotRecurrenceOp>(dialect);
}
