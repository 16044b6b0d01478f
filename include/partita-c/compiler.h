//===- compiler.h - C interface to the compiler ---------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_C_COMPILER_H
#define PARTITA_C_COMPILER_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/// The outcome of one compilation: a program, a map or an error.
typedef struct PartitaCompilation PartitaCompilation;

typedef enum PartitaSeverity {
  PartitaSeverityError,
  PartitaSeverityWarning,
} PartitaSeverity;

typedef enum PartitaCompilationErrorCode {
  PartitaCompilationErrorNone = 0,
  /// The source or an option is wrong, or cannot be compiled.
  PartitaCompilationErrorInvalid = 1,
  /// No plan keeps to `max-memory`.
  PartitaCompilationErrorDoesNotFit = 2,
} PartitaCompilationErrorCode;

/// Receives one diagnostic. `place` is "file:line:column", or empty. The texts
/// live only until it returns. Calls come one at a time, from any thread.
typedef void (*PartitaDiagnosticHandler)(PartitaSeverity severity,
                                         const char *place, const char *message,
                                         void *userData);

/// Compiles MLIR text or bytecode. Never returns null. Safe to call from
/// several threads. The work is done in a child process, so that a crash or a
/// lack of memory is an error like any other.
///
/// `name` is the file name that diagnostics give for `source`. `options` holds
/// `optionCount` strings of the form "key=value", with no quoting:
///
///   target           host (the default), cuda or sim
///   chip             for host, an LLVM CPU name or native (the default);
///                    otherwise sm_80 (the default), sm_86, sm_87, sm_89,
///                    sm_90, sm_90a, or a later chip such as sm_100 or sm_120
///   freeze           true: weights never change, so they may be repacked
///   device-map       a map in JSON, which replaces the module's own; or auto,
///                    balanced, balanced_low_0 or sequential, to plan one
///   devices          how many devices to plan for
///   max-memory       what a plan may use, in JSON: {"0": "10GiB", "1": 4096}
///   sizes            the symbols' values to plan for, in JSON: {"batch": 8},
///                    or by function: {"prefill": {"length": 512}}
///   placed           a map in JSON of the weights that a plan must not move
///   microbatches     into how many parts to cut the batch
///   trained          the weights that a plan must not offload, with how many
///                    more tensors like each it leaves room for: {"w": 3}
///   bucket-bytes     the size at which all-reduces among processes are sent
///   tensor-parallel  over how many devices to split each stage's weights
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

/// The bytes of the `.ptta` file, which live as long as `compilation`; null if
/// it failed, or only planned.
const void *partitaCompilationGetProgram(const PartitaCompilation *compilation,
                                         size_t *size);

void partitaCompilationDestroy(PartitaCompilation *compilation);

#ifdef __cplusplus
}
#endif

#endif // PARTITA_C_COMPILER_H
