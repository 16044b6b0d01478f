//===- compiler.h - C interface to the compiler ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_C_COMPILER_H
#define PARTITA_C_COMPILER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// The outcome of one compilation: a program, a map or an error.
typedef struct PartitaCompilation PartitaCompilation;

typedef enum PartitaSeverity {
  PartitaSeverityError,
  PartitaSeverityWarning,
  /// Only with the option `remarks`.
  PartitaSeverityRemark,
} PartitaSeverity;

typedef enum PartitaCompilationErrorCode {
  PartitaCompilationErrorNone = 0,
  /// The source is wrong, or cannot be compiled as the options say.
  PartitaCompilationErrorInvalid = 1,
  /// No plan keeps to `max-memory`.
  PartitaCompilationErrorDoesNotFit = 2,
  /// There is no such option, or it cannot have that value.
  PartitaCompilationErrorOption = 3,
  /// The compiler did not start, crashed, or ran out of time or memory.
  PartitaCompilationErrorAborted = 4,
} PartitaCompilationErrorCode;

typedef enum PartitaDiagnosticCode {
  PartitaDiagnosticOther = 0,
  /// A key of the device map names nothing in the program. That is no mistake
  /// if the program is only a part of the model that the map is for.
  PartitaDiagnosticUnknownKey = 1,
} PartitaDiagnosticCode;

/// Receives one diagnostic. `place` is "file:line:column", or empty. The texts
/// live only until it returns. Calls come one at a time, from any thread.
typedef void (*PartitaDiagnosticHandler)(PartitaSeverity severity,
                                         const char *place, const char *message,
                                         void *userData);

/// Compiles MLIR text or bytecode: a source, or the output of any phase. Never
/// returns null. Safe to call from several threads. The work is done in a child
/// process, so that a crash or a lack of memory is an error like any other.
///
/// `name` is the file name that diagnostics give for `source`. `options` holds
/// `optionCount` strings of the form "key=value", with no quoting, such as
/// "target=cuda" or "device-map=auto". `partitaGetOptionInfo` lists them, and
/// so does `partita-compile --help`.
///
/// An unknown key or a bad value fails the compilation. `handler` may be null.
PartitaCompilation *partitaCompile(const char *source, size_t sourceSize,
                                   const char *name, const char *const *options,
                                   size_t optionCount,
                                   PartitaDiagnosticHandler handler,
                                   void *userData);

/// Plans one device map for all functions of a module, and compiles nothing.
/// Takes what `partitaCompile` does; `device-map` may only name a strategy.
///
/// The weights and globals of all functions stay on their devices throughout,
/// and count once. The functions run one at a time, and share each arena. With
/// the map and otherwise the same options, each may be compiled by itself.
PartitaCompilation *partitaPlan(const char *source, size_t sourceSize,
                                const char *name, const char *const *options,
                                size_t optionCount,
                                PartitaDiagnosticHandler handler,
                                void *userData);

/// What `partitaPlan` chose, as JSON for `device-map`; otherwise null. It has
/// keys for modules and for every weight, and their order matters. A value is a
/// device, or "offload:1" for what rests on the host and is used on device 1.
const char *partitaCompilationGetMap(const PartitaCompilation *compilation);

PartitaCompilationErrorCode
partitaCompilationGetErrorCode(const PartitaCompilation *compilation);

/// Why the compilation failed, with the place; null if it succeeded.
const char *partitaCompilationGetError(const PartitaCompilation *compilation);

/// The code of a diagnostic, by its index among those that the handler got.
PartitaDiagnosticCode
partitaCompilationGetDiagnosticCode(const PartitaCompilation *compilation,
                                    size_t index);

/// The bytes of the `.ptta` file, which live as long as `compilation`; null if
/// it failed, or only planned.
const void *partitaCompilationGetProgram(const PartitaCompilation *compilation,
                                         size_t *size);

void partitaCompilationDestroy(PartitaCompilation *compilation);

// The rest answers in the caller's process, and starts no worker.

typedef struct PartitaOptionInfo {
  const char *name;
  /// What stands for the value in help. In brackets if it may be empty.
  const char *valueName;
  const char *help;
} PartitaOptionInfo;

/// Describes one option. Past the last one, the name is null.
PartitaOptionInfo partitaGetOptionInfo(size_t index);

/// Receives an answer, which lives only until it returns.
typedef void (*PartitaTextHandler)(const char *text, void *userData);

/// Checks an option. The answer is the value in its normal spelling, with sizes
/// in bytes and devices as numbers; or, with an error, a sentence that lacks
/// its subject, the option: "must be host, cuda or sim, not 'tpu'".
PartitaCompilationErrorCode partitaReadOption(const char *name,
                                              const char *value,
                                              PartitaTextHandler answer,
                                              void *userData);

/// Answers with the newest `chip` whose code runs on GPUs of all these compute
/// capabilities, given as 86 for 8.6. The answer is empty if one is too old.
PartitaCompilationErrorCode partitaChooseChip(const int32_t *capabilities,
                                              size_t count,
                                              PartitaTextHandler answer,
                                              void *userData);

/// Answers with a key for caches. It changes with what a program depends on
/// besides its source and options: this build, this CPU and the `ptxas` found.
PartitaCompilationErrorCode partitaDescribeCompiler(PartitaTextHandler answer,
                                                    void *userData);

#ifdef __cplusplus
}
#endif

#endif // PARTITA_C_COMPILER_H
