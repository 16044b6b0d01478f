//===- Plan.cpp - A function's steps at given sizes -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Plan.h"

#include "Runtime/TensorType.h"

#include <algorithm>

namespace partita::runtime {
using format::BufferKind;

/// No memory is larger, and sums of such sizes do not overflow.
static constexpr int64_t maxSize = int64_t{1} << 47;

static int64_t checkSize(int64_t size) {
  if (size < 0 || size > maxSize)
    failArgument("these shapes give an impossible size, ", size);
  return size;
}

Plan::Plan(const Function &function, std::span<const Routine *const> routines)
    : blockSizes(function.blockCount), buffers(function.buffers.size()),
      steps(function.steps.size()), launchSizes(function.launchSizeCount),
      launchOffsets(function.launchBufferCount),
      libraryRooms(function.getDeviceCount()),
      boundaryBytes(function.getDeviceCount()),
      statistics(function.getDeviceCount()), function(function),
      routines(routines), librarySteps(routines.size()) {}

void Plan::planBlocks(const ExprValues &values) {
  for (size_t block = 0; block < function.externals.size(); ++block) {
    const format::TensorT &tensor = *function.externals[block].tensor;
    std::array<int64_t, maxRank> shape;
    std::ranges::transform(tensor.shape, shape.begin(),
                           [&](uint32_t size) { return values[size]; });
    std::optional<int64_t> bytes =
        getByteSize({shape.data(), tensor.shape.size()},
                    static_cast<PartitaDType>(tensor.dtype));
    if (!bytes)
      failArgument(function.externals[block].getName(),
                   " has an impossible shape");
    blockSizes[block] = checkSize(*bytes);
  }
  for (uint32_t device = 0; device < function.getDeviceCount(); ++device) {
    blockSizes[function.getArenaBlock(device)] =
        checkSize(values[function.format.arena_sizes[device]]);
    blockSizes[function.getStatusBlock(device)] = function.statusBytes[device];
  }
}

void Plan::planBuffers(const ExprValues &values) {
  for (size_t index = 0; index < buffers.size(); ++index) {
    const Function::Buffer &buffer = function.buffers[index];
    int64_t &blockSize = blockSizes[buffer.block];
    auto &[offset, size] = buffers[index];
    switch (buffer.format->kind) {
    case BufferKind::Arena:
      offset = checkSize(values[buffer.format->offset]);
      size = checkSize(values[buffer.format->size]);
      if (offset % Function::bufferAlignment != 0 || offset + size > blockSize)
        failProgram("buffer ", index, " is misaligned or outside its arena");
      break;
    case BufferKind::Scratch:
      offset = checkSize(values[buffer.format->offset]);
      size = checkSize(values[buffer.format->size]);
      if (offset % Function::bufferAlignment != 0 || offset < blockSize)
        failProgram("buffer ", index, " is misaligned or inside its arena");
      break;
    case BufferKind::Status:
      offset = buffer.statusOffset;
      size = sizeof(int32_t);
      break;
    case BufferKind::Constant:
      size = blockSize = std::ssize(buffer.format->data);
      break;
    case BufferKind::Persistent:
      size = blockSize = checkSize(values[buffer.format->size]);
      break;
    default:
      size = blockSize;
    }
  }
}

Plan::Step Plan::planVariant(const format::LaunchT &launch, uint32_t firstSize,
                             const ExprValues &values) {
  auto sizes = std::span(launchSizes).subspan(firstSize, launch.sizes.size());
  std::ranges::transform(launch.sizes, sizes.begin(),
                         [&](uint32_t size) { return values[size]; });
  const format::KernelT &kernel = *function.format.kernels[launch.kernel];
  kernelValues.evaluate(kernel.exprs, sizes);
  for (uint32_t index = 0; index < kernel.variants.size(); ++index) {
    const format::VariantT &variant = *kernel.variants[index];
    if (!kernelValues[variant.guard])
      continue;
    Step result{.hasWork = true, .variant = index};
    for (size_t axis = 0; axis < variant.grid.size(); ++axis) {
      result.grid[axis] = checkSize(kernelValues[variant.grid[axis]]);
      if (result.grid[axis] == 0)
        return {};
    }
    result.bytes = checkSize(kernelValues[variant.scratch]);
    maxScratch = std::max(maxScratch, result.bytes);
    return result;
  }
  failArgument("kernel '", kernel.name, "' has no variant for these shapes");
}

Plan::Step Plan::planLaunch(const Function::Step &step,
                            const ExprValues &values) {
  const format::LaunchT &launch = *findLaunch(step.format->action);
  Step result = planVariant(launch, step.firstSize, values);
  if (!result.hasWork)
    return result;
  for (size_t buffer = 0; buffer < launch.offsets.size(); ++buffer) {
    int64_t offset = checkSize(values[launch.offsets[buffer]]);
    if (offset > buffers[launch.buffers[buffer]].size)
      failProgram("a launch starts outside buffer ", launch.buffers[buffer]);
    launchOffsets[step.firstBuffer + buffer] = offset;
  }
  return result;
}

Plan::Step Plan::planCopy(const format::CopyT &copy,
                          const ExprValues &values) const {
  int64_t bytes = checkSize(values[copy.size]);
  if (bytes == 0)
    return {};
  auto checkOffset = [&](uint32_t buffer, uint32_t expr) {
    int64_t offset = checkSize(values[expr]);
    if (offset + bytes > buffers[buffer].size)
      failProgram("a copy overruns buffer ", buffer);
    return offset;
  };
  return {.hasWork = true,
          .bytes = bytes,
          .sourceOffset = checkOffset(copy.source, copy.source_offset),
          .destinationOffset =
              checkOffset(copy.destination, copy.destination_offset)};
}

Plan::Step Plan::planCollective(const Function::Step &step,
                                const ExprValues &values) {
  using format::CollectiveKind;
  const format::CollectiveT &collective = *step.format->action.AsCollective();
  int64_t rankCount = std::ssize(function.getChannel(collective).devices);
  int64_t total = 0;
  for (size_t tensor = 0; tensor < collective.counts.size(); ++tensor) {
    int64_t count = checkSize(values[collective.counts[tensor]]);
    int64_t bytes = count * dtypes[static_cast<size_t>(collective.dtype)].size;
    auto checkRoom = [&](std::span<const uint32_t> list, bool holdsAllParts) {
      for (uint32_t buffer : list.subspan(tensor * rankCount, rankCount))
        if (buffers[buffer].size / (holdsAllParts ? rankCount : 1) < bytes)
          failProgram("a collective overruns buffer ", buffer);
    };
    checkRoom(collective.inputs,
              collective.kind == CollectiveKind::ReduceScatter);
    checkRoom(collective.outputs, collective.kind == CollectiveKind::AllGather);
    launchSizes[step.firstSize + tensor] = count;
    total = checkSize(total + bytes);
  }
  return {.bytes = total};
}

void Plan::planLibraryCall(uint32_t index, const ExprValues &values) {
  const Function::Step &step = function.steps[index];
  const format::LibraryCallT &call = *step.format->action.AsLibraryCall();
  const Routine &routine = *routines[index];
  librarySteps[index].reset();
  if (!steps[index].hasWork || !values[call.guard])
    return;

  LibraryStep planned;
  for (const auto &argument : call.arguments) {
    planned.arguments.named.push_back({argument->name, {}, argument->number});
    for (uint32_t expr : argument->integers)
      planned.arguments.named.back().integers.push_back(values[expr]);
  }
  for (uint32_t buffer : call.buffers)
    planned.arguments.bufferBytes.push_back(buffers[buffer].size);
  if (!routine.suits(planned.arguments))
    return;
  if (!routine.refusal.empty()) {
    if (!std::ranges::count(refusals, &routine.refusal))
      refusals.push_back(&routine.refusal);
    return;
  }

  uint32_t device = step.format->device;
  LibraryRoom &room = libraryRooms[device];
  room.user = &routine;
  auto makeRoom = [&](std::span<const uint32_t> used) {
    for (uint32_t buffer : used)
      if (function.buffers[buffer].format->kind == BufferKind::Scratch)
        room.bytes = std::max(room.bytes,
                              buffers[buffer].offset + buffers[buffer].size -
                                  blockSizes[function.getArenaBlock(device)]);
  };
  makeRoom(call.buffers);
  if (call.finish) {
    makeRoom(call.finish->buffers);
    planned.finish = planVariant(
        *call.finish, step.firstSize + call.fallback->sizes.size(), values);
    room.finishCount += planned.finish.hasWork;
  }
  librarySteps[index] = std::move(planned);
}

void Plan::countMemory() {
  std::ranges::fill(boundaryBytes, 0);
  auto add = [&](int64_t &total, uint32_t block) {
    total = checkSize(total + blockSizes[block]);
  };
  for (uint32_t block = 0; block < function.externals.size(); ++block) {
    const Function::External &external = function.externals[block];
    int32_t device = external.tensor->device;
    if (external.kind != BufferKind::Weight)
      add(boundaryBytes[device], block);
    else if (external.usedByCalls && !external.isOffloaded())
      add(statistics[device][PartitaStatisticWeightBytes], block);
  }
  for (const Function::Buffer &buffer : function.buffers)
    if (buffer.format->kind == BufferKind::Persistent)
      add(statistics[buffer.device][PartitaStatisticWeightBytes], buffer.block);
  for (int32_t device : function.usedDevices)
    add(statistics[device][PartitaStatisticArenaBytes],
        function.getArenaBlock(device));
}

void Plan::countSteps() {
  for (uint32_t index = function.main.begin; index < function.main.end;
       ++index) {
    const format::StepT &step = *function.steps[index].format;
    if (const format::CollectiveT *collective = step.action.AsCollective()) {
      const format::ChannelT &channel = function.getChannel(*collective);
      for (uint32_t device : channel.devices)
        ++statistics[device][channel.spans_processes
                                 ? PartitaStatisticProcessSums
                                 : PartitaStatisticCollectives];
      index += function.steps[index].fallbackSize;
      continue;
    }
    if (!steps[index].hasWork || step.undoes)
      continue;
    const format::CopyT *copy = step.action.AsCopy();
    if (!copy) {
      ++statistics[step.device][PartitaStatisticKernels];
      continue;
    }
    int32_t source = function.buffers[copy->source].device;
    int32_t destination = function.buffers[copy->destination].device;
    DeviceStatistics &counts = statistics[destination];
    if (source == PARTITA_OFFLOADED) {
      counts[PartitaStatisticOffloadBytes] += steps[index].bytes;
      counts[PartitaStatisticStreamedBytes] += steps[index].bytes;
    } else if (source != destination) {
      ++counts[PartitaStatisticTransfers];
      counts[PartitaStatisticTransferBytes] += steps[index].bytes;
    }
  }
}

bool Plan::update(const Shapes &shapes) {
  if (planned && plannedSymbols == shapes.getSymbols())
    return false;
  planned = false;
  const ExprValues &values = shapes.getValues();
  planBlocks(values);
  planBuffers(values);
  maxScratch = 0;
  for (size_t index = 0; index < steps.size(); ++index) {
    const Function::Step &step = function.steps[index];
    if (findLaunch(step.format->action))
      steps[index] = planLaunch(step, values);
    else if (const format::CopyT *copy = step.format->action.AsCopy())
      steps[index] = planCopy(*copy, values);
    else if (step.format->action.AsCollective())
      steps[index] = planCollective(step, values);
  }
  std::ranges::fill(statistics, DeviceStatistics{});
  countMemory();
  refusals.clear();
  std::ranges::fill(libraryRooms, LibraryRoom{});
  for (uint32_t index = 0; index < routines.size(); ++index)
    if (routines[index])
      planLibraryCall(index, values);
  countSteps();
  plannedSymbols = shapes.getSymbols();
  planned = true;
  return true;
}

} // namespace partita::runtime
