//===- Verifier.cpp - Checks a program's structure ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Verifier.h"

#include "Runtime/TensorType.h"

#include <algorithm>
#include <map>
#include <utility>

namespace partita::runtime {
using namespace format;

static constexpr size_t maxDevices = 1024;
static constexpr size_t maxStreams = 64;

static void checkIndex(int64_t index, size_t count, std::string_view what) {
  if (index < 0 || static_cast<size_t>(index) >= count)
    failProgram(what, " ", index, " is out of range; there are ", count);
}

/// Returns the number of symbols that `exprs` needs.
static size_t verifyExprs(const std::vector<Expr> &exprs) {
  size_t symbolCount = 0;
  for (size_t index = 0; index < exprs.size(); ++index) {
    const Expr &expr = exprs[index];
    if (expr.kind() > ExprKind::MAX)
      failProgram("expression ", index, " is of an unknown kind");
    if (expr.kind() == ExprKind::Symbol) {
      checkIndex(expr.value(), INT32_MAX, "symbol");
      symbolCount = std::max<size_t>(symbolCount, expr.value() + 1);
    } else if (expr.kind() != ExprKind::Constant &&
               std::max(expr.lhs(), expr.rhs()) >= index) {
      failProgram("expression ", index, " precedes its operands");
    }
  }
  return symbolCount;
}

namespace {
class FunctionVerifier {
public:
  FunctionVerifier(const ProgramT &program, const FunctionT &function)
      : program(program), function(function) {}

  void verify();

private:
  void checkExpr(uint32_t expr) const {
    checkIndex(expr, function.exprs.size(), "expression");
  }
  const BufferT &getBuffer(uint32_t index, bool inPrepare,
                           bool mayBeScratch = false) const;
  /// Returns null for a buffer that is no input, output or weight.
  const TensorT *getTensor(const BufferT &buffer) const;

  void verifyTensors(const std::vector<std::unique_ptr<TensorT>> &tensors,
                     bool mayOffload) const;
  void verifyBuffer(const BufferT &buffer) const;
  void verifyKernel(const KernelT &kernel);
  int32_t getDevice(const BufferT &buffer) const;
  void checkWritable(const BufferT &buffer) const;
  void verifyCollective(const CollectiveT &collective, uint32_t device,
                        bool inPrepare) const;
  void verifyLaunch(const LaunchT &launch, uint32_t device, bool inPrepare,
                    bool mayUseScratch = false) const;
  void verifyLibraryCall(const LibraryCallT &call, uint32_t device,
                         bool inPrepare) const;
  void verifyCopy(const CopyT &copy, bool inPrepare) const;
  void verifyChannel(const ChannelT &channel) const;
  void verifyPositions(const std::vector<std::unique_ptr<TensorT>> &) const;
  void verifyGlobalPart(const TensorT &part) const;
  void verifySteps(const std::vector<std::unique_ptr<StepT>> &steps,
                   bool inPrepare, const StepT *parent = nullptr);

