//===- Bytes.h - Reads whole files ----------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_SESSION_BYTES_H
#define PARTITA_LIB_RUNTIME_SESSION_BYTES_H

#include <cerrno>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace partita::runtime {

/// Read-only bytes, kept alive by `owner`.
struct Bytes {
  static Bytes own(std::string contents);

  Bytes slice(size_t offset, size_t size = std::string_view::npos) const {
    return {owner, view.substr(offset, size), isMapped};
  }

  std::shared_ptr<const void> owner;
  std::string_view view;
  /// Whether they lie in a mapping of a file.
  bool isMapped = false;
};

/// Ignores case. `extension` starts with its dot.
bool hasExtension(const std::string &path, const char *extension);

/// Maps a file, or reads a pipe. "-" is standard input.
Bytes readFile(const std::string &path);

using File = std::unique_ptr<FILE, int (*)(FILE *)>;

/// Throws "PATH: cannot ACTION it", with the system's reason.
[[noreturn]] void failFile(const std::string &path, std::string_view action,
                           int error = errno);

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_SESSION_BYTES_H
