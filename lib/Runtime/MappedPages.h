//===- MappedPages.h - Bounds the memory of mapped weights ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_MAPPEDPAGES_H
#define PARTITA_LIB_RUNTIME_MAPPEDPAGES_H

#include <algorithm>
#include <cstdint>
#include <sys/mman.h>
#include <unistd.h>

namespace partita::runtime {

/// The pages around some bytes of a file mapping that nothing has written to.
/// All of this is only advice: pages that stay cost memory, not correctness.
class MappedPages {
public:
  MappedPages(const char *data, int64_t bytes) {
    static const uintptr_t pageSize = sysconf(_SC_PAGESIZE);
    uintptr_t skew = reinterpret_cast<uintptr_t>(data) % pageSize;
    start = const_cast<char *>(data - skew);
    size = bytes ? bytes + skew : 0;
  }

  /// A fault also maps the neighbouring pages, which we could not drop again.
  /// It stops at the end of a mapping, so this splits the mapping here, by a
  /// flag that means nothing for the pages of a file.
  void beginReading() const { madvise(start, size, MADV_DONTDUMP); }

  /// Takes them out of the resident set. The next access reads them in again.
  void drop() const { madvise(start, size, MADV_DONTNEED); }

  void endReading() const {
    drop();
    madvise(start, size, MADV_DODUMP);
  }

private:
  char *start;
  size_t size;
};

/// Passes `read` the offset and size of each piece of some host memory. If that
/// `isMapped`, at most a piece of it is resident at a time.
template <typename Read>
void readInPieces(const char *data, int64_t bytes, int64_t pieceBytes,
                  bool isMapped, Read read) {
  if (isMapped)
    MappedPages(data, bytes).beginReading();
  for (int64_t offset = 0; offset < bytes; offset += pieceBytes) {
    int64_t size = std::min(pieceBytes, bytes - offset);
    read(offset, size);
    if (isMapped && offset + size < bytes)
      MappedPages(data + offset, size).drop();
  }
  if (isMapped)
    MappedPages(data, bytes).endReading();
}

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_MAPPEDPAGES_H
