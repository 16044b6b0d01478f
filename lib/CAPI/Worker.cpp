//===- Worker.cpp - The program that compilations run in ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include <cstdio>
#include <dlfcn.h>

// The compiler library starts this program and passes its own path. Loading it
// by that, rather than linking it, lets the library's build depend on this one.
int main(int argc, char **argv) {
  if (argc != 2) {
    std::fputs("error: only Partita's compiler library runs this\n", stderr);
    return 1;
  }
  void *library = dlopen(argv[1], RTLD_LAZY);
  void *entry = library ? dlsym(library, "partitaWorkerMain") : nullptr;
  if (!entry) {
    std::fprintf(stderr, "error: cannot load the compiler: %s\n", dlerror());
    return 1;
  }
  return reinterpret_cast<int (*)()>(entry)();
}
