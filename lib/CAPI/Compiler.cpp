//===- Compiler.cpp - C interface to the compiler -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// LLVM installs signal handlers, aborts without memory, holds locks that a fork
// would copy, and crashes on some input. So none of it runs in the caller's
// process: each compilation has a worker. Messages are files in memory, since a
// pipe stays open in a child that another thread forks.

#include "partita-c/compiler.h"

#include "CAPI/Messages.h"
#include "CAPI/Worker.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

using namespace mlir::partita;

struct PartitaCompilation {
  Message reply;
  Field outcome = {Tag::Aborted, "error: there is no memory to compile"};
  /// Holds the error if the worker gave none.
  char failure[4096] = "";
};

static PartitaCompilation withoutMemory;

/// Found on loading, before the working directory can change.
static const std::filesystem::path workerPath = [] {
  Dl_info library{};
  dladdr(&withoutMemory, &library);
  std::error_code ignored;
  return std::filesystem::absolute(library.dli_fname, ignored)
      .replace_filename("partita-worker");
}();

const std::filesystem::path &mlir::partita::getWorkerPath() {
  return workerPath;
}

namespace {
/// A file in memory, whose descriptor is none of the three standard ones.
struct MemoryFile {
  MemoryFile() {
    int first = memfd_create("partita-compilation", MFD_CLOEXEC);
    if (first < 0)
      return;
    descriptor = fcntl(first, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(first);
  }
  MemoryFile(const MemoryFile &) = delete;
  ~MemoryFile() {
    if (descriptor >= 0)
      close(descriptor);
  }
  operator int() const { return descriptor; }

  int descriptor = -1;
};
} // namespace

/// Runs the worker on these standard streams. Returns 0 or an `errno`.
static int runWorker(std::array<int, 3> streams, int &status) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = 0;
  for (int stream = 0; stream <= STDERR_FILENO && !error; ++stream)
    error = posix_spawn_file_actions_adddup2(&actions, streams[stream], stream);

