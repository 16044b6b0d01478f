//===- KernelLibrary.cpp - Loads host kernels from memory -----------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Host/KernelLibrary.h"

#include "Runtime/Error.h"
#include "Runtime/Forking.h"

#include <atomic>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <memory>
#include <sys/mman.h>
#include <unistd.h>

namespace partita::runtime {

/// Returns a spelling of the descriptor's path that has never been used. Given
/// a path that it has seen, dlopen returns the old library, though the
/// descriptor may have been closed and reused since.
static std::string getFreshPath(int descriptor) {
  static std::atomic<uint64_t> count = 0;
  std::string path = "/proc/self/fd/";
  for (uint64_t bits = ++count; bits; bits >>= 1)
    path += bits & 1 ? "./" : "/";
  return concat(path, descriptor);
}

KernelLibrary::KernelLibrary(std::span<const uint8_t> object) {
  int descriptor = memfd_create("partita-kernels", MFD_CLOEXEC);
  std::unique_ptr<FILE, int (*)(FILE *)> file(
      descriptor < 0 ? nullptr : fdopen(descriptor, "w"), std::fclose);
  if (!file ||
      (!object.empty() &&
       std::fwrite(object.data(), object.size(), 1, file.get()) != 1) ||
      std::fflush(file.get()) != 0)
    fail(PartitaErrorUnavailable,
         "cannot store the kernels in memory: ", std::strerror(errno));

  std::string path = getFreshPath(descriptor);
  // A child would inherit the loader's tables half changed.
  std::lock_guard delay(forkDelay);
  handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle)
    return;
  std::string_view reason = dlerror();
  if (reason.starts_with(path + ": "))
    reason.remove_prefix(path.size() + 2);
  fail(PartitaErrorUnavailable,
       "cannot load the program's kernels on this machine: ", reason);
}

KernelLibrary::~KernelLibrary() {
  std::lock_guard delay(forkDelay);
  dlclose(handle);
}

HostKernel KernelLibrary::getKernel(const std::string &symbol) const {
  void *address = dlsym(handle, symbol.c_str());
  if (!address)
    failProgram("its binary lacks the kernel '", symbol, "'");
  return reinterpret_cast<HostKernel>(address);
}

} // namespace partita::runtime
