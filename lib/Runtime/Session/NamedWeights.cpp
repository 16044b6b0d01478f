//===- NamedWeights.cpp - The weights that parameters were given ----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Session/NamedWeights.h"

#include "Runtime/MappedPages.h"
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

static void writeNewFile(const std::string &path,
                         std::span<const Bytes> pieces) {
  constexpr int64_t chunkBytes = 16 << 20;
  File file(std::fopen(path.c_str(), "wbxe"), std::fclose);
  if (!file)
    failFile(path, "create");
  try {
    for (const Bytes &piece : pieces)
      readInPieces(piece.view.data(), std::ssize(piece.view), chunkBytes,
                   piece.isMapped, [&](int64_t offset, int64_t size) {
                     if (!std::fwrite(&piece.view[offset], size, 1, file.get()))
                       failFile(path, "write");
                   });
    if (std::fclose(file.release()) != 0)
      failFile(path, "write");
  } catch (...) {
    std::remove(path.c_str());
    throw;
  }
}

void NamedWeights::save(const Program &program, const std::string &path,
                        bool isAllOnHost) {
  std::map<std::string, Tensor> tensors;
  auto add = [&](const PartitaTensorInfo &info) {
    Weight weight = get(info);
    if (weight.memory == PartitaMemoryDevice && !isAllOnHost)
      failArgument("weight '", info.name,
                   "' is on a GPU, so it cannot be saved");
    weight.tensor.bytes.isMapped = weight.memory == PartitaMemoryMappedFile;
    tensors.emplace(info.name, std::move(weight.tensor));
  };
  for (const auto &function : program.functions)
    for (const PartitaTensorInfo &info : std::span(
             function->signature.weights, function->signature.weightCount))
      if (!info.isGlobal)
        add(info);
  for (const auto &global : program.format->globals)
    if (global->from_weights)
      add({.name = global->name.c_str(),
           .shape = global->shape.data(),
           .rank = static_cast<int32_t>(global->shape.size()),
           .dtype = static_cast<PartitaDType>(global->dtype),
           .splitDimension = -1});
  writeNewFile(path, printSafetensors({tensors.begin(), tensors.end()}));
}

} // namespace partita::runtime
