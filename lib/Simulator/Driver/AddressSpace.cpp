//===- AddressSpace.cpp - Who owns which addresses ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Driver/AddressSpace.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

namespace partita::sim {

/// Allocations are aligned as on a GPU, to 256 bytes and no more.
static constexpr uint64_t marginBytes = 256;
static constexpr uint64_t poisonFileBytes = 4 << 20;
static constexpr size_t rememberedFrees = 1024;

std::ostream &operator<<(std::ostream &os, const Region &region) {
  const char *names[] = {"allocation",         "module variable",
                         "mapped range",       "adopted range",
                         "managed allocation", "pinned allocation",
                         "registered range"};
  os << "the " << region.span.size() << "-byte " << names[region.kind] << " at "
     << Hex{region.span.begin};
  return region.belongsToDevice() ? os << " on device " << region.device : os;
}

/// Whether its pages are this class's own.
static bool isMapped(const Region &region) {
  return region.kind != Region::Adopted && region.kind != Region::Registered &&
         region.kind != Region::Virtual;
}

static Span getMapping(const Region &region) {
  return {region.span.begin - marginBytes, region.span.end + marginBytes};
}

static void *toPointer(uint64_t address) {
  return reinterpret_cast<void *>(address);
}

static void unmap(const Region &region) {
  Span mapping = getMapping(region);
  munmap(toPointer(mapping.begin), mapping.size());
}

/// Large allocations map a file of poison privately, again and again, so that
/// only the pages that are written cost memory.
bool poison(char *memory, uint64_t bytes) {
  uint64_t done = 0;
  if (bytes >= poisonFileBytes) {
    int file = memfd_create("partita-sim-poison", MFD_CLOEXEC);
    std::vector<char> contents(poisonFileBytes, char(poisonByte));
    bool ok = write(file, contents.data(), contents.size()) ==
              ssize_t(contents.size());
    for (; ok && done + poisonFileBytes <= bytes; done += poisonFileBytes)
      ok = mmap(memory + done, poisonFileBytes, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, 0) != MAP_FAILED;
    close(file);
    if (!ok)
      return false;
  }
  std::memset(memory + done, poisonByte, bytes - done);
  return true;
}

AddressSpace::~AddressSpace() {
  for (const auto &[address, region] : regions)
    if (isMapped(region))
      unmap(region);
  std::for_each(freed.begin(), freed.end(), unmap);
}

uint64_t AddressSpace::allocate(uint64_t bytes, Region::Kind kind,
                                unsigned device, Handle owner) {
  uint64_t mappedBytes = bytes + 2 * marginBytes;
  void *memory = mappedBytes < bytes
                     ? MAP_FAILED
                     : mmap(nullptr, mappedBytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED)
    throw std::bad_alloc();
  uint64_t address = reinterpret_cast<uint64_t>(memory) + marginBytes;
  Region region{{address, address + bytes}, kind, device, owner};
  if (!poison(static_cast<char *>(memory), mappedBytes)) {
    unmap(region);
    throw std::bad_alloc();
  }
  add(region);
  return address;
}

void AddressSpace::remove(const Region &region) {
  if (isMapped(region)) {
    Span mapping = getMapping(region);
    mmap(toPointer(mapping.begin), mapping.size(), PROT_NONE,
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
    freed.push_back(region);
    if (freed.size() > rememberedFrees) {
      unmap(freed.front());
      freed.pop_front();
    }
  }
  auto [first, end] = regions.equal_range(region.span.begin);
  regions.erase(std::find_if(
      first, end, [&](const auto &entry) { return entry.second == region; }));
}

const Region *AddressSpace::find(Span span, unsigned preferredDevice) const {
  const Region *found = nullptr;
  for (auto it = regions.upper_bound(span.begin); it != regions.begin();) {
    const Region &region = (--it)->second;
    if (!region.span.contains(span))
      continue;
    if (region.isReachableBy({DeviceSet(1) << preferredDevice}))
      return &region;
    found = &region;
  }
  return found;
}

bool AddressSpace::isAllocated(uint64_t address) const {
  for (auto it = regions.upper_bound(address); it != regions.begin();)
    if (const Region &region = (--it)->second;
        isMapped(region) || region.kind == Region::Virtual)
      return region.span.contains(address);
  return false;
}

bool AddressSpace::isReserved(uint64_t address) const {
  auto reserves = [&](const Region &region) {
    return isMapped(region) && getMapping(region).contains(address);
  };
  return std::any_of(freed.begin(), freed.end(), reserves) ||
         std::any_of(regions.begin(), regions.end(),
                     [&](const auto &entry) { return reserves(entry.second); });
}

std::vector<Region> AddressSpace::list() const {
  std::vector<Region> all;
  for (const auto &[address, region] : regions)
    all.push_back(region);
  return all;
}

uint64_t AddressSpace::getBytesInUse(unsigned device) const {
  uint64_t bytes = 0;
  for (const auto &[address, region] : regions)
    if (region.kind <= Region::Variable && region.device == device)
      bytes += region.span.size();
  return bytes;
}

SpanSet AddressSpace::getReachable(Reach reach) const {
  std::vector<Span> spans;
  for (const auto &[address, region] : regions)
    if (region.isReachableBy(reach))
      spans.push_back(region.span);
  return SpanSet(std::move(spans));
}

std::string AddressSpace::explain(Span span) const {
  for (const Region &region : freed)
    if (region.span.contains(span.begin))
      return concat("is in ", region, ", which has been freed");

  const Region *nearest = nullptr;
  uint64_t leastExcess = 1 << 20;
  for (const auto &[address, region] : regions) {
    if (region.span.contains(span))
      return concat("is in ", region,
                    region.kind == Region::Virtual
                        ? ", to which cuMemSetAccess has given no access"
                        : ", without peer access to that device");
    uint64_t excess = span.begin < address ? address - span.begin
                                           : span.end - region.span.end;
    if (excess < leastExcess) {
      leastExcess = excess;
      nearest = &region;
    }
  }
  if (!nearest)
    return "is out of bounds: no device memory is near";
  return concat("is out of bounds: it ",
                span.begin < nearest->span.begin ? "starts " : "ends ",
                leastExcess, leastExcess == 1 ? " byte " : " bytes ",
                span.begin < nearest->span.begin ? "before " : "past ",
                *nearest);
}

} // namespace partita::sim
