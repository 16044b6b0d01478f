//===- Boundary.cpp - Whole tensors for a function that takes parts -------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Session/Boundary.h"

#include <algorithm>
#include <utility>

namespace partita::runtime {

Boundary::Boundary(const PartitaSignature &signature, Side side,
                   bool sharesHostMemory)
    : function(signature.name), noun(side == Side::Inputs ? "input" : "output"),
      isOutput(side == Side::Outputs), sharesHostMemory(sharesHostMemory),
      parts(isOutput ? std::span(signature.outputs, signature.outputCount)
                     : std::span(signature.inputs, signature.inputCount)),
      tensors(parts.size()), slots(parts.size()) {
  for (size_t index = 0; index < parts.size(); ++index) {
    if (isFirst(index)) {
      PartitaTensorInfo &whole = wholes.emplace_back(parts[index]);
      whole.shape = wholeShapes.emplace_back(getWholeShape(whole)).data();
      whole.splitDimension = -1;
      whole.splitIndex = whole.splitCount = 0;
    }
    wholes.back().mutated |= parts[index].mutated;
  }
}

void Boundary::cut(size_t index, bool shapesOnly) {
  const PartitaTensorInfo &info = parts[index];
  PartitaTensor &tensor = tensors[index];
  Slot &slot = slots[index];
  std::string what = concat(noun, " ", info.position);
  int64_t bytes = checkTensor(tensor, what);
  checkWholeType(getShape(tensor), tensor.dtype, info, what);
  const Part &part = slot.part.emplace(info, getShape(tensor));
  tensor.shape = part.shape.data();
  slot.destination = nullptr;
  if (shapesOnly || bytes == 0)
    return;

  bool isWritten = isOutput || info.mutated;
  if (!tensor.data)
    failArgument(what, " has no data");
  if (tensor.memory == PartitaMemoryDevice && !sharesHostMemory)
    failArgument(what, " lies on several devices, so pass it in host memory");
  if (tensor.memory == PartitaMemoryMappedFile && isWritten)
    failArgument(what, " is written to, so it cannot be a mapped file");
  auto *whole = static_cast<char *>(tensor.data);
  // Of the replicas that are written, only the first may be the caller's.
  bool isSpare = info.splitDimension < 0 && !isFirst(index) &&
                 (isOutput || wholes[info.position].mutated);
  if (part.isContiguous() && !isSpare) {
    tensor.data = whole + part.getOffset();
    return;
  }
  slot.copy.resize(part.getBytes() / sizeof(std::max_align_t) + 1);
  tensor.data = slot.copy.data();
  tensor.memory = PartitaMemoryHost;
  if (!isOutput)
    part.gather(whole, static_cast<char *>(tensor.data));
  if (isWritten && !isSpare)
    slot.destination = whole;
}

std::span<const PartitaTensor> Boundary::split(const PartitaTensor *given,
                                               int32_t count, bool shapesOnly) {
  if (!given)
    count = 0;
  if (count != std::ssize(wholes))
    failArgument("@", function, " has ", wholes.size(), " ", noun,
                 wholes.size() == 1 ? "" : "s", ", but got ", count);
  for (size_t index = 0; index < parts.size(); ++index) {
    tensors[index] = given[parts[index].position];
    if (!isAlone(index))
      cut(index, shapesOnly);
  }
  return tensors;
}

void Boundary::join() const {
  for (const Slot &slot : slots)
    if (slot.part && slot.destination)
      slot.part->scatter(reinterpret_cast<const char *>(slot.copy.data()),
                         slot.destination);
}

void Boundary::joinShapes(const int64_t *partSizes, int64_t *sizes) const {
  for (size_t index = 0; index < parts.size(); ++index) {
    PartitaTensorInfo solved = parts[index];
    solved.shape = std::exchange(partSizes, partSizes + solved.rank);
    if (isFirst(index))
      sizes = std::ranges::copy(getWholeShape(solved), sizes).out;
  }
}

} // namespace partita::runtime
