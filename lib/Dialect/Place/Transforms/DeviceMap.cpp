//===- DeviceMap.cpp - Looks names up in a device map ---------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dialect/Place/Transforms/DeviceMap.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::place;

bool place::covers(StringRef key, StringRef name) {
  return key.empty() ||
         (name.consume_front(key) && (name.empty() || name.front() == '.'));
}

StringRef place::getParentName(StringRef name) {
  size_t dot = name.rfind('.');
  return name.take_front(dot == StringRef::npos ? 0 : dot);
}

DeviceMap::DeviceMap(ModuleOp module, int64_t meshSize) {
  auto getMesh = [&](int64_t device, bool offloaded) {
    auto devices =
        llvm::to_vector(llvm::seq(device * meshSize, (device + 1) * meshSize));
    return OnAttr::getWhole(MeshAttr::get(module.getContext(), devices),
                            offloaded);
  };
  fallback = getMesh(0, false);
  auto maps = module.getOps<DeviceMapOp>();
  if (maps.empty())
    return;
  op = *maps.begin();

  // As in accelerate, offloaded weights run on the first device that is listed.
  const auto *first =
      llvm::find_if(op.getDevices(), llvm::IsaPred<IntegerAttr>);
  const auto *placed = llvm::find_if(op.getDevices(), llvm::IsaPred<OnAttr>);
  int64_t mainDevice = 0;
  if (first != op.getDevices().end())
    mainDevice = cast<IntegerAttr>(*first).getInt();
  else if (placed != op.getDevices().end())
    mainDevice = cast<OnAttr>(*placed).getDevice();
  for (auto [key, device] :
       llvm::zip(op.getKeys().getAsValueRange<StringAttr>(), op.getDevices())) {
    if (auto number = dyn_cast<IntegerAttr>(device))
      placements[key] = getMesh(number.getInt(), false);
    else if (auto placement = dyn_cast<OnAttr>(device))
      placements[key] =
          getMesh(placement.getDevice(), placement.getOffloaded());
    else
      placements[key] = getMesh(mainDevice, true);
  }
  fallback = getMesh(mainDevice, false);
}

OnAttr DeviceMap::lookupNamed(StringRef name) const {
  for (; !name.empty(); name = getParentName(name))
    if (OnAttr placement = placements.lookup(name))
      return placement;
  return {};
}

OnAttr DeviceMap::lookup(StringRef name) const {
  OnAttr named = lookupNamed(name);
  return named ? named : placements.lookup("");
}

DeviceMapOp place::replaceDeviceMap(ModuleOp module, ArrayRef<Attribute> keys,
                                    ArrayRef<Attribute> devices, Location loc) {
  if (DeviceMapOp old = DeviceMap(module).getOp())
    old.erase();
  auto builder = OpBuilder::atBlockBegin(module.getBody());
  return DeviceMapOp::create(builder, loc, builder.getArrayAttr(keys),
                             builder.getArrayAttr(devices));
}
