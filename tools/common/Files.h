//===- Files.h - Writes whole files ---------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_COMMON_FILES_H
#define TOOLS_COMMON_FILES_H

#include "Runtime/Session/Bytes.h"

#include <vector>

namespace partita::tools {
using runtime::Bytes;

struct OutputFile {
  std::string path;
  std::vector<Bytes> pieces;
};

/// Whether two paths lead to one file, which need not exist yet. Terminals and
/// pipes are never the same.
bool isSameFile(const std::string &first, const std::string &second);

/// Throws if `path` plainly cannot be written, so that a long job fails early.
void checkWritable(const std::string &path);

/// Replaces the files only once all have been written in full. "-" is standard
/// output.
void writeFiles(const std::vector<OutputFile> &files);

} // namespace partita::tools

#endif // TOOLS_COMMON_FILES_H
