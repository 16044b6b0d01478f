//===- IndexOps.cpp - Ops that index by data ------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Partita/IR/ElementBuilder.h"
#include "partita/Dialect/Partita/IR/TensorBuilder.h"
#include "partita/Dialect/Partita/IR/Verification.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::partita;

static ParseResult
parseSubscripts(OpAsmParser &parser,
                SmallVectorImpl<OpAsmParser::UnresolvedOperand> &indices,
                DenseI64ArrayAttr &follows) {
  SmallVector<int64_t> dims;
  auto parseSubscript = [&]() -> ParseResult {
    dims.push_back(GatherOp::kIndexed);
    if (succeeded(parser.parseOptionalKeyword("dim")))
      return parser.parseInteger(dims.back());
    return parser.parseOperand(indices.emplace_back());
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                     parseSubscript))
    return failure();
  follows = parser.getBuilder().getDenseI64ArrayAttr(dims);
  return success();
}

static void printSubscripts(OpAsmPrinter &printer, Operation *,
                            OperandRange indices, ArrayRef<int64_t> follows) {
  auto next = indices.begin();
  printer << '[';
  llvm::interleaveComma(follows, printer, [&](int64_t dim) {
    if (dim == GatherOp::kIndexed)
      printer << *next++;
    else
      printer << "dim " << dim;
  });
  printer << ']';
}

/// `shaped` has one element for each that is read from or written to `indexed`.
template <typename OpTy>
static LogicalResult verifySubscripts(OpTy op, Value indexed, Value shaped) {
  SmallVector<Expr> sizes = getSizes(shaped);
  ArrayRef<int64_t> follows = op.getFollows();
  if (failed(verifyCount(op, "subscripts", follows.size(),
                         getSizes(indexed).size())) ||
      failed(verifyCount(op, "index tensors", op.getIndices().size(),
                         llvm::count(follows, OpTy::kIndexed))))
    return failure();
  for (int64_t dim : follows)
    if (dim != OpTy::kIndexed && failed(verifyDims(op, dim, sizes.size())))
      return failure();
  for (auto [number, index] : llvm::enumerate(op.getIndices()))
    if (failed(verifyShape(op, "index tensor #" + Twine(number), index, sizes)))
      return failure();
  return success();
}

static SmallVector<SizeCondition>
getFollowerConditions(Value indexed, ArrayRef<int64_t> follows, Value shaped) {
  SmallVector<SizeCondition> conditions;
  SmallVector<Expr> sizes = getSizes(shaped);
  for (auto [dim, size, followed] : llvm::enumerate(getSizes(indexed), follows))
    if (followed != GatherOp::kIndexed)
      conditions.push_back(
          {size - sizes[followed],
           llvm::formatv("takes {0} elements from dimension {1}, of size {2}",
                         sizes[followed].str(), dim, size.str())});
  return conditions;
}

/// The dimension of `indexed` that follows `dim` of `shaped`: kNone if there is
/// none, and nothing if the two cannot be cut alike.
static std::optional<int64_t> matchFollower(ArrayRef<int64_t> follows,
                                            Value indexed, Value shaped,
                                            int64_t dim) {
  int64_t followers = llvm::count(follows, dim);
  if (followers == 0)
    return Factor::kNone;
  int64_t follower = llvm::find(follows, dim) - follows.begin();
  if (followers > 1 || getSizes(indexed)[follower] != getSizes(shaped)[dim])
    return std::nullopt;
  return follower;
}

/// In bytecode, flags come ahead of the subscripts, and only if any is set.
static void writeSubscripts(DialectBytecodeWriter &writer,
                            DenseI64ArrayAttr follows, ArrayRef<bool> flags) {
  if (llvm::is_contained(flags, true))
    writer.writeAttribute(DenseBoolArrayAttr::get(follows.getContext(), flags));
  writer.writeAttribute(follows);
}

static LogicalResult readSubscripts(DialectBytecodeReader &reader,
                                    DenseI64ArrayAttr &follows,
                                    ArrayRef<UnitAttr *> flags) {
  Attribute first;
  if (failed(reader.readAttribute(first)))
    return failure();
  follows = dyn_cast<DenseI64ArrayAttr>(first);
  if (follows)
    return success();
  auto values = dyn_cast<DenseBoolArrayAttr>(first);
  if (!values)
    return reader.emitError("expected subscripts or flags");
  for (auto [flag, isSet] : llvm::zip(flags, values.asArrayRef()))
    *flag = isSet ? UnitAttr::get(first.getContext()) : nullptr;
  return reader.readAttribute(follows);
}

//===----------------------------------------------------------------------===//
// GatherOp
//===----------------------------------------------------------------------===//

LogicalResult GatherOp::verify() {
  return verifySubscripts(*this, getSource(), getResult());
}

