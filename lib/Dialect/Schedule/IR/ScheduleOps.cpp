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

#define GET_TYPEDEF_CLASSES
#include "Dialect/Schedule/IR/ScheduleTypes.cpp.inc"

#define GET_OP_CLASSES
#include "Dialect/Schedule/IR/ScheduleOps.cpp.inc"

void ScheduleDialect::initialize() {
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

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &tables) {
  return verifyKernel(*this, getKernelAttr(), getNumOperands(), tables);
}

LogicalResult LibraryCallOp::verifySymbolUses(SymbolTableCollection &tables) {
  if (getFinish() && failed(verifyKernel(*this, getFinishAttr(),
                                         getFinishBuffers().size(), tables)))
    return failure();
  return verifyKernel(*this, getKernelAttr(),
                      getReads().size() + getWrites().size(), tables);
}

LogicalResult schedule::FuncOp::verify() {
  if (getBody()->getNumArguments() != 0)
    return emitOpError("takes its inputs as 'schedule.input' ops");
  for (Operation &op : getOps()) {
    bool isOnTensors = isa<DispatchOp, FrozenOp>(op);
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

static bool isForLibrary(Value buffer) {
  auto temporary = buffer.getDefiningOp<TemporaryOp>();
  return temporary && temporary.getForLibrary();
}

/// Checks the buffers of a kernel. The first `numShared` may be on any device.
static LogicalResult verifyLaunch(StepOp step, ValueRange reads,
                                  ValueRange writes, size_t numShared = 0) {
  SmallVector<Value> buffers(reads);
  llvm::append_range(buffers, writes);
  for (auto [index, buffer] :
       llvm::drop_begin(llvm::enumerate(buffers), numShared))
    if (int64_t device = getBufferDevice(buffer);
        device != static_cast<int64_t>(step.getDevice()))
      return step.emitOpError()
             << "runs on gpu " << step.getDevice() << ", but buffer #" << index
             << " is on "
             << (device == kHostMemory ? "the host"
                                       : "gpu " + std::to_string(device));
  for (Value buffer : writes)
    if (llvm::is_contained(reads, buffer))
      return step.emitOpError("writes a buffer that it also reads");
  return success();
}

LogicalResult LaunchOp::verify() {
  if (SizesAttr offsets = getOffsetsAttr();
      offsets && offsets.getValues().size() != getReads().size())
    return emitOpError(
        "needs an offset for each buffer that it reads, or none");
  bool isFallback = isa<CollectiveOp>((*this)->getParentOp());
  return verifyLaunch(*this, getReads(), getWrites(),
                      isFallback ? getReads().size() : 0);
}

LogicalResult LibraryCallOp::verify() {
  if (!isa<schedule::FuncOp>((*this)->getParentOp()))
    return emitOpError("must be a step of every call");
  if (failed(verifyLaunch(*this, getReads(), getWrittenBuffers())))
    return failure();
  if (!llvm::all_of(getScratch(), isForLibrary))
    return emitOpError("needs scratch space that is 'for_library'");
  for (Value buffer : getOperands())
    if (!llvm::is_contained(getReads(), buffer) &&
        !llvm::is_contained(getWrittenBuffers(), buffer))
      return emitOpError("uses a buffer that is neither scratch space nor its "
                         "fallback's");
  for (NamedAttribute argument : getArguments()) {
    auto type = dyn_cast<TypeAttr>(argument.getValue());
    if (!isa<SizesAttr, FloatAttr, UnitAttr>(argument.getValue()) &&
        !(type && type.getValue().isIntOrFloat()))
      return emitOpError()
             << "needs sizes, a float, an element type or a flag for "
             << argument.getName();
  }
  return success();
}

SmallVector<uint64_t> CollectiveOp::getDevices() {
  if (getSpansProcesses())
    return {getDevice()};
  SmallVector<uint64_t> devices;
  for (Value input : getInputs())
    devices.push_back(getBufferDevice(input));
  return devices;
}

static LogicalResult verifySumOverProcesses(CollectiveOp op) {
  if (op.getKind() != place::CollectiveKind::AllReduce ||
      !op.getInputs().empty() || !op.getFallback().empty())
    return op.emitOpError(
        "among processes must be an all-reduce in place, with no fallback");
  if (op.getWrites().empty() || op.getWrites().size() != op.getCounts().size())
    return op.emitOpError("needs one or more buffers, and a count for each");
  return verifyLaunch(op, {}, op.getWrites());
}

LogicalResult CollectiveOp::verify() {
  if (getSpansProcesses())
    return verifySumOverProcesses(*this);

  SmallVector<uint64_t> devices = getDevices();
  auto isOn = [](Value buffer, uint64_t device) {
    return getBufferDevice(buffer) == static_cast<int64_t>(device);
  };
  auto isRepeated = [&](uint64_t device) {
    return llvm::count(devices, device) > 1;
  };
  if (devices.empty() || devices.front() != getDevice() ||
      llvm::any_of(devices, isRepeated) ||
      !llvm::equal(getWrites(), devices, isOn) || getCounts().size() != 1)
    return emitOpError("needs one count, and an input and an output on each of "
                       "several devices, starting with its own");
  for (Operation &op : getFallback().getOps()) {
    auto step = dyn_cast<StepOp>(op);
    if (!isa<LaunchOp, CopyOp, RecordOp, WaitOp>(op) ||
        !llvm::is_contained(devices, step.getDevice()) ||
        step.getStream() != getStream())
      return op.emitOpError("is no launch, copy or event on a stream of its "
                            "collective");
  }
  return success();
}

LogicalResult CopyOp::verify() {
  if (getSource() == getDestination())
    return emitOpError("copies a buffer to itself");
  for (const auto &[buffer, offset] :
       {std::pair<Value, std::optional<Expr>>(getSource(), getSourceOffset()),
        {getDestination(), getDestinationOffset()}}) {
    Expr room = getBufferSize(buffer) - offset.value_or(0);
    if ((room - getBytes()).getConstant().value_or(0) < 0)
      return emitOpError() << "copies " << getBytes()
                           << " bytes, but a buffer has " << room;
  }
  return success();
}
