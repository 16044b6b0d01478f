//===- ScheduleOps.cpp - The schedule dialect -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Schedule/IR/Schedule.h"

#include "Dialect/Kernel/IR/Kernel.h"
#include "mlir/IR/DialectImplementation.h"
#include "partita/Dialect/Partita/IR/Directives.h"
#include "partita/Dialect/Partita/IR/Verification.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::schedule;

#include "Dialect/Schedule/IR/ScheduleDialect.cpp.inc"
#include "Dialect/Schedule/IR/ScheduleInterfaces.cpp.inc"

static ParseResult parseLayout(AsmParser &parser, SizesAttr &layout) {
  return parseExprs(parser, layout);
}

static void printLayout(AsmPrinter &printer, SizesAttr layout) {
  printExprs(printer, nullptr, layout);
}

#define GET_ATTRDEF_CLASSES
#include "Dialect/Schedule/IR/ScheduleAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "Dialect/Schedule/IR/ScheduleTypes.cpp.inc"

#define GET_OP_CLASSES
#include "Dialect/Schedule/IR/ScheduleOps.cpp.inc"

void ScheduleDialect::initialize() {
  addAttributes<MatrixAttr>();
  addTypes<BufferType, EventType>();
  addOperations<
#define GET_OP_LIST
#include "Dialect/Schedule/IR/ScheduleOps.cpp.inc"
      >();
}

int64_t schedule::getBufferDevice(Value buffer) {
  return TypeSwitch<Operation *, int64_t>(buffer.getDefiningOp())
      .Case<InputOp, OutputOp, schedule::WeightOp>([](auto op) {
        place::OnAttr placement = place::getPlacement(op.getTensor());
        return placement.getOffloaded() ? kHostMemory : placement.getDevice();
      })
      .Case<schedule::ConstantOp, TemporaryOp, PersistentOp, StatusOp>(
          [](auto op) { return op.getDeviceAttr().getInt(); });
}

Expr schedule::getBufferSize(Value buffer) {
  return TypeSwitch<Operation *, Expr>(buffer.getDefiningOp())
      .Case<InputOp, OutputOp, schedule::WeightOp>(
          [](auto op) { return getByteSize(op.getTensor()); })
      .Case([](schedule::ConstantOp op) {
        return getByteSize(op.getValue().getType());
      })
      .Case([](TemporaryOp op) { return op.getBytes(); })
      .Case([](PersistentOp op) { return op.getBytesAttr().getInt(); })
      .Case([](StatusOp) { return int64_t{sizeof(int32_t)}; });
}

static LogicalResult verifyKernel(Operation *user, FlatSymbolRefAttr name,
                                  size_t buffers,
                                  SymbolTableCollection &tables) {
  Operation *found = tables.lookupNearestSymbolFrom(user, name);
  if (!isa_and_present<kernel::FuncOp, kernel::EntryOp>(found))
    return user->emitOpError() << "names " << name << ", which is no kernel";
  auto func = dyn_cast<kernel::FuncOp>(found);
  if (func && func.getBuffers().size() != buffers)
    return user->emitOpError() << "passes " << buffers << " buffers, but "
                               << name << " takes " << func.getBuffers().size();
  return success();
}

LogicalResult DispatchOp::verify() {
  if (getNumResults() == 0)
    return emitOpError("needs a result");
  if (!llvm::equal(getInto().getTypes(),
                   getResults().take_front(getInto().size()).getTypes()))
    return emitOpError(
        "must have a result of its type for each tensor in 'into'");
  if (getUndoes() && (getNumResults() != 1 || getInto().empty()))
    return emitOpError("undoes a scatter, so it needs one result, and 'into'");
  return success();
}

LogicalResult DispatchOp::verifySymbolUses(SymbolTableCollection &tables) {
  size_t checks = getChecksAttr() ? getChecksAttr().size() : 0;
  return verifyKernel(*this, getKernelAttr(),
                      getInputs().size() + getNumResults() + checks, tables);
}