SmallVector<SizeCondition> GatherOp::getSizeConditions() {
  return getFollowerConditions(getSource(), getFollows(), *this);
}

SmallVector<Factor> GatherOp::getFactors() {
  SmallVector<Factor> factors;
  for (Factor &factor : getFactorsExcept(*this)) {
    if (std::optional<int64_t> follower = matchFollower(
            getFollows(), getSource(), *this, factor.resultDims.front())) {
      factor.operandDims.front() = *follower;
      factors.push_back(std::move(factor));
    }
  }
  return factors;
}

Expr GatherOp::countOperations() { return product(getSizes(*this)); }

/// It reads only as much of its table as it gives.
Expr GatherOp::countBytesRead(Value) { return getByteSize(getType()); }

/// Whether `op` reads at most one element of each row of its source, as a
/// cross-entropy does. Only those elements need then be computed.
static bool picksFromRows(GatherOp op) {
  Expr rows = 1;
  for (auto [size, followed] :
       llvm::zip(getSizes(op.getSource()), op.getFollows()))
    if (followed != GatherOp::kIndexed)
      rows = rows * size;
  return op.getFollows().size() > op.getIndices().size() &&
         op.getFollows().back() == GatherOp::kIndexed &&
         rows == product(getSizes(op));
}

Access GatherOp::getAccess(OpOperand &operand, ArrayRef<Expr> loops,
                           IndexSpace &space) {
  if (&operand != &getSourceMutable())
    return Access::at(loops);
  Access access = space.accessAnywhere(getSource(), !picksFromRows(*this));
  access.isMasked = true;
  return access;
}

Value GatherOp::buildElement(ElementBuilder &b) {
  return b.readGathered(getSource(), getIndices(), getFollows(),
                        getIndicesChecked());
}

void GatherOp::writeProperties(DialectBytecodeWriter &writer) {
  writeSubscripts(writer, getFollowsAttr(), {getIndicesChecked()});
}

LogicalResult GatherOp::readProperties(DialectBytecodeReader &reader,
                                       OperationState &state) {
  auto &own = state.getOrAddProperties<Properties>();
  return readSubscripts(reader, own.follows, {&own.indices_checked});
}

//===----------------------------------------------------------------------===//
// ScatterOp
//===----------------------------------------------------------------------===//

LogicalResult ScatterOp::verify() {
  return verifySubscripts(*this, getDestination(), getUpdates());
}

SmallVector<SizeCondition> ScatterOp::getSizeConditions() {
  return getFollowerConditions(getDestination(), getFollows(), getUpdates());
}

SmallVector<Factor> ScatterOp::getFactors() {
  SmallVector<Factor> factors;
  for (auto [position, followed] : llvm::enumerate(getFollows())) {
    if (followed == kIndexed ||
        !matchFollower(getFollows(), *this, getUpdates(), followed))
      continue;
    auto dim = static_cast<int64_t>(position);
    factors.push_back(
        {SmallVector<int64_t>(getNumOperands(), followed), {dim}});
    factors.back().operandDims[getDestinationMutable().getOperandNumber()] =
        dim;
  }
  return factors;
}

Access ScatterOp::getAccess(OpOperand &operand, ArrayRef<Expr>,
                            IndexSpace &space) {
  if (&operand == &getDestinationMutable())
    return Access::inMemory();
  return space.accessAnywhere(operand.get(), /*isRepeated=*/false);
}

/// Atomic adds exist only for wide elements, which also sum more exactly.
bool ScatterOp::hasKernel(const TargetKernels &) {
  return !getAccumulate() || getType().getElementTypeBitWidth() >= 32;
}

SmallVector<Value> ScatterOp::decompose(TensorBuilder &b) {
  Value updates = b.widen(getUpdates());
  return {b.scatterLike(*this, updates, b.widen(getDestination()))};
}

void ScatterOp::writeProperties(DialectBytecodeWriter &writer) {
  writer.writeOptionalAttribute(getAccumulateAttr());
  writeSubscripts(writer, getFollowsAttr(),
                  {getIndicesChecked(), getOrdered()});
}

LogicalResult ScatterOp::readProperties(DialectBytecodeReader &reader,
                                        OperationState &state) {
  auto &own = state.getOrAddProperties<Properties>();
  if (failed(reader.readOptionalAttribute(own.accumulate)))
    return failure();
  return readSubscripts(reader, own.follows,
                        {&own.indices_checked, &own.ordered});
}

#define GET_OP_CLASSES
#include "partita/Dialect/Partita/IR/IndexOps.cpp.inc"

void PartitaDialect::addIndexOps() {
  addOperations<
#define GET_OP_LIST
#include "partita/Dialect/Partita/IR/IndexOps.cpp.inc"
      >();
}
