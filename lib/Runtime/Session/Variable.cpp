//===- Variable.cpp - A tensor that a session keeps -----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Session/Variable.h"

#include "Runtime/Host/HostMemory.h"

#include <algorithm>

namespace partita::runtime {

static auto isPiece(const PartitaTensorInfo &part) {
  return [&](const Variable::Piece &piece) {
    return piece.info->device == part.device &&
           piece.info->splitDimension == part.splitDimension &&
           (part.splitDimension < 0 ||
            (piece.info->splitIndex == part.splitIndex &&
             piece.info->splitCount == part.splitCount));
  };
}

/// Returns zeros whose pages become resident only as they are written.
static Memory mapZeros(int64_t bytes) {
  void *data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED)
    fail(PartitaErrorOutOfMemory, "the host has no room for ", bytes, " bytes");
  Memory memory(static_cast<char *>(data),
                [bytes](char *start) { munmap(start, bytes); });
  // A cache fills from its start, in two globals for each layer. A huge page
  // there would be mostly waste.
  int64_t head = std::min(bytes, 4 * hugePageSize);
  madvise(data, head, MADV_NOHUGEPAGE);
  preferHugePages(memory.get() + head, bytes - head);
  return memory;
}

static bool isOnHost(const Variable::Piece &piece) {
  return piece.info->device == PARTITA_OFFLOADED;
}

Variable::Variable(Devices &devices, std::string name, PartitaDType dtype,
                   std::vector<int64_t> shape,
                   std::span<const PartitaTensorInfo *const> parts)
    : devices(devices), name(std::move(name)), shape(std::move(shape)),
      info{.name = this->name.c_str(),
           .shape = this->shape.data(),
           .rank = static_cast<int32_t>(this->shape.size()),
           .dtype = dtype,
           .device = PARTITA_OFFLOADED,
           .splitDimension = -1,
           .isGlobal = 1} {
  for (const PartitaTensorInfo *part : parts) {
    checkWholeType(this->shape, dtype, *part, concat("'", this->name, "'"));
    info.mutated |= part->mutated;
    if (std::ranges::none_of(pieces, isPiece(*part)))
      pieces.push_back({part, Part(*part, this->shape), nullptr});
  }
  if (pieces.empty())
    pieces.push_back({&info, Part(info, this->shape), nullptr});
  info.device = pieces.front().info->device;
}

PartitaTensor Variable::getArgument(const PartitaTensorInfo &part) const {
  const Piece &piece = *std::ranges::find_if(pieces, isPiece(part));
  return {piece.memory.get(), piece.part.shape.data(), info.rank, info.dtype,
          isOnHost(piece) ? PartitaMemoryHost : PartitaMemoryDevice};
}

void Variable::allocate(bool isSparse) {
  bool isOurs = devices.sharesHostMemory() && !devices.hasAllocator();
  for (Piece &piece : pieces) {
    int64_t bytes = piece.part.getBytes();
    piece.isMapped = isSparse && bytes > 0 && (isOurs || isOnHost(piece));
    if (piece.isMapped)
      piece.memory = mapZeros(bytes);
    else if (isOnHost(piece))
      piece.memory = allocateHostMemory(bytes);
    else
      piece.memory = devices.allocate(piece.info->device, bytes);
  }
}

void Variable::clear() {
  for (const Piece &piece : pieces) {
    int64_t bytes = piece.part.getBytes();
    if (piece.isMapped &&
        madvise(piece.memory.get(), bytes, MADV_DONTNEED) == 0)
      continue;
    if (isOnHost(piece))
      std::fill_n(piece.memory.get(), bytes, 0);
    else
      devices.clear(piece.info->device, piece.memory.get(), bytes);
  }
}

void Variable::writePiece(const Piece &piece, const char *source) {
  int64_t bytes = piece.part.getBytes();
  if (isOnHost(piece))
    std::copy_n(source, bytes, piece.memory.get());
  else
    devices.write(piece.info->device, piece.memory.get(), source, bytes);
}

void Variable::fill(std::span<const uint8_t> element) {
  for (const Piece &piece : pieces) {
    int64_t bytes = piece.part.getBytes();
    std::vector<char> repeated(bytes);
    for (int64_t at = 0; at < bytes; at += std::ssize(element))
      std::ranges::copy(element, repeated.begin() + at);
    writePiece(piece, repeated.data());
  }
}

void Variable::write(const char *whole) {
  for (const Piece &piece : pieces) {
    if (piece.part.isContiguous()) {
      writePiece(piece, whole + piece.part.getOffset());
      continue;
    }
    Memory gathered = allocateHostMemory(piece.part.getBytes());
    piece.part.gather(whole, gathered.get());
    writePiece(piece, gathered.get());
  }
}

void Variable::read(char *whole) const {
  for (const Piece &piece : pieces) {
    int64_t bytes = piece.part.getBytes();
    if (isOnHost(piece)) {
      piece.part.scatter(piece.memory.get(), whole);
    } else if (piece.part.isContiguous()) {
      devices.read(piece.info->device, whole + piece.part.getOffset(),
                   piece.memory.get(), bytes);
    } else {
      Memory copy = allocateHostMemory(bytes);
      devices.read(piece.info->device, copy.get(), piece.memory.get(), bytes);
      piece.part.scatter(copy.get(), whole);
    }
    // Any other piece is a replica.
    if (piece.info->splitDimension < 0)
      return;
  }
}

} // namespace partita::runtime