  const ProgramT &program;
  const FunctionT &function;
  std::vector<size_t> kernelSizeCounts;
  /// For each event that the phase has recorded, the collective in whose
  /// fallback that is, or null.
  std::map<uint32_t, const StepT *> recorded;
  /// Of both phases, with those in fallbacks.
  size_t stepCount = 0;
};
} // namespace

const BufferT &FunctionVerifier::getBuffer(uint32_t index, bool inPrepare,
                                           bool mayBeScratch) const {
  checkIndex(index, function.buffers.size(), "buffer");
  const BufferT &buffer = *function.buffers[index];
  if (buffer.kind == BufferKind::Scratch && !mayBeScratch)
    failProgram("buffer ", index, " is only for libraries");
  if (inPrepare &&
      (buffer.kind == BufferKind::Input || buffer.kind == BufferKind::Output))
    failProgram("a step that prepares weights uses an input or output");
  return buffer;
}

const TensorT *FunctionVerifier::getTensor(const BufferT &buffer) const {
  const auto *tensors = buffer.kind == BufferKind::Input    ? &function.inputs
                        : buffer.kind == BufferKind::Output ? &function.outputs
                        : buffer.kind == BufferKind::Weight ? &function.weights
                                                            : nullptr;
  if (!tensors)
    return nullptr;
  checkIndex(buffer.index, tensors->size(), "tensor");
  return (*tensors)[buffer.index].get();
}

void FunctionVerifier::verifyTensors(
    const std::vector<std::unique_ptr<TensorT>> &tensors,
    bool mayOffload) const {
  for (const auto &tensor : tensors) {
    checkIndex(static_cast<int64_t>(tensor->dtype), dtypes.size(),
               "element type");
    if (tensor->shape.size() > maxRank)
      failProgram("a tensor has more than ", maxRank, " dimensions");
    for (uint32_t size : tensor->shape)
      checkExpr(size);
    if (tensor->split_dim >= 0) {
      checkIndex(tensor->split_dim, tensor->shape.size(), "split dimension");
      checkIndex(tensor->split_index, tensor->split_count, "shard");
    }
    if (!mayOffload || tensor->device != PARTITA_OFFLOADED)
      checkIndex(tensor->device, function.device_count, "device");
    else if (tensor->mutated)
      failProgram("offloaded weight '", tensor->name, "' is written to");
  }
}

void FunctionVerifier::verifyPositions(
    const std::vector<std::unique_ptr<TensorT>> &tensors) const {
  int64_t last = -1;
  for (const auto &tensor : tensors) {
    if (tensor->position != last && tensor->position != last + 1)
      failProgram("an input or output at position ", tensor->position,
                  " is out of order");
    last = tensor->position;
  }
}

void FunctionVerifier::verifyGlobalPart(const TensorT &part) const {
  auto matches = [&](const std::unique_ptr<GlobalT> &global) {
    return global->name == part.name && global->dtype == part.dtype &&
           global->shape.size() == part.shape.size();
  };
  if (std::ranges::none_of(program.globals, matches))
    failProgram("it declares no global of the name and type of '", part.name,
                "'");
}

void FunctionVerifier::verifyBuffer(const BufferT &buffer) const {
  if (buffer.kind > BufferKind::MAX)
    failProgram("a buffer is of an unknown kind");
  if (getTensor(buffer))
    return;
  checkIndex(buffer.device, function.device_count, "device");
  bool hasOffset =
      buffer.kind == BufferKind::Arena || buffer.kind == BufferKind::Scratch;
  if (hasOffset)
    checkExpr(buffer.offset);
  if (hasOffset || buffer.kind == BufferKind::Persistent)
    checkExpr(buffer.size);
}

void FunctionVerifier::verifyKernel(const KernelT &kernel) {
  kernelSizeCounts.push_back(verifyExprs(kernel.exprs));

  for (const auto &variant : kernel.variants) {
    checkIndex(variant->binary, program.binaries.size(), "binary");
    if (variant->grid.empty() || variant->grid.size() > 3 ||
        variant->block.size() > 3)
      failProgram("kernel '", kernel.name,
                  "' has a grid or block of the wrong rank");
    for (uint32_t expr : variant->grid)
      checkIndex(expr, kernel.exprs.size(), "expression");
    for (uint32_t expr : {variant->guard, variant->scratch})
      checkIndex(expr, kernel.exprs.size(), "expression");
  }
}

int32_t FunctionVerifier::getDevice(const BufferT &buffer) const {
  const TensorT *tensor = getTensor(buffer);
  return tensor ? tensor->device : buffer.device;
}

void FunctionVerifier::checkWritable(const BufferT &buffer) const {
  const TensorT *tensor = getTensor(buffer);
  if (buffer.kind == BufferKind::Constant ||
      (tensor && buffer.kind != BufferKind::Output && !tensor->mutated))
    failProgram("a copy writes to a read-only buffer");
}

void FunctionVerifier::verifyLaunch(const LaunchT &launch, uint32_t device,
                                    bool inPrepare, bool mayUseScratch) const {
  checkIndex(launch.kernel, function.kernels.size(), "kernel");
  const std::string &name = function.kernels[launch.kernel]->name;
  if (launch.sizes.size() < kernelSizeCounts[launch.kernel])
    failProgram("a launch of '", name, "' passes too few sizes");
  for (uint32_t size : launch.sizes)
    checkExpr(size);
  if (!launch.offsets.empty() && launch.offsets.size() != launch.buffers.size())
    failProgram("a launch of '", name, "' has offsets for only some buffers");
  for (uint32_t offset : launch.offsets)
    checkExpr(offset);
  for (uint32_t buffer : launch.buffers) {
    int64_t home = getDevice(getBuffer(buffer, inPrepare, mayUseScratch));
    if (program.target != "host" && home != device)
      failProgram("a launch of '", name, "' on device ", device,
                  " uses a buffer of device ", home);
  }
}

void FunctionVerifier::verifyLibraryCall(const LibraryCallT &call,
                                         uint32_t device,
                                         bool inPrepare) const {
  if (inPrepare || !call.fallback || !call.fallback->offsets.empty() ||
      (call.finish && !call.finish->offsets.empty()))
    failProgram("a call of '", call.routine,
                "' needs a fallback, takes no offsets, and cannot prepare "
                "weights");
  verifyLaunch(*call.fallback, device, inPrepare);
  checkExpr(call.guard);
  for (const auto &argument : call.arguments)
    for (uint32_t expr : argument->integers)
      checkExpr(expr);

  std::vector<uint32_t> used = call.buffers;
  if (call.finish) {
    verifyLaunch(*call.finish, device, inPrepare, /*mayUseScratch=*/true);
    used.insert(used.end(), call.finish->buffers.begin(),
                call.finish->buffers.end());
  }
  for (uint32_t index : used) {
    const BufferT &buffer = getBuffer(index, inPrepare, /*mayBeScratch=*/true);
    bool isOwnScratch = buffer.kind == BufferKind::Scratch &&
                        std::cmp_equal(buffer.device, device);
    if (!isOwnScratch && !std::ranges::count(call.fallback->buffers, index))
      failProgram("a call of '", call.routine, "' uses buffer ", index,
                  ", which its fallback does not");
  }
}

void FunctionVerifier::verifyCopy(const CopyT &copy, bool inPrepare) const {
  for (uint32_t expr : {copy.source_offset, copy.destination_offset, copy.size})
    checkExpr(expr);
  getBuffer(copy.source, inPrepare);
  checkWritable(getBuffer(copy.destination, inPrepare));
}

void FunctionVerifier::verifyChannel(const ChannelT &channel) const {
  size_t count = channel.devices.size();
  if (count == 0 ||
      count > (channel.spans_processes ? 1 : function.device_count))
    failProgram("a channel has ", count, " devices");
  for (uint32_t device : channel.devices) {
    checkIndex(device, function.device_count, "device");
    if (std::ranges::count(channel.devices, device) > 1)
      failProgram("a channel lists device ", device, " twice");
  }
}

void FunctionVerifier::verifyCollective(const CollectiveT &collective,
                                        uint32_t device, bool inPrepare) const {
  checkIndex(collective.channel, function.channels.size(), "channel");
  const ChannelT &channel = *function.channels[collective.channel];
  const std::vector<uint32_t> &devices = channel.devices;
  if (collective.kind > CollectiveKind::MAX)
    failProgram("a collective is of an unknown kind");
  checkIndex(static_cast<int64_t>(collective.dtype), dtypes.size(),
             "element type");
  for (uint32_t count : collective.counts)
    checkExpr(count);
  if (!std::ranges::count(devices, device))
    failProgram("a collective is a step of device ", device,
                ", which its channel lacks");

  auto checkBuffers = [&](const std::vector<uint32_t> &list, bool isWritten) {
    if (list.size() != collective.counts.size() * devices.size())
      failProgram("a collective lacks a buffer for some rank or tensor");
    for (size_t index = 0; index < list.size(); ++index) {
      const BufferT &buffer = getBuffer(list[index], inPrepare);
      if (isWritten)
        checkWritable(buffer);
      int64_t own = devices[index % devices.size()], home = getDevice(buffer);
      if (home != own)
        failProgram("a collective on device ", own, " uses a buffer of device ",
                    home);
    }
  };
  checkBuffers(collective.inputs, /*isWritten=*/false);
  checkBuffers(collective.outputs, /*isWritten=*/true);
  if (channel.spans_processes) {
    if (inPrepare || collective.kind != CollectiveKind::AllReduce ||
        collective.inputs != collective.outputs || !collective.fallback.empty())
      failProgram("a collective among processes must be an all-reduce in "
                  "place with no fallback, and cannot prepare weights");
    return;
  }
  if (collective.counts.size() != 1)
    failProgram("a collective within a process needs exactly one tensor");
  if (collective.fallback.empty())
    failProgram("a collective within a process needs a fallback");
  for (const auto &step : collective.fallback)
    if (!std::ranges::count(devices, step->device) ||
        step->action.AsCollective() || step->action.AsLibraryCall())
      failProgram("a collective's fallback may hold only launches, copies and "
                  "events of its channel's devices");
}

void FunctionVerifier::verifySteps(
    const std::vector<std::unique_ptr<StepT>> &steps, bool inPrepare,
    const StepT *parent) {
  for (const auto &step : steps) {
    checkIndex(step->device, function.device_count, "device");
    checkIndex(step->stream, maxStreams, "stream");
    if (step->undoes && (inPrepare || !step->action.AsLaunch()))
      failProgram("only a call's launches can undo a write");
    if (const LaunchT *launch = step->action.AsLaunch()) {
      verifyLaunch(*launch, step->device, inPrepare);
    } else if (const CopyT *copy = step->action.AsCopy()) {
      verifyCopy(*copy, inPrepare);
    } else if (const CollectiveT *collective = step->action.AsCollective()) {
      verifyCollective(*collective, step->device, inPrepare);
      verifySteps(collective->fallback, inPrepare, step.get());
    } else if (const LibraryCallT *call = step->action.AsLibraryCall()) {
      verifyLibraryCall(*call, step->device, inPrepare);
    } else if (const RecordT *record = step->action.AsRecord()) {
      checkIndex(record->event, stepCount, "event");
      if (!recorded.try_emplace(record->event, parent).second)
        failProgram("event ", record->event, " is recorded twice");
    } else if (const WaitT *wait = step->action.AsWait()) {
      // A fallback may not run, so its events are its own.
      auto found = recorded.find(wait->event);
      if (found == recorded.end() || found->second != parent)
        failProgram("event ", wait->event, " is awaited before it is recorded");
    } else {
      failProgram("a step has no known action");
    }
  }
}

void FunctionVerifier::verify() {
  if (function.device_count == 0 || function.device_count > maxDevices)
    failProgram("a function must have 1 to ", maxDevices, " devices, not ",
                function.device_count);
  if (function.arena_sizes.size() != function.device_count)
    failProgram("a function needs one arena for each device");
  if (verifyExprs(function.exprs) > function.symbols.size())
    failProgram("an expression uses an undeclared symbol");
  for (uint32_t size : function.arena_sizes)
    checkExpr(size);
  for (const auto &condition : function.conditions)
    checkExpr(condition->expr);
  verifyTensors(function.inputs, /*mayOffload=*/false);
  verifyTensors(function.outputs, /*mayOffload=*/false);
  verifyTensors(function.weights, /*mayOffload=*/true);
  verifyPositions(function.inputs);
  verifyPositions(function.outputs);
  for (const auto &weight : function.weights)
    if (weight->global)
      verifyGlobalPart(*weight);
  for (const auto &channel : function.channels)
    verifyChannel(*channel);
  for (const auto &buffer : function.buffers)
    verifyBuffer(*buffer);
  for (const auto &kernel : function.kernels)
    verifyKernel(*kernel);
  for (const auto *list : {&function.prepare, &function.steps})
    for (const auto &step : *list) {
      const CollectiveT *collective = step->action.AsCollective();
      stepCount += 1 + (collective ? collective->fallback.size() : 0);
    }
  verifySteps(function.prepare, /*inPrepare=*/true);
  recorded.clear();
  verifySteps(function.steps, /*inPrepare=*/false);
}

static void verifyGlobal(const GlobalT &global) {
  checkIndex(static_cast<int64_t>(global.dtype), dtypes.size(), "element type");
  auto dtype = static_cast<PartitaDType>(global.dtype);
  std::optional<int64_t> bytes = getByteSize(global.shape, dtype);
  if (!bytes || global.shape.size() > maxRank)
    failProgram("global '", global.name, "' has an impossible shape");
  int64_t given = std::ssize(global.value);
  if (given != 0 && given != dtypes[dtype].size && given != *bytes)
    failProgram("the value of global '", global.name, "' has ", given,
                " bytes, but its type has ", *bytes);
}

void verify(const ProgramT &program) {
  if (program.target != "host" && program.target != "cuda")
    failProgram("its target is neither 'host' nor 'cuda'");
  for (const auto &global : program.globals)
    verifyGlobal(*global);
  for (const auto &function : program.functions)
    FunctionVerifier(program, *function).verify();
}

} // namespace partita::runtime
