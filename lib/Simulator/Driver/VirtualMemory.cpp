//===- VirtualMemory.cpp - Memory that clients map ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Driver/VirtualMemory.h"

#include "Simulator/Driver/Machine.h"

#include <algorithm>
#include <bit>
#include <sys/mman.h>

namespace partita::sim {

static uint64_t mapPages(uint64_t address, uint64_t bytes, int protection) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void *pages = mmap(reinterpret_cast<void *>(address), bytes, protection,
                     address ? flags | MAP_FIXED : flags, -1, 0);
  if (pages == MAP_FAILED)
    throw std::bad_alloc();
  return reinterpret_cast<uint64_t>(pages);
}

static void unmapPages(Span span) {
  munmap(reinterpret_cast<void *>(span.begin), span.size());
}

static void checkSize(uint64_t bytes) {
  if (bytes == 0 || bytes % VirtualMemory::granularity || bytes >> 62)
    fail(Status::InvalidValue, bytes, " bytes are not a multiple of ",
         VirtualMemory::granularity);
}

VirtualMemory::~VirtualMemory() {
  for (auto [reserved, pages] : reservations)
    unmapPages(pages);
}

uint64_t VirtualMemory::reserve(uint64_t bytes, uint64_t alignment) {
  checkSize(bytes);
  if (alignment && !std::has_single_bit(alignment))
    fail(Status::InvalidValue, "the alignment must be a power of two");
  alignment = std::max(alignment, granularity);
  uint64_t pages = mapPages(0, bytes + alignment, PROT_NONE);
  uint64_t address = alignTo(pages, alignment);
  reservations[{address, address + bytes}] = {pages, pages + bytes + alignment};
  return address;
}

void VirtualMemory::unreserve(Span span) {
  auto found = reservations.find(span);
  if (found == reservations.end())
    fail(Status::InvalidValue, "no reservation has ", span.size(), " bytes at ",
         Hex{span.begin});
  if (mappings.lower_bound(span.begin) != mappings.lower_bound(span.end))
    fail(Status::InvalidValue, "a part of the reservation is still mapped");
  unmapPages(found->second);
  reservations.erase(found);
}

Handle VirtualMemory::create(uint64_t bytes, unsigned device) {
  checkSize(bytes);
  if (bytes > machine.getFreeBytes(device))
    throw Fault{Status::OutOfMemory};
  return blocks.emplace(machine.newHandle(), Block{bytes, device}).first->first;
}

VirtualMemory::Block &VirtualMemory::getBlock(Handle handle) {
  auto found = blocks.find(handle);
  if (found == blocks.end())
    fail(Status::InvalidValue, Hex{handle}, " is not a live block of memory");
  return found->second;
}

void VirtualMemory::release(Handle handle) {
  getBlock(handle);
  blocks.erase(handle);
  for (auto &[address, mapping] : mappings)
    if (mapping.block == handle)
      mapping.block = 0;
}

void VirtualMemory::map(Span span, Handle handle) {
  Block &block = getBlock(handle);
  if (block.wasMapped || span.size() != block.bytes)
    fail(Status::NotSupported, "a block can be mapped only once, and whole");
  bool isReserved =
      std::ranges::any_of(reservations, [&](const auto &reservation) {
        return reservation.first.contains(span);
      });
  auto next = mappings.lower_bound(span.end);
  bool isTaken = next != mappings.begin() &&
                 std::prev(next)->second.region.span.end > span.begin;
  if (span.begin % granularity || !isReserved || isTaken)
    fail(Status::InvalidValue, "the ", span.size(), " bytes at ",
         Hex{span.begin}, " must be aligned, reserved and not yet mapped");
  mapPages(span.begin, span.size(), PROT_READ | PROT_WRITE);
  if (!poison(reinterpret_cast<char *>(span.begin), span.size()))
    throw std::bad_alloc();
  block.wasMapped = true;
  mappings[span.begin] = {{span, Region::Virtual, block.device, 0}, handle};
  updateRegions();
}

std::vector<VirtualMemory::Mapping *> VirtualMemory::getMappings(Span span) {
  std::vector<Mapping *> found;
  uint64_t address = span.begin;
  while (address < span.end && mappings.contains(address)) {
    found.push_back(&mappings[address]);
    address = found.back()->region.span.end;
  }
  if (found.empty() || address != span.end)
    fail(Status::InvalidValue, "the ", span.size(), " bytes at ",
         Hex{span.begin}, " are not whole mappings");
  return found;
}

void VirtualMemory::unmap(Span span) {
  getMappings(span);
  mappings.erase(mappings.find(span.begin), mappings.lower_bound(span.end));
  updateRegions();
  machine.timeline.forget(SpanSet({span}));
  mapPages(span.begin, span.size(), PROT_NONE);
}

void VirtualMemory::setAccess(Span span, unsigned device, bool isGranted) {
  std::vector<Mapping *> chosen = getMappings(span);
  for (const Mapping *mapping : chosen)
    if (isGranted && mapping->region.device != device &&
        machine.config.peerAccess == PeerAccess::Off)
      fail(Status::InvalidDevice, "device ", device,
           " cannot be a peer of device ", mapping->region.device);
  for (Mapping *mapping : chosen) {
    mapping->region.granted &= ~(DeviceSet(1) << device);
    mapping->region.granted |= DeviceSet(isGranted) << device;
  }
  updateRegions();
}

void VirtualMemory::updateRegions() {
  for (const Region &region : machine.memory.list())
    if (region.kind == Region::Virtual)
      machine.memory.remove(region);
  std::vector<Region> joined;
  for (const auto &[address, mapping] : mappings) {
    const Region &region = mapping.region;
    if (!joined.empty() && joined.back().span.end == address &&
        joined.back().device == region.device &&
        joined.back().granted == region.granted)
      joined.back().span.end = region.span.end;
    else
      joined.push_back(region);
  }
  for (const Region &region : joined)
    machine.memory.add(region);
}

uint64_t VirtualMemory::getBytesInUse(unsigned device) const {
  uint64_t bytes = 0;
  for (const auto &[handle, block] : blocks)
    bytes += block.device == device ? block.bytes : 0;
  for (const auto &[address, mapping] : mappings)
    if (!mapping.block && mapping.region.device == device)
      bytes += mapping.region.span.size();
  return bytes;
}

} // namespace partita::sim
