//===- Cost.cpp - Which index vectors should step along -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conversion/KernelToVector/Cost.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::partita;
using namespace mlir::partita::host;

int64_t host::estimateExtent(const KernelBuilder &b, const Expr &extent) {
  constexpr int64_t typicalExtent = 256;
  Interval range = b.bounds.getInterval(extent);
  return std::max<int64_t>(
      {range.lower, std::min(range.upper, typicalExtent), 1});
}

int64_t host::getLoopWidth(const KernelBuilder &b, const Expr &extent) {
  return llvm::PowerOf2Ceil(b.getCapacity(extent, b.unit.getLanes()));
}

bool host::readsAlternately(Operation *op, const Run &run) {
  auto load = dyn_cast<kernel::LoadOp>(op);
  return load && run.stride == Expr(2) &&
         load.getType().getIntOrFloatBitWidth() >= 32;
}

bool host::isScattered(Operation *op, Value index, int64_t width) {
  Run run{0};
  if (auto load = dyn_cast<kernel::LoadOp>(op))
    run = kernel::analyzeRun(load, index, width);
  else if (auto decode = dyn_cast<kernel::DecodeOp>(op))
    run = kernel::analyzeRun(decode, index, width);
  else if (auto store = dyn_cast<kernel::StoreOp>(op))
    run = kernel::analyzeRun(store, index, width);
  // Interleaved rows of codes are adjacent bytes or words.
  if (auto decode = dyn_cast<kernel::DecodeOp>(op);
      decode && run.stride == Expr(decode.getCodes().interleave *
                                   decode.getEncoding().getCodesPerByte()))
    return false;
  return !run.isUniform() && !run.isContiguous() && !readsAlternately(op, run);
}

int64_t host::countScatteredAccesses(Region &region, Value index,
                                     int64_t width) {
  int64_t count = 0;
  region.walk([&](Operation *op) { count += isScattered(op, index, width); });
  return count;
}

double host::estimateStep(Region &region, Value index, int64_t width) {
  double cycles = 1;
  for (Operation &op : region.front().without_terminator()) {
    if (isa<kernel::LoadOp, kernel::DecodeOp, kernel::StoreOp>(op)) {
      double access = isa<kernel::LoadOp>(op) ? 1 : 2;
      if (width > 1 && isScattered(&op, index, width))
        access *= 1.5 * static_cast<double>(width);
      cycles += access;
    } else if (isa<math::MathDialect>(op.getDialect())) {
      cycles += 8;
    } else if (!op.hasTrait<OpTrait::ConstantLike>()) {
      cycles += 0.5;
    }
  }
  return cycles;
}

double host::estimatePoint(const KernelBuilder &b, Region &region,
                           unsigned axis) {
  Expr extent = kernel::getIndexExtents(region)[axis];
  int64_t width = getLoopWidth(b, extent);
  int64_t points = estimateExtent(b, extent);
  // Each run of the loop has a cost of its own.
  double cycles = 4 + (static_cast<double>(llvm::divideCeil(points, width)) *
                       estimateStep(region, region.getArgument(axis), width));
  return cycles / static_cast<double>(points);
}

unsigned host::chooseAxis(const KernelBuilder &b, Region &region) {
  unsigned best = kernel::getIndexExtents(region).size() - 1;
  double bestCycles = estimatePoint(b, region, best);
  for (unsigned axis = best; axis-- > 0;) {
    // The estimates ignore caches, which favour the later indices.
    double cycles = 1.25 * estimatePoint(b, region, axis);
    if (cycles < bestCycles)
      std::tie(best, bestCycles) = std::pair(axis, cycles);
  }
  return best;
}
