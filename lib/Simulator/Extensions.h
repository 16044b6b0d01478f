//===- Extensions.h - Simulator calls beyond the driver API -----*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// What the simulator exports beside the CUDA driver API. Clients find these
// with dlsym; a real driver has none of them. All are thread-safe, need no
// current context, and are never hit by injected failures.
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_SIMULATOR_EXTENSIONS_H
#define PARTITA_SIMULATOR_EXTENSIONS_H

#include <cstddef>
#include <cstdint>

extern "C" {

/// Totals over all launches of the kernels that share one name.
struct PartitaSimCounters {
  /// Valid until partitaSimResetCounters or partitaSimReset.
  const char *kernel;
  uint64_t launches;
  /// Instructions, counted once for a whole warp.
  uint64_t instructions;
  uint64_t tensorCoreInstructions;
  /// Bytes of global memory, summed over threads.
  uint64_t bytesLoaded;
  uint64_t bytesStored;
  /// 32-byte sectors of global memory: the fewest that could hold the distinct
  /// bytes of each warp's access, and those that it touched.
  uint64_t sectorsUsed;
  uint64_t sectorsFetched;
  /// Warp accesses to shared memory, and the extra passes that they needed.
  uint64_t sharedAccesses;
  uint64_t bankConflicts;
  /// Bytes of global memory that each launch read, however often it read them.
  uint64_t distinctBytesLoaded;
};

/// What clients have made and not yet given back.
struct PartitaSimResources {
  /// Primary contexts count once for each retain.
  uint64_t contexts;
  uint64_t streams;
  uint64_t events;
  uint64_t modules;
  uint64_t deviceAllocations;
  uint64_t hostAllocations;
  uint64_t adoptions;
  uint64_t communicators;
};

/// Work on a device's memory that the client computes, in place of a kernel.
struct PartitaSimWork {
  const char *name;
  /// The bytes that it touches: for each range, the first address and the one
  /// after the last.
  const uint64_t *reads;
  size_t readCount;
  const uint64_t *writes;
  size_t writeCount;
  /// Does the work, and returns 0 if that succeeds. It may call the driver.
  /// Null for work that is already done, which cannot be captured.
  int (*run)(void *userData);
  void *userData;
};

/// Puts `work` on a stream of the primary context of `device`, where it is
/// checked, ordered and captured as a launch is. Returns a CUresult.
int partitaSimIssue(int device, uintptr_t stream, const PartitaSimWork *work);

/// Makes host bytes memory of `device`, at the same address. Ranges may overlap
/// or repeat, also across devices; each adoption needs its own release. An
/// empty range is accepted and ignored. Returns a CUresult.
int partitaSimAdopt(int device, const void *address, size_t bytes);

/// Undoes one adoption with the same arguments. Returns a CUresult.
int partitaSimRelease(int device, const void *address, size_t bytes);

/// Whether `address` is in memory that the driver API has allocated.
bool partitaSimIsAllocated(const void *address);

/// Copies the text of the latest fault, as snprintf would, and returns its
/// length: 0 if there has been none. Reading does not clear it.
size_t partitaSimLastFault(char *buffer, size_t capacity);

/// Fills up to `capacity` entries, in order of first launch, and returns how
/// many kernels have run.
size_t partitaSimReadCounters(PartitaSimCounters *counters, size_t capacity);

void partitaSimResetCounters();

void partitaSimLiveResources(PartitaSimResources *resources);

/// The graphs, executable graphs and captures that have not been ended.
uint64_t partitaSimLiveGraphs();

/// cuBLASLt's handles and descriptors that have not been destroyed.
uint64_t partitaSimLiveBlasLtObjects();

/// Passes `visit` the name of each function that was called since this one last
/// was, and how often.
void partitaSimTakeCalls(void (*visit)(const char *name, uint64_t count,
                                       void *userData),
                         void *userData);

/// The number of driver calls since start-up or partitaSimReset, as
/// PARTITA_SIM_FAIL_AT counts them.
uint64_t partitaSimCallCount();

/// How often the host has waited for a stream, an event, a context or a copy.
uint64_t partitaSimHostWaits();

/// Destroys every resource and forgets every fault, so that the next cuInit
/// reads the environment again. For tests; all handles become invalid.
void partitaSimReset();

} // extern "C"

#endif // PARTITA_SIMULATOR_EXTENSIONS_H
