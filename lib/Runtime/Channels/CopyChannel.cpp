//===- CopyChannel.cpp - Collectives as plain steps -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Channels/CopyChannel.h"

#include "Runtime/TensorType.h"

namespace partita::runtime {
using namespace format;

namespace {
class Expander {
public:
  Expander(const StepT &step, const std::vector<uint32_t> &devices,
           std::vector<Expr> &exprs)
      : step(step), collective(*step.action.AsCollective()), devices(devices),
        exprs(exprs), rankCount(devices.size()), zero(makeConstant(0)),
        partBytes(scale(collective.counts.front(),
                        dtypes[static_cast<size_t>(collective.dtype)].size)) {}

  /// Holds every rank until all have come this far.
  void addBarrier(uint32_t &eventCount) {
    for (uint32_t rank = 0; rank < rankCount; ++rank)
      add(rank, RecordT{{}, eventCount + rank});
    for (uint32_t rank = 0; rank < rankCount; ++rank)
      for (uint32_t peer = 0; peer < rankCount; ++peer)
        if (peer != rank)
          add(rank, WaitT{{}, eventCount + peer});
    eventCount += rankCount;
  }

  void addGather(uint32_t rank) {
    for (uint32_t peer = 0; peer < rankCount; ++peer)
      add(rank, CopyT{{},
                      collective.inputs[peer],
                      zero,
                      collective.outputs[rank],
                      scale(partBytes, peer),
                      partBytes});
  }

  void addSum(uint32_t rank, bool sharedMemory) {
    bool scatters = collective.kind == CollectiveKind::ReduceScatter;
    uint32_t partOffset = scatters ? scale(partBytes, rank) : zero;
    uint32_t slotUnits = combine(
        ExprKind::FloorDiv, combine(ExprKind::Add, partBytes, makeConstant(15)),
        makeConstant(16));
    LaunchT launch{.kernel = collective.kernel, .sizes = collective.sizes};
    for (uint32_t peer = 0; peer < rankCount; ++peer) {
      uint32_t buffer = collective.inputs[peer], offset = partOffset;
      // On a GPU even the rank's own part is copied if it may be unaligned.
      if (!sharedMemory && (peer != rank || scatters)) {
        uint32_t slot = scale(slotUnits, int64_t{16} * peer);
        add(rank,
            CopyT{
                {}, buffer, offset, collective.scratch[rank], slot, partBytes});
        buffer = collective.scratch[rank];
        offset = slot;
      }
      launch.buffers.push_back(buffer);
      launch.offsets.push_back(offset);
    }
    launch.buffers.push_back(collective.outputs[rank]);
    launch.offsets.push_back(zero);
    add(rank, std::move(launch));
  }

  std::vector<StepT> steps;

private:
  template <typename Action>
  void add(uint32_t rank, Action action) {
    StepT &added = steps.emplace_back();
    added.device = devices[rank];
    added.stream = step.stream;
    added.label = step.label;
    added.action.Set(std::move(action));
  }

  uint32_t combine(ExprKind kind, uint32_t lhs, uint32_t rhs,
                   int64_t value = 0) {
    exprs.emplace_back(kind, lhs, rhs, value);
    return exprs.size() - 1;
  }
  uint32_t makeConstant(int64_t value) {
    return combine(ExprKind::Constant, 0, 0, value);
  }
  uint32_t scale(uint32_t expr, int64_t factor) {
    return combine(ExprKind::Mul, expr, makeConstant(factor));
  }

  const StepT &step;
  const CollectiveT &collective;
  const std::vector<uint32_t> &devices;
  std::vector<Expr> &exprs;
  const uint32_t rankCount, zero, partBytes;
};
} // namespace

std::vector<StepT> CopyChannel::expand(const StepT &step,
                                       const std::vector<uint32_t> &devices,
                                       bool sharedMemory,
                                       std::vector<Expr> &exprs,
                                       uint32_t &eventCount) {
  Expander expander(step, devices, exprs);
  expander.addBarrier(eventCount);
  for (uint32_t rank = 0; rank < devices.size(); ++rank) {
    if (step.action.AsCollective()->kind == CollectiveKind::AllGather)
      expander.addGather(rank);
    else
      expander.addSum(rank, sharedMemory);
  }
  // No rank may overwrite its input while another still reads it.
  expander.addBarrier(eventCount);
  return std::move(expander.steps);
}

} // namespace partita::runtime
