//===- Shards.cpp - Finds shards in whole weights -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Shards.h"

#include "Runtime/MappedPages.h"
#include "Runtime/TensorType.h"

#include <cstring>

namespace partita::runtime {

void Shards::Runs::gather(const char *first, char *destination) const {
  constexpr int64_t pieceBytes = 4 << 20;
  int64_t runsInPiece = std::max<int64_t>(1, pieceBytes / pitch);
  readInPieces(
      first, (count - 1) * pitch + bytes, runsInPiece * pitch, isMapped,
      [&](int64_t offset, int64_t size) {
        for (int64_t run = offset / pitch; run * pitch < offset + size; ++run)
          std::memcpy(destination + run * bytes, first + run * pitch, bytes);
      });
}

Shards::Shards(const Function &function)
    : function(function), shapes(function.getWeights().size()),
      runs(shapes.size()) {
  for (const Function::External &weight : function.getWeights())
    anySplit |= weight.tensor->split_dim >= 0;
}

void Shards::narrow(const Function::External &weight, int64_t shardSize) {
  PartitaTensor &tensor = weights[weight.index];
  std::vector<int64_t> &shape = shapes[weight.index];
  shape.assign(tensor.shape, tensor.shape + tensor.rank);
  int64_t wholeBytes = getByteSize(shape, tensor.dtype).value_or(0);
  int32_t dimension = weight.tensor->split_dim;
  shape[dimension] = shardSize;
  tensor.shape = shape.data();
  if (wholeBytes == 0 || !tensor.data)
    return;

  int64_t runBytes =
      *getByteSize(std::span(shape).subspan(dimension), tensor.dtype);
  int64_t pitch = runBytes * weight.tensor->split_count;
  tensor.data =
      static_cast<char *>(tensor.data) + runBytes * weight.tensor->split_index;
  if (pitch == wholeBytes)
    return;
  if (weight.isWritten())
    failArgument(weight.getName(),
                 " is written to, so pass each of its shards");
  runs[weight.index] = {wholeBytes / pitch, runBytes, pitch,
                        tensor.memory == PartitaMemoryMappedFile};
  // From here on it stands for the gathered copy.
  tensor.memory = PartitaMemoryHost;
}

const PartitaCall &Shards::select(const PartitaCall &call,
                                  const ExprValues &values,
                                  bool devicesShareHostMemory) {
  // What fits neither a shard nor the whole is left for Shapes to report.
  if (!anySplit || !call.weights ||
      call.weightCount != function.signature.weightCount)
    return call;
  weights.assign(call.weights, call.weights + call.weightCount);
  for (const Function::External &weight : function.getWeights()) {
    const format::TensorT &declared = *weight.tensor;
    const PartitaTensor &tensor = weights[weight.index];
    runs[weight.index] = {};
    if (declared.split_dim < 0 || tensor.rank != std::ssize(declared.shape) ||
        !tensor.shape ||
        tensor.dtype != static_cast<PartitaDType>(declared.dtype))
      continue;
    int64_t size = tensor.shape[declared.split_dim];
    int64_t shardSize = values[declared.shape[declared.split_dim]];
    if (size == shardSize || size % declared.split_count != 0 ||
        size / declared.split_count != shardSize)
      continue;
    if (tensor.memory == PartitaMemoryDevice && !devicesShareHostMemory &&
        !weight.isOffloaded())
      failArgument(weight.getName(),
                   " is split over GPUs, so pass each of its shards, or the "
                   "whole in host memory");
    narrow(weight, shardSize);
  }
  narrowed = call;
  narrowed.weights = weights.data();
  return narrowed;
}

} // namespace partita::runtime
