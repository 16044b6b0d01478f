//===- Guard.h - Ends a process that bad input would crash ----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CORE_GUARD_H
#define PARTITA_LIB_CORE_GUARD_H

#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

#include <sys/resource.h>

namespace mlir::partita {

/// Returns a copy of bytecode, or text as UTF-8 unless it is nested too deeply.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
decodeSource(llvm::MemoryBufferRef file);

// The rest acts on the whole process, so only our own programs may use it.

/// From now on, a lack of memory prints an error and exits with status 1.
void exitWithoutMemory();

/// Upstream's readers and printers trust their input. While this lives, a
/// crash, or more time or memory than a file of that size can need, prints an
/// error that names the file and exits with status 1. Start no threads
/// meanwhile: their stacks and heaps would count.
class ReadingGuard {
public:
  explicit ReadingGuard(llvm::MemoryBufferRef file);
  ReadingGuard(const ReadingGuard &) = delete;
  /// Crashes stay caught after bytecode, whose damage may show only later.
  ~ReadingGuard();

private:
  bool isBytecode;
  rlimit addressSpace{};
};

} // namespace mlir::partita

#endif // PARTITA_LIB_CORE_GUARD_H
