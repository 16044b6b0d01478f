//===- Ptxas.cpp - Finds NVIDIA's assembler -------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Base/Ptxas.h"

#include <cstdlib>
#include <dlfcn.h>
#include <filesystem>
#include <sstream>
#include <unistd.h>
#include <vector>

namespace partita_base {
namespace fs = std::filesystem;

static std::vector<fs::path> listFolders(const void *inLibrary) {
  if (const char *home = std::getenv("CUDA_HOME"))
    return {std::string(home) + "/bin"};
  std::vector<fs::path> folders;
  const char *path = std::getenv("PATH");
  std::istringstream list(path ? path : "");
  for (std::string folder; std::getline(list, folder, ':');)
    if (!folder.empty())
      folders.emplace_back(folder);
  folders.emplace_back("/usr/local/cuda/bin");
  if (Dl_info library{}; dladdr(inLibrary, &library))
    folders.push_back(
        fs::path(library.dli_fname).replace_filename("../../nvidia/cu13/bin"));
  return folders;
}

std::optional<std::string> findPtxas(const void *inLibrary) {
  for (const fs::path &folder : listFolders(
           inLibrary ? inLibrary : reinterpret_cast<void *>(listFolders)))
    if (fs::path ptxas = folder / "ptxas"; access(ptxas.c_str(), X_OK) == 0)
      return ptxas;
  return std::nullopt;
}

} // namespace partita_base
