//===- Extensions.cpp - Simulator calls beyond the driver API -------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Extensions.h"

#include "Simulator/Driver/Entry.h"

#include <cstdio>
#include <utility>

using namespace partita::sim;

static Region makeAdoption(Machine &machine, int device, const void *address,
                           size_t bytes) {
  auto begin = reinterpret_cast<uint64_t>(address);
  if (bytes != 0 && (!address || begin + bytes < begin))
    fail(Status::InvalidValue, "there are no ", bytes, " bytes at ",
         Hex{begin});
  return {
      {begin, begin + bytes}, Region::Adopted, machine.checkDevice(device), 0};
}

int partitaSimAdopt(int device, const void *address, size_t bytes) {
  auto adopt = [&](Machine &machine) {
    Region region = makeAdoption(machine, device, address, bytes);
    if (bytes != 0)
      machine.memory.add(region);
  };
  return int(enter(__func__, adopt, CallKind::Extension));
}

int partitaSimRelease(int device, const void *address, size_t bytes) {
  auto release = [&](Machine &machine) {
    Region region = makeAdoption(machine, device, address, bytes);
    if (bytes == 0)
      return;
    if (!machine.memory.findAt(region.span.begin, [&](const Region &other) {
          return other == region;
        }))
      fail(Status::InvalidValue, region, " does not exist");
    machine.release(region);
  };
  return int(enter(__func__, release, CallKind::Extension));
}

template <typename Fn>
static auto withLibrary(Fn fn) {
  std::lock_guard lock(Library::get().mutex);
  return fn(Library::get());
}

bool partitaSimIsAllocated(const void *address) {
  auto begin = reinterpret_cast<uint64_t>(address);
  return withLibrary([&](Library &library) {
    return library.machine && library.machine->memory.isAllocated(begin);
  });
}

size_t partitaSimLastFault(char *buffer, size_t capacity) {
  return withLibrary([&](Library &library) {
    return std::snprintf(buffer, capacity, "%s", library.lastFault.c_str());
  });
}

size_t partitaSimReadCounters(PartitaSimCounters *counters, size_t capacity) {
  return withLibrary([&](Library &library) {
    size_t count = 0;
    if (library.machine)
      for (const auto &[name, totals] : library.machine->counters)
        if (count++ < capacity)
          *counters++ = totals;
    return count;
  });
}

void partitaSimResetCounters() {
  withLibrary([](Library &library) {
    if (library.machine)
      library.machine->counters.clear();
  });
}

void partitaSimLiveResources(PartitaSimResources *resources) {
  *resources = withLibrary([](Library &library) {
    return library.machine ? library.machine->countResources()
                           : PartitaSimResources{};
  });
}

uint64_t partitaSimLiveGraphs() {
  return withLibrary([](Library &library) {
    return library.machine ? library.machine->countGraphs() : 0;
  });
}

uint64_t partitaSimLiveBlasLtObjects() {
  return withLibrary([](Library &library) {
    return library.machine ? library.machine->blasLt.size() : 0;
  });
}

void partitaSimTakeCalls(void (*visit)(const char *, uint64_t, void *),
                         void *userData) {
  auto calls = withLibrary(
      [](Library &library) { return std::exchange(library.callsByName, {}); });
  for (auto [name, count] : calls)
    visit(std::string(name).c_str(), count, userData);
}

uint64_t partitaSimCallCount() {
  return withLibrary([](Library &library) { return library.calls; });
}

uint64_t partitaSimHostWaits() {
  return withLibrary([](Library &library) {
    return library.machine ? library.machine->hostWaits : 0;
  });
}

void partitaSimReset() {
  withLibrary([](Library &library) {
    library.machine.reset();
    library.initialized = false;
    library.calls = 0;
    library.callsByName.clear();
    library.lastFault.clear();
    Machine::getContextStack().clear();
  });
}
