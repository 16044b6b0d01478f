//===- PlacedTypes.cpp - Placement in tensor types ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita/Dialect/Place/IR/Place.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::place;

SmallVector<Attribute, 2> place::getEncodingParts(RankedTensorType type) {
  Attribute encoding = type.getEncoding();
  if (!encoding)
    return {};
  if (auto list = dyn_cast<ArrayAttr>(encoding))
    return SmallVector<Attribute, 2>(list.getValue());
  return {encoding};
}

OnAttr place::getPlacement(Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    for (Attribute part : getEncodingParts(tensor))
      if (auto placement = dyn_cast<OnAttr>(part))
        return placement;
  return {};
}

RankedTensorType place::withPlacement(Type type, OnAttr placement) {
  auto tensor = cast<RankedTensorType>(type);
  SmallVector<Attribute, 2> parts = getEncodingParts(tensor);
  llvm::erase_if(parts, llvm::IsaPred<OnAttr>);
  if (placement)
    parts.push_back(placement);
  if (parts.size() > 1)
    return tensor.cloneWithEncoding(ArrayAttr::get(type.getContext(), parts));
  return tensor.cloneWithEncoding(parts.empty() ? Attribute() : parts.front());
}

DenseI64ArrayAttr place::getShard(OnAttr placement, size_t rank) {
  SmallVector<size_t> axes = placement.getSplitAxes();
  if (axes.empty())
    return {};
  size_t axis = llvm::getSingleElement(axes);
  MeshAttr mesh = placement.getMesh();
  return DenseI64ArrayAttr::get(placement.getContext(),
                                {placement.getSpread()[axis],
                                 mesh.getCoordinate(rank, axis),
                                 mesh.getShape()[axis]});
}

LogicalResult place::verifyPlaced(Operation *func) {
  auto isPlaced = [](Type type) { return getPlacement(type) != nullptr; };
  Region &body = func->getRegion(0);
  if (body.hasOneBlock() && llvm::all_of(body.getArgumentTypes(), isPlaced) &&
      llvm::all_of(body.front(), [&](Operation &op) {
        return llvm::all_of(op.getResultTypes(), isPlaced);
      }))
    return success();
  return func->emitOpError("is not placed; run --partita-graph-pipeline and "
                           "--partita-place-pipeline first");
}

LogicalResult place::verifySameMesh(Operation *op) {
  SmallVector<Value> values(op->getOperands());
  llvm::append_range(values, op->getResults());
  auto describe = [&](size_t index) {
    return index < op->getNumOperands() ? "operand #" + std::to_string(index)
                                        : std::string("the result");
  };

  std::optional<size_t> first;
  for (auto [index, value] : llvm::enumerate(values)) {
    OnAttr placement = getPlacement(value.getType());
    if (!placement)
      continue;
    if (placement.getOffloaded())
      return op->emitOpError()
             << describe(index) << " is on " << placement.str()
             << ", where only 'place.transfer' may use it";
    if (!first)
      first = index;
    OnAttr expected = getPlacement(values[*first].getType());
    if (placement.getMesh() == expected.getMesh())
      continue;
    InFlightDiagnostic error = op->emitOpError()
                               << describe(*first) << " is on "
                               << expected.str() << ", but " << describe(index)
                               << " is on " << placement.str()
                               << "; move one with 'place.transfer'";
    if (index < op->getNumOperands())
      error.attachNote(value.getLoc()) << describe(index) << " is defined here";
    return error;
  }
  return success();
}