LogicalResult AttentionPartsOp::verify() {
  SmallVector<Expr> query = getSizes(getQuery()), own = getSizes(getResult());
  Expr keys = getSizes(getKey())[2], valueSize = getSizes(getValue())[3];
  if (!own[2].getConstant() || own[2] == 0 || !query[3].getConstant() ||
      valueSize.getConstant().value_or(INT64_MAX) >
          own[4].getConstant().value_or(0) - 2)
    return emitOpError(
        "needs constant parts, and rows with room for two statistics");
  auto check = [&](StringRef name, Value tensor, const Expr &rows,
                   const Expr &columns) {
    return !tensor || succeeded(verifyShape(*this, name, tensor,
                                            {own[0], own[1], rows, columns}));
  };
  return success(check("query", getQuery(), own[3], query[3]) &&
                 check("key", getKey(), keys, query[3]) &&
                 check("value", getValue(), keys, valueSize) &&
                 check("mask", getMask(), own[3], keys));
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &tables) {
  return verifyKernel(*this, getKernelAttr(), getNumOperands(), tables);
}

LogicalResult schedule::FuncOp::verify() {
  if (getBody()->getNumArguments() != 0)
    return emitOpError("takes its inputs as 'schedule.input' ops");
  for (Operation &op : getOps()) {
    bool isOnTensors = isa<AttentionPartsOp, DispatchOp, FrozenOp>(op);
    if (!isa<RequireOp>(op) &&
        (op.getDialect() != (*this)->getDialect() || isOnTensors))
      return op.emitOpError("cannot be in a 'schedule.func'");
    auto tensor = op.getAttrOfType<TypeAttr>("tensor");
    auto type =
        tensor ? dyn_cast<RankedTensorType>(tensor.getValue()) : nullptr;
    if (type &&
        failed(verifyTensorType(type, [&] { return op.emitOpError(); })))
      return failure();
  }
  return success();
}

LogicalResult LaunchOp::verify() {
  for (auto [index, buffer] : llvm::enumerate(getOperands()))
    if (int64_t device = getBufferDevice(buffer);
        device != getDeviceAttr().getInt())
      return emitOpError() << "runs on gpu " << getDevice() << ", but buffer #"
                           << index << " is on "
                           << (device == kHostMemory
                                   ? "the host"
                                   : "gpu " + std::to_string(device));
  for (Value buffer : getWrites())
    if (llvm::is_contained(getReads(), buffer))
      return emitOpError("writes a buffer that it also reads");
  return success();
}

std::vector<CollectiveOp> CollectiveOp::getParts() {
  Operation *op = *this;
  for (uint64_t rank = getRank(); op && rank > 0; --rank)
    op = op->getPrevNode();
  std::vector<CollectiveOp> parts;
  for (; isa_and_present<CollectiveOp>(op) && parts.size() < getRanks();
       op = op->getNextNode())
    parts.push_back(cast<CollectiveOp>(op));
  return parts;
}

LogicalResult CollectiveOp::verify() {
  for (auto [index, buffer] : llvm::enumerate(getOperands()))
    if (getBufferDevice(buffer) != getDeviceAttr().getInt())
      return emitOpError() << "runs on gpu " << getDevice() << ", but buffer #"
                           << index << " is elsewhere";
  if (getSpansProcesses()) {
    if (getKind() != place::CollectiveKind::AllReduce || getRank() != 0 ||
        getRanks() != 1 || getInput() || getKernel())
      return emitOpError(
          "among processes must be an all-reduce in place, with one part");
    if (getWrites().empty() || getWrites().size() != getCounts().size())
      return emitOpError("needs one or more buffers, and a count for each");
    return success();
  }
  if (!getInput() || getCounts().size() != 1)
    return emitOpError("needs an input, and one count");
  bool reduces = getKind() != place::CollectiveKind::AllGather;
  if (getWrites().size() != (reduces ? 2 : 1) ||
      getKernel().has_value() != reduces)
    return emitOpError(
        "needs a kernel and scratch space if it reduces, and only then");
  std::vector<CollectiveOp> parts = getParts();
  bool agree = parts.size() == getRanks();
  for (auto [rank, part] : llvm::enumerate(parts))
    agree &= part.getRank() == rank && part.getKind() == getKind() &&
             part.getAxis() == getAxis() &&
             part.getCountsAttr() == getCountsAttr() &&
             part.getStream() == getStream();
  if (!agree)
    return emitOpError() << "must stand with equal parts for all " << getRanks()
                         << " ranks, in order";
  return success();
}

LogicalResult CopyOp::verify() {
  if (getSource() == getDestination())
    return emitOpError("copies a buffer to itself");
  for (Value buffer : getOperands())
    if ((getBufferSize(buffer) - getBytes()).getConstant().value_or(0) < 0)
      return emitOpError() << "copies " << getBytes()
                           << " bytes, but a buffer has "
                           << getBufferSize(buffer);
  return success();
}
