//===- NamedWeights.cpp - The weights that parameters were given ----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Session/NamedWeights.h"

#include "Runtime/Session/Part.h"
#include "Runtime/Session/QuantizedWeights.h"

namespace partita::runtime {

NamedWeights &NamedWeights::of(Parameters &parameters) {
  std::lock_guard lock(parameters.attachmentMutex);
  if (!parameters.attachment)
    parameters.attachment = std::make_shared<NamedWeights>();
  return *static_cast<NamedWeights *>(parameters.attachment.get());
}

void NamedWeights::load(const std::string &path) {
  std::lock_guard lock(mutex);
  Checkpoint extended = checkpoint;
  extended.add(path);
  checkpoint = std::move(extended);
}

void NamedWeights::set(const std::string &name, const PartitaTensor &tensor) {
  std::string what = concat("weight '", name, "'");
  auto bytes = static_cast<size_t>(checkTensor(tensor, what));
  if (bytes && !tensor.data)
    failArgument(what, " has no data");
  Tensor borrowed{tensor.dtype,
                  {tensor.shape, tensor.shape + tensor.rank},
                  {nullptr, {static_cast<const char *>(tensor.data), bytes}}};
  std::lock_guard lock(mutex);
  given.insert_or_assign(name, Weight{std::move(borrowed), tensor.memory});
  ++generation;
}

NamedWeights::Weight NamedWeights::get(const PartitaTensorInfo &info) {
  std::string name = info.name, what = concat("weight '", name, "'");
  std::lock_guard lock(mutex);
  if (auto found = given.find(name); found != given.end()) {
    const Tensor &tensor = found->second.tensor;
    checkWholeType(tensor.shape, tensor.dtype, info, what);
    return found->second;
  }

  Tensor tensor = readWeight(checkpoint, name, info);
  if (checkpoint.contains(name))
    what = concat(checkpoint.locate(name), ": ", what);
  checkWholeType(tensor.shape, tensor.dtype, info, what);
  if (tensor.bytes.isMapped && tensor.isAligned())
    return {std::move(tensor), PartitaMemoryMappedFile};
  if (!copies.contains(name))
    copies[name] = tensor.isAligned() ? tensor.bytes : tensor.clone().bytes;
  tensor.bytes = copies[name];
  return {std::move(tensor), PartitaMemoryHost};
}

} // namespace partita::runtime
