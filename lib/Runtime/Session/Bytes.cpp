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
#include <iconv.h>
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

Bytes decodeText(const Bytes &bytes) {
  if (bytes.view.starts_with("\xef\xbb\xbf"))
    return bytes.slice(3);
  if (!bytes.view.starts_with("\xff\xfe") &&
      !bytes.view.starts_with("\xfe\xff"))
    return bytes;

  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (converter == reinterpret_cast<iconv_t>(-1))
    failArgument(
        "it is UTF-16, which this system cannot convert; save it as UTF-8");
  std::string text(2 * bytes.view.size(), '\0');
  char *input = const_cast<char *>(bytes.view.data()), *output = text.data();
  size_t inputLeft = bytes.view.size(), outputLeft = text.size();
  iconv(converter, &input, &inputLeft, &output, &outputLeft);
  iconv_close(converter);
  if (inputLeft)
    failArgument("it starts as UTF-16, but is invalid at byte ",
                 bytes.view.size() - inputLeft);
  text.resize(text.size() - outputLeft);
  return Bytes::own(std::move(text));
}

void rejectPlaceholder(std::string_view bytes) {
  if (bytes.empty())
    failArgument("it is empty");
  if (bytes.starts_with("version https://git-lfs"))
    failArgument("it is a Git LFS pointer; run 'git lfs pull'");
  if (bytes.starts_with("<!DOCTYPE") || bytes.starts_with("<!doctype") ||
      bytes.starts_with("<html"))
    failArgument("it is a web page; download the file itself");
}

} // namespace partita::runtime
