//===- Weights.cpp - Finds or makes the forms that a call reads -----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Weights.h"

#include "Runtime/Host/HostMemory.h"
#include "Runtime/MappedPages.h"

#include <algorithm>
#include <ranges>

namespace partita::runtime {
using format::BufferKind;

static auto getWeightBlocks(const Function &function) {
  auto end = static_cast<uint32_t>(function.externals.size());
  return std::views::iota(
      end - static_cast<uint32_t>(function.getWeights().size()), end);
}

Weights::Weights(Parameters &parameters, const Function &function,
                 bool countsGlobals)
    : devices(parameters.getDevices()), function(function),
      sharesHostMemory(devices.sharesHostMemory()), keys(function.blockCount),
      tenant(parameters, makeKeys(countsGlobals)) {}

std::vector<Parameters::Holding> Weights::makeKeys(bool countsGlobals) {
  std::vector<Parameters::Holding> holdings;
  for (uint32_t block : getWeightBlocks(function)) {
    const Function::External &weight = function.externals[block];
    const format::TensorT &tensor = *weight.tensor;
    std::string part = tensor.split_dim < 0
                           ? "whole"
                           : concat(tensor.split_dim, ":", tensor.split_index,
                                    "/", tensor.split_count);
    keys[block] = concat(tensor.global ? "global " : "weight ", tensor.device,
                         " ", part, " ", tensor.name);
    // On a GPU, the original of a packed weight takes room beside it.
    if ((weight.usedByCalls || !sharesHostMemory) && !weight.isOffloaded() &&
        (countsGlobals || !tensor.global))
      holdings.push_back(
          {keys[block], static_cast<uint32_t>(tensor.device), block});
  }
  for (const Function::Buffer &buffer : function.buffers) {
    bool isPacked = buffer.format->kind == BufferKind::Persistent;
    if (!isPacked && buffer.format->kind != BufferKind::Constant)
      continue;
    keys[buffer.block] =
        isPacked && !buffer.format->key.empty()
            ? concat("packed ", buffer.device, " ", buffer.format->key)
            : concat("private ", reinterpret_cast<uintptr_t>(this), " ",
                     buffer.block);
    holdings.push_back({keys[buffer.block],
                        static_cast<uint32_t>(buffer.device), buffer.block});
  }
  return holdings;
}

void Weights::findHeldSizes(const PartitaCall &call, const Plan &plan,
                            std::vector<int64_t> &sizes) const {
  sizes = plan.blockSizes;
  for (uint32_t block : getWeightBlocks(function))
    if (const Function::External &weight = function.externals[block];
        !weight.usedByCalls &&
        weight.getArgument(call).memory != PartitaMemoryDevice)
      sizes[block] = Parameters::notHeld;
}

bool Weights::isCopied(const Request &request, uint32_t block) const {
  const Function::External &weight = function.externals[block];
  // A weight in host memory that is written is staged by each call instead.
  return request.shards.getRuns(weight.index).count ||
         (!sharesHostMemory &&
          request.call.weights[weight.index].memory != PartitaMemoryDevice &&
          !weight.isOffloaded() && !weight.isWritten());
}

Form::Source Weights::describe(const Request &request, uint32_t block) const {
  const Function::External &weight = function.externals[block];
  const PartitaTensor &tensor = request.call.weights[weight.index];
  return {weight.tensor->name, tensor.data, tensor.memory,
          request.shards.getRuns(weight.index), request.plan.blockSizes[block]};
}

bool Weights::serves(const Binding &binding, const Request &request) const {
  const std::vector<int64_t> &sizes = request.plan.blockSizes;
  // Steady calls check every weight, so this starts with what is cheap.
  uint32_t first = *getWeightBlocks(function).begin();
  auto isMissing = [&](uint32_t block) {
    return request.call.weights[block - first].memory != PartitaMemoryDevice &&
           !binding.forms[block] && isKept(request, block);
  };
  if ((!sharesHostMemory || request.shards.hasSplitWeights()) &&
      std::ranges::any_of(getWeightBlocks(function), isMissing))
    return false;
  auto isCurrent = [&](uint32_t block) {
    const Form::Identity &identity = binding.forms[block]->identity;
    return identity.version == request.call.weightsVersion &&
           identity.bytes == sizes[block];
  };
  auto isSame = [&](const std::pair<uint32_t, Form::Source> &entry) {
    const auto &[block, source] = entry;
    uint32_t index = function.externals[block].index;
    const PartitaTensor &tensor = request.call.weights[index];
    return tensor.data == source.data && tensor.memory == source.memory &&
           request.shards.getRuns(index) == source.runs &&
           sizes[block] == source.bytes;
  };
  return std::ranges::all_of(binding.formedBlocks, isCurrent) &&
         std::ranges::all_of(binding.sources, isSame);
}

Memory Weights::copy(const Request &request, uint32_t block) {
  const Function::External &weight = function.externals[block];
  const PartitaTensor &tensor = request.call.weights[weight.index];
  const Shards::Runs &runs = request.shards.getRuns(weight.index);
  const char *source = static_cast<const char *>(tensor.data);
  int64_t bytes = request.plan.blockSizes[block];
  int32_t device = weight.tensor->device;
  Memory result = weight.isOffloaded() ? allocateHostMemory(bytes)
                                       : devices.allocate(device, bytes);
  if (!weight.isOffloaded())
    request.statistics[device][PartitaStatisticStreamedBytes] += bytes;
  if (sharesHostMemory || weight.isOffloaded()) {
    runs.gather(source, result.get());
    return result;
  }

  Memory gathered;
  if (runs.count) {
    gathered = allocateHostMemory(bytes);
    runs.gather(source, gathered.get());
    source = gathered.get();
  }
  constexpr int64_t pieceBytes = 16 << 20;
  readInPieces(source, bytes, pieceBytes,
               tensor.memory == PartitaMemoryMappedFile,
               [&](int64_t offset, int64_t size) {
                 devices.getPlatform().write(device, result.get() + offset,
                                             source + offset, size);
               });
  return result;
}

void Weights::pointBlocks(const Request &request,
                          const Binding &binding) const {
  const PartitaCall &call = request.call;
  char **next = request.blocks.data();
  for (std::span tensors :
       {std::span(call.inputs, function.getInputs().size()),
        std::span(call.outputs, function.getOutputs().size()),
        std::span(call.weights, function.getWeights().size())})
    for (const PartitaTensor &tensor : tensors)
      *next++ = static_cast<char *>(tensor.data);
  for (uint32_t block : binding.formedBlocks)
    request.blocks[block] = binding.forms[block]->memory.get();
}

void Weights::prepare(const Request &request, const Function::Phase &recipe,
                      std::span<const std::shared_ptr<Form>> made) {
  std::vector<Memory> temporaries;
  for (uint32_t buffer : recipe.results) {
    uint32_t block = function.buffers[buffer].block;
    // A result that exists already may be in use, so it is not written again.
    Memory &memory =
        made[block] ? made[block]->memory : temporaries.emplace_back();
    memory = devices.allocate(function.buffers[buffer].device,
                              request.plan.blockSizes[block]);
    request.blocks[block] = memory.get();
  }
  for (uint32_t block : recipe.externals)
    if (isCopied(request, block) && !isKept(request, block))
      request.blocks[block] =
          temporaries.emplace_back(copy(request, block)).get();
  request.prepare(recipe);

  for (uint32_t index = recipe.begin; index < recipe.end; ++index) {
    const Function::Step &step = function.steps[index];
    const format::CopyT *load = step.format->action.AsCopy();
    if (load && step.recipe == recipe.recipe &&
        function.buffers[load->source].device == PARTITA_OFFLOADED)
      request.statistics[function.buffers[load->destination].device]
                        [PartitaStatisticStreamedBytes] +=
          request.plan.steps[index].bytes;
  }
}

std::shared_ptr<const Binding> Weights::derive(const Request &request) {
  auto binding = std::make_shared<Binding>();
  binding->forms.resize(function.blockCount);
  // Every stale form is freed before any is made, so that both never coexist.
  std::vector<std::shared_ptr<Form>> made(function.blockCount);
  auto look = [&](uint32_t block, std::span<const uint32_t> sources) {
    if (!request.prepare)
      failArgument("a captured call cannot upload or pack weights; make the "
                   "same call once before capturing it");
    Form::Identity identity{
        request.call.weightsVersion, request.plan.blockSizes[block], {}};
    for (uint32_t source : sources)
      identity.sources.insert(
          binding->sources.emplace_back(source, describe(request, source))
              .second);
    std::shared_ptr<const Form> &form = binding->forms[block];
    form = tenant.find(keys[block], identity);
    if (!form)
      form = made[block] = std::make_shared<Form>(
          Form{keys[block], std::move(identity), nullptr});
    binding->formedBlocks.push_back(block);
  };
  for (uint32_t block : getWeightBlocks(function))
    if (isKept(request, block))
      look(block, {&block, 1});
  for (const Function::Phase &recipe : function.recipes)
    for (uint32_t buffer : recipe.results)
      look(function.buffers[buffer].block, recipe.externals);
  if (!request.prepare)
    return binding;

  for (uint32_t block : getWeightBlocks(function))
    if (made[block])
      made[block]->memory = copy(request, block);
  auto isMissing = [&](uint32_t buffer) {
    return made[function.buffers[buffer].block] != nullptr;
  };
  for (const Function::Phase &recipe : function.recipes) {
    if (!recipe.results.empty() &&
        std::ranges::none_of(recipe.results, isMissing))
      continue;
    pointBlocks(request, *binding);
    prepare(request, recipe, made);
  }
  tenant.publish(binding);
  return binding;
}

std::shared_ptr<const Binding> Weights::bind(const Request &request) {
  std::shared_ptr<const Binding> binding = tenant.getBinding();
  if (!binding || !serves(*binding, request)) {
    binding.reset();
    auto lock = tenant.lockForms();
    binding = derive(request);
  }
  pointBlocks(request, *binding);
  return binding;
}

} // namespace partita::runtime
