//===- PlaceOps.cpp - Ops of the place dialect ----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Place/IR/Place.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::partita::place;

//===----------------------------------------------------------------------===//
// DeviceMapOp
//===----------------------------------------------------------------------===//

static ParseResult parseEntries(OpAsmParser &parser, ArrayAttr &keys,
                                ArrayAttr &devices) {
  SmallVector<Attribute> keyList, deviceList;
  auto parseEntry = [&]() -> ParseResult {
    std::string key;
    if (parser.parseString(&key) || parser.parseEqual())
      return failure();
    keyList.push_back(parser.getBuilder().getStringAttr(key));
    return parser.parseAttribute(deviceList.emplace_back());
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseEntry))
    return failure();
  keys = parser.getBuilder().getArrayAttr(keyList);
  devices = parser.getBuilder().getArrayAttr(deviceList);
  return success();
}

static void printEntries(OpAsmPrinter &printer, Operation *, ArrayAttr keys,
                         ArrayAttr devices) {
  printer << '[';
  printer.increaseIndent();
  llvm::ListSeparator comma(",");
  for (auto [key, device] : llvm::zip(keys, devices)) {
    printer << StringRef(comma);
    printer.printNewline();
    printer << key << " = ";
    printer.printAttributeWithoutType(device);
  }
  printer.decreaseIndent();
  printer << ']';
}

static bool isDevice(Attribute value) {
  if (auto placement = dyn_cast<OnAttr>(value))
    return placement == OnAttr::get(value.getContext(), placement.getDevice(),
                                    placement.getOffloaded());
  if (auto name = dyn_cast<StringAttr>(value))
    return name == "cpu" || name == "disk";
  auto number = dyn_cast<IntegerAttr>(value);
  return number && number.getType().isSignlessInteger(64) &&
         number.getValue().ult(MeshAttr::kMaxDevices);
}

LogicalResult DeviceMapOp::verify() {
  if (getKeys().size() != getDevices().size())
    return emitOpError() << "has " << getKeys().size() << " keys, but "
                         << getDevices().size() << " devices";
  DenseSet<Attribute> seen;
  for (auto [key, device] : llvm::zip(getKeys(), getDevices())) {
    if (!seen.insert(key).second)
      return emitOpError() << "lists " << key << " twice";
    if (!isDevice(device))
      return emitOpError() << "maps " << key << " to " << device
                           << ", which is not a number from 0 to "
                           << MeshAttr::kMaxDevices - 1
                           << ", \"cpu\" or \"disk\"";
  }
  DeviceMapOp first = *(*this)->getBlock()->getOps<DeviceMapOp>().begin();
  if (first != *this)
    return emitOpError("is the module's second device map")
               .attachNote(first.getLoc())
           << "the first is here";
  return success();
}

//===----------------------------------------------------------------------===//
// TransferOp
//===----------------------------------------------------------------------===//

LogicalResult TransferOp::verify() {
  OnAttr destination = getPlacement(getType());
  if (!destination)
    return emitOpError("result must have a placement");
  if (destination.getOffloaded())
    return emitOpError("result must be in a device's memory");
  if (destination.isPartial())
    return emitOpError("result cannot be partial");
  if (withPlacement(getInput().getType(), destination) !=
      withPlacement(getType(), destination))
    return emitOpError() << "may change only the placement, but turns "
                         << getInput().getType() << " into " << getType();
  return success();
}

OpFoldResult TransferOp::fold(FoldAdaptor) {
  if (getInput().getType() == getType())
    return getInput();
  auto earlier = getInput().getDefiningOp<TransferOp>();
  if (earlier && earlier.getInput().getType() == getType())
    return earlier.getInput();
  return {};
}

//===----------------------------------------------------------------------===//
// CollectiveOp
//===----------------------------------------------------------------------===//

static LogicalResult verifyAmongProcesses(CollectiveOp op) {
  if (op.getKind() != CollectiveKind::AllReduce || op.getNumOperands() != 1 ||
      op.getNumResults() != 1)
    return op.emitOpError(
        "among processes must be an all-reduce of one tensor");
  RankedTensorType type = withPlacement(op.getType(0), {});
  if (withPlacement(op.getOperand(0).getType(), {}) != type)
    return op.emitOpError() << "cannot turn " << op.getOperand(0).getType()
                            << " into " << op.getType(0);
  if (type.getElementType().isInteger(1))
    return op.emitOpError("cannot sum booleans");
  return verifySameMesh(op);
}

LogicalResult CollectiveOp::verify() {
  if (getSpansProcesses())
    return verifyAmongProcesses(*this);
  auto ranks = static_cast<int64_t>(getNumOperands());
  if (ranks < 2 || getNumResults() != ranks)
    return emitOpError("needs two or more inputs, and as many results");
  DenseSet<Attribute> placements;
  for (auto [rank, input, output] :
       llvm::enumerate(getOperandTypes(), getResultTypes())) {
    OnAttr placement = getPlacement(input);
    if (!placement || placement != getPlacement(output) ||
        placement != OnAttr::get(getContext(), placement.getDevice()) ||
        !placements.insert(placement).second)
      return emitOpError() << "needs input and result #" << rank
                           << " on one device, which no other rank has";
    if (input != withPlacement(getOperand(0).getType(), placement) ||
        output != withPlacement(getType(0), placement))
      return emitOpError("needs the same types on every device");
  }

  auto small = withPlacement(getOperand(0).getType(), {});
  auto large = withPlacement(getType(0), {});
  if (getKind() == CollectiveKind::ReduceScatter)
    std::swap(small, large);
  SmallVector<int64_t> shape(small.getShape());
  if (getKind() != CollectiveKind::AllReduce)
    shape.insert(shape.begin(), ranks);
  if (large != small.clone(shape))
    return emitOpError() << "has " << large << " where " << small.clone(shape)
                         << " is needed";
  return success();
}

void CollectiveOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  // The other processes wait for it.
  if (getSpansProcesses())
    effects.emplace_back(MemoryEffects::Write::get());
}

// In bytecode, the kind stands alone if the rest has its default, which is how
// stored programs have it. Otherwise the axis comes first.
void CollectiveOp::writeProperties(DialectBytecodeWriter &writer) {
  if (getAxis() != MeshAttr::kTensorAxis || getSpansProcesses()) {
    writer.writeAttribute(getAxisAttr());
    writer.writeOptionalAttribute(getSpansProcessesAttr());
  }
  writer.writeAttribute(getKindAttr());
}

LogicalResult CollectiveOp::readProperties(DialectBytecodeReader &reader,
                                           OperationState &state) {
  auto &properties = state.getOrAddProperties<Properties>();
  Attribute first;
  if (failed(reader.readAttribute(first)))
    return failure();
  if ((properties.kind = dyn_cast<CollectiveKindAttr>(first)))
    return success();
  if (!(properties.axis = dyn_cast<StringAttr>(first)))
    return reader.emitError("a collective has neither a kind nor an axis");
  return failure(
      failed(reader.readOptionalAttribute(properties.spans_processes)) ||
      failed(reader.readAttribute(properties.kind)));
}

bool partita::place::spansProcesses(Operation *op) {
  auto collective = dyn_cast_if_present<CollectiveOp>(op);
  return collective && collective.getSpansProcesses();
}

#include "partita/Dialect/Place/IR/PlaceEnums.cpp.inc"

#define GET_OP_CLASSES
#include "partita/Dialect/Place/IR/PlaceOps.cpp.inc"