  // What a terminal or a scheduler sends to the whole job is for the caller to
  // act on. The worker only stops with it, and dies with it.
  sigset_t blocked;
  sigfillset(&blocked);
  for (int signal : {SIGTSTP, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT})
    sigdelset(&blocked, signal);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  const char *arguments[] = {workerPath.c_str(), nullptr};
  pid_t worker = 0;
  if (!error)
    error = posix_spawn(&worker, arguments[0], &actions, &attributes,
                        const_cast<char **>(arguments), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  // If the caller reaps children itself, this fails once the worker has ended.
  while (!error && waitpid(worker, &status, 0) < 0 && errno == EINTR) {
  }
  return error;
}

template <typename... Arguments>
static PartitaCompilation *fail(PartitaCompilation *compilation,
                                const char *format, Arguments... arguments) {
  std::snprintf(compilation->failure, sizeof(compilation->failure), format,
                arguments...);
  compilation->outcome = {Tag::Aborted, compilation->failure};
  return compilation;
}

/// That of a diagnostic; none for any other field.
static std::optional<PartitaSeverity> getSeverity(Tag tag) {
  switch (tag) {
  case Tag::Error:
    return PartitaSeverityError;
  case Tag::Warning:
  case Tag::UnknownKey:
    return PartitaSeverityWarning;
  case Tag::Remark:
    return PartitaSeverityRemark;
  default:
    return std::nullopt;
  }
}

static PartitaCompilation *run(Field source, const char *name,
                               const char *const *options, size_t optionCount,
                               PartitaDiagnosticHandler handler,
                               void *userData) {
  auto *compilation = new (std::nothrow) PartitaCompilation;
  if (!compilation)
    return &withoutMemory;
  MemoryFile request, reply, log;
  bool isSent = request >= 0 && reply >= 0 && log >= 0 &&
                writeField(request, Tag::Name, name ? name : "<source>") &&
                writeField(request, source.tag, source.bytes);
  for (size_t index = 0; isSent && index < optionCount; ++index)
    isSent = writeField(request, Tag::Option, options[index]);
  int status = 0;
  if (int error = isSent ? runWorker({request, reply, log}, status) : errno)
    return fail(compilation, "error: cannot start %s: %s", workerPath.c_str(),
                std::strerror(error));
  if (!compilation->reply.map(reply))
    return fail(compilation, "error: cannot read the compiler's result: %s",
                std::strerror(errno));

  char printed[3072] = "";
  size_t size =
      std::max<ssize_t>(pread(log, printed, sizeof(printed) - 1, 0), 0);
  const char *place = "";
  FieldReader fields = compilation->reply.getFields();
  while (std::optional<Field> field = fields.next()) {
    if (field->tag == Tag::Place) {
      place = field->bytes.data();
    } else if (!getSeverity(field->tag)) {
      compilation->outcome = *field;
      writeAll(STDERR_FILENO, printed, size);
      return compilation;
    } else if (handler) {
      handler(*getSeverity(field->tag), place, field->bytes.data(), userData);
    }
  }

  printed[std::string_view(printed, size).find_last_not_of(" \n") + 1] = '\0';
  if (!WIFSIGNALED(status))
    return fail(compilation, "%s",
                size ? printed : "error: the compiler ended with no result");
  return fail(compilation, "error: the compiler %s (signal %d)%s%s",
              WTERMSIG(status) == SIGKILL
                  ? "was killed, perhaps for lack of memory"
                  : "crashed",
              WTERMSIG(status), size ? ": " : "", printed);
}

PartitaCompilation *partitaCompile(const char *source, size_t sourceSize,
                                   const char *name, const char *const *options,
                                   size_t optionCount,
                                   PartitaDiagnosticHandler handler,
                                   void *userData) {
  return run({Tag::Compile, {source, sourceSize}}, name, options, optionCount,
             handler, userData);
}

PartitaCompilation *partitaPlan(const char *source, size_t sourceSize,
                                const char *name, const char *const *options,
                                size_t optionCount,
                                PartitaDiagnosticHandler handler,
                                void *userData) {
  return run({Tag::Plan, {source, sourceSize}}, name, options, optionCount,
             handler, userData);
}

const char *partitaCompilationGetMap(const PartitaCompilation *compilation) {
  const Field &outcome = compilation->outcome;
  return outcome.tag == Tag::Map ? outcome.bytes.data() : nullptr;
}

PartitaCompilationErrorCode
partitaCompilationGetErrorCode(const PartitaCompilation *compilation) {
  switch (compilation->outcome.tag) {
  case Tag::Invalid:
    return PartitaCompilationErrorInvalid;
  case Tag::DoesNotFit:
    return PartitaCompilationErrorDoesNotFit;
  case Tag::BadOption:
    return PartitaCompilationErrorOption;
  case Tag::Aborted:
    return PartitaCompilationErrorAborted;
  default:
    return PartitaCompilationErrorNone;
  }
}

PartitaDiagnosticCode
partitaCompilationGetDiagnosticCode(const PartitaCompilation *compilation,
                                    size_t index) {
  FieldReader fields = compilation->reply.getFields();
  while (std::optional<Field> field = fields.next())
    if (getSeverity(field->tag) && index-- == 0 &&
        field->tag == Tag::UnknownKey)
      return PartitaDiagnosticUnknownKey;
  return PartitaDiagnosticOther;
}

const char *partitaCompilationGetError(const PartitaCompilation *compilation) {
  return partitaCompilationGetErrorCode(compilation)
             ? compilation->outcome.bytes.data()
             : nullptr;
}

const void *partitaCompilationGetProgram(const PartitaCompilation *compilation,
                                         size_t *size) {
  const Field &outcome = compilation->outcome;
  *size = outcome.tag == Tag::Program ? outcome.bytes.size() : 0;
  return outcome.tag == Tag::Program ? outcome.bytes.data() : nullptr;
}

void partitaCompilationDestroy(PartitaCompilation *compilation) {
  if (compilation != &withoutMemory)
    delete compilation;
}
