//===- Files.cpp - Writes whole files -------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "common/Files.h"

#include "common/Tool.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <list>
#include <sys/stat.h>
#include <unistd.h>

namespace partita::tools {
namespace fs = std::filesystem;

/// Whether `path` is a terminal, a pipe or the like, which cannot be replaced.
static bool isStream(const std::string &path) {
  std::error_code ignored;
  return path == "-" || path == "/dev/stdout" || fs::is_other(path, ignored);
}

/// Follows links, so that writing keeps them.
static fs::path resolve(const std::string &path) {
  std::error_code error;
  fs::path resolved = fs::weakly_canonical(fs::absolute(path), error);
  if (error)
    failFile(path, "write", error.value());
  return resolved;
}

bool isSameFile(const std::string &first, const std::string &second) {
  if (isStream(first) || isStream(second))
    return false;
  std::error_code ignored;
  fs::path resolved = fs::weakly_canonical(fs::absolute(first), ignored);
  return fs::equivalent(first, second, ignored) ||
         (!resolved.empty() &&
          resolved == fs::weakly_canonical(fs::absolute(second), ignored));
}

void checkWritable(const std::string &path) {
  if (isStream(path))
    return;
  fs::path resolved = resolve(path);
  if (fs::is_directory(resolved))
    failFile(path, "write", EISDIR);
  if (access(resolved.parent_path().c_str(), W_OK) != 0)
    failFile(path, "write");
}

static void writePieces(FILE *file, const OutputFile &output) {
  auto write = [&](const Bytes &piece) {
    return piece.view.empty() ||
           std::fwrite(piece.view.data(), piece.view.size(), 1, file) == 1;
  };
  if (!file || !std::ranges::all_of(output.pieces, write) ||
      std::fflush(file) != 0)
    failFile(output.path, "write");
}

namespace {
/// Holds back the signals that would end the process, so that it can clean up.
class DeferredSignals {
public:
  DeferredSignals() {
    for (size_t index = 0; index < signals.size(); ++index) {
      handlers[index] =
          std::signal(signals[index], [](int signal) { pending = signal; });
      if (handlers[index] == SIG_IGN)
        std::signal(signals[index], SIG_IGN);
    }
  }
  ~DeferredSignals() {
    for (size_t index = 0; index < signals.size(); ++index)
      std::signal(signals[index], handlers[index]);
    // The failed write has a better message than this signal.
    if (pending && pending != SIGXFSZ)
      std::raise(pending);
  }

  static inline volatile std::sig_atomic_t pending = 0;

private:
  static constexpr std::array signals = {SIGINT, SIGTERM, SIGHUP, SIGXFSZ};
  std::array<void (*)(int), signals.size()> handlers;
};

/// A file beside its destination, removed unless it is committed.
class Draft {
public:
  explicit Draft(const OutputFile &output)
      : output(output), destination(resolve(output.path)) {}
  Draft(const Draft &) = delete;
  ~Draft() {
    if (!path.empty())
      unlink(path.c_str());
  }

  void write() {
    std::string name = destination.parent_path() / ".partita-XXXXXX";
    int descriptor = mkstemp(name.data());
    if (descriptor < 0)
      failFile(output.path, "write");
    path = name;
    File file(fdopen(descriptor, "wb"), std::fclose);
    writePieces(file.get(), output);
    fchmod(descriptor, getMode());
    if (fsync(descriptor) != 0)
      failFile(output.path, "write");
  }

  void commit() {
    if (std::rename(path.c_str(), destination.c_str()) != 0)
      failFile(output.path, "write");
    path.clear();
  }

private:
  /// The permissions of the file being replaced, or else those of a new file.
  mode_t getMode() const {
    struct stat status{};
    if (stat(destination.c_str(), &status) == 0)
      return status.st_mode & 0777;
    mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
  }

  const OutputFile &output;
  fs::path destination;
  std::string path;
};
} // namespace

void writeFiles(const std::vector<OutputFile> &files) {
  for (const OutputFile &output : files) {
    if (output.path == "-" || output.path == "/dev/stdout")
      writePieces(stdout, output);
    else if (isStream(output.path))
      writePieces(
          File(std::fopen(output.path.c_str(), "wb"), std::fclose).get(),
          output);
  }

  DeferredSignals signals;
  std::list<Draft> drafts;
  for (const OutputFile &output : files)
    if (!isStream(output.path))
      drafts.emplace_back(output).write();
  if (DeferredSignals::pending)
    failArgument("interrupted");
  for (Draft &draft : drafts)
    draft.commit();
}

} // namespace partita::tools
