//===- Bytes.cpp - Reads whole files --------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Session/Bytes.h"

#include "Runtime/Error.h"

#include <array>
#include <cstring>
#include <filesystem>
#include <sys/mman.h>
#include <sys/stat.h>

namespace partita::runtime {
namespace fs = std::filesystem;

void failFile(const std::string &path, std::string_view action, int error) {
  failArgument(path, ": cannot ", action, " it: ", std::strerror(error));
}

Bytes Bytes::own(std::string contents) {
  auto owner = std::make_shared<std::string>(std::move(contents));
  return {owner, *owner};
}

bool hasExtension(const std::string &path, const char *extension) {
  return strcasecmp(fs::path(path).extension().c_str(), extension) == 0;
}

static Bytes readStream(FILE *file, const std::string &path) {
  constexpr size_t maxBytes = size_t{2} << 30;
  std::string contents;
  std::array<char, 1 << 16> piece;
  while (size_t size = std::fread(piece.data(), 1, piece.size(), file)) {
    if (contents.size() + size > maxBytes)
      failArgument(path, ": a pipe may carry at most 2 GiB; pass a file");
    contents.append(piece.data(), size);
  }
  if (std::ferror(file))
    failFile(path, "read");
  return Bytes::own(std::move(contents));
}

Bytes readFile(const std::string &path) {
  if (path == "-")
    return readStream(stdin, path);
  File file(std::fopen(path.c_str(), "rb"), std::fclose);
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0)
    failFile(path, "open");
  if (!S_ISREG(status.st_mode) || status.st_size == 0)
    return readStream(file.get(), path);

  size_t size = status.st_size;
  void *data =
      mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (data == MAP_FAILED)
    failFile(path, "map");
  return {
      std::shared_ptr<void>(data, [size](void *data) { munmap(data, size); }),
      {static_cast<const char *>(data), size},
      /*isMapped=*/true};
}

} // namespace partita::runtime
