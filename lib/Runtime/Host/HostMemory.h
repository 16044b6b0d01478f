//===- HostMemory.h - Memory for host devices -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_HOST_HOSTMEMORY_H
#define PARTITA_LIB_RUNTIME_HOST_HOSTMEMORY_H

#include "Runtime/Error.h"
#include "Runtime/Platform.h"

#include <cstdlib>
#include <memory>
#include <sys/mman.h>

namespace partita::runtime {

inline constexpr int64_t cacheLineSize = 64, hugePageSize = 2 << 20;

/// Huge pages spare kernels that stream through memory most TLB misses, and
/// those that write to fresh memory most page faults.
inline void preferHugePages(void *data, size_t bytes) {
  if (std::align(hugePageSize, hugePageSize, data, bytes))
    madvise(data, bytes / hugePageSize * hugePageSize, MADV_HUGEPAGE);
}

/// Returns uninitialised memory, aligned to a cache line.
inline Memory allocateHostMemory(int64_t bytes) {
  int64_t alignment = bytes >= hugePageSize ? hugePageSize : cacheLineSize;
  void *data = nullptr;
  if (posix_memalign(&data, alignment, bytes) != 0)
    fail(PartitaErrorOutOfMemory, "the host has no room for ", bytes, " bytes");
  preferHugePages(data, bytes);
  return {static_cast<char *>(data), std::free};
}

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_HOST_HOSTMEMORY_H
