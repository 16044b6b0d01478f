//===- session.h - C API for models with weights and state --------*- C -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_C_SESSION_H
#define PARTITA_C_SESSION_H

// Give parameters a model's weights by name, create a session, and call the
// program's functions on it in turn. The conventions are those of runtime.h.

#include "partita-c/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/// As partitaProgramLoad, for a file.
PARTITA_RUNTIME_API PartitaError *
partitaProgramLoadFile(const char *path, PartitaProgram **program);

//===----------------------------------------------------------------------===//
// Weights by name
//===----------------------------------------------------------------------===//

/// Adds the tensors of a safetensors file, of a sharded checkpoint's index, or
/// of a folder with model.safetensors or model.safetensors.index.json. Files
/// are mapped and never written, and must not change while they are in use.
/// It fails, and adds nothing, if another file has one of the names.
PARTITA_RUNTIME_API PartitaError *
partitaParametersLoad(PartitaParameters *parameters, const char *path);

/// Adds or replaces one whole weight, ahead of any file's. Its data is borrowed
/// and never written: it must last until it is replaced, or the parameters and
/// their sessions are destroyed. After changing it, set it again. No call that
/// reads the weight may be in progress.
PARTITA_RUNTIME_API PartitaError *
partitaParametersSet(PartitaParameters *parameters, const char *name,
                     const PartitaTensor *tensor);

/// Writes the weights that a program needs, all of which must be in host
/// memory, to a new safetensors file. It fails if `path` exists.
PARTITA_RUNTIME_API PartitaError *
partitaParametersSave(PartitaParameters *parameters,
                      const PartitaProgram *program, const char *path);

//===----------------------------------------------------------------------===//
// Sessions
//===----------------------------------------------------------------------===//

/// Holds a program's globals on their devices, and a copy of any weight that
/// the program writes to. Sessions that share parameters are independent, and
/// may run at the same time. The calls of one session run one at a time.
///
/// Wherever a function is named, null is the only function, or else "main".
typedef struct PartitaSession PartitaSession;

/// Zero selects the default of every field but the first.
typedef struct PartitaSessionOptions {
  /// sizeof(PartitaSessionOptions), so that the struct can grow.
  size_t structSize;
  /// These two are as in PartitaExecutableOptions.
  int32_t trace;
  const PartitaProcessGroup *processGroup;
} PartitaSessionOptions;

/// Allocates the globals and gives them their first values, for which
/// `parameters` must have those that are `from_weights`. `options` may be null.
PARTITA_RUNTIME_API PartitaError *partitaSessionCreate(
    const PartitaProgram *program, PartitaParameters *parameters,
    const PartitaSessionOptions *options, PartitaSession **session);

/// Waits for queued work. No call may be in progress.
PARTITA_RUNTIME_API void partitaSessionDestroy(PartitaSession *session);

/// Describes a function as a session's calls see it: with whole inputs and
/// outputs, and no weights. It lives as long as the session.
PARTITA_RUNTIME_API PartitaError *
partitaSessionGetSignature(PartitaSession *session, const char *function,
                           const PartitaSignature **signature);

/// As partitaExecutableInferShapes, for whole tensors.
PARTITA_RUNTIME_API PartitaError *
partitaSessionInferShapes(PartitaSession *session, const char *function,
                          const PartitaCall *call, int64_t *sizes);

/// Runs a function. `call` has no weights. An input or output that the program
/// keeps on several devices is passed whole, in host memory.
///
/// A call that is refused, fails a check on its data or is cancelled changes
/// nothing but its outputs. If a device or the process group fails, the globals
/// may be partly updated: reset the session, or write those globals.
PARTITA_RUNTIME_API PartitaError *partitaSessionRun(PartitaSession *session,
                                                    const char *function,
                                                    const PartitaCall *call);

/// Gives what the session holds its first values again.
PARTITA_RUNTIME_API PartitaError *partitaSessionReset(PartitaSession *session);

/// Gives the name, type and whole shape of the global at `index`, or returns
/// null past the last one. It lives as long as the session.
PARTITA_RUNTIME_API const PartitaTensorInfo *
partitaSessionGetGlobal(const PartitaSession *session, int32_t index);

/// These copy a whole global to or from a tensor of its type in host memory.
PARTITA_RUNTIME_API PartitaError *
partitaSessionReadGlobal(PartitaSession *session, const char *name,
                         const PartitaTensor *tensor);

PARTITA_RUNTIME_API PartitaError *
partitaSessionWriteGlobal(PartitaSession *session, const char *name,
                          const PartitaTensor *tensor);

/// Gives the executable that runs a function, for its reports and for
/// partitaExecutableCancel. The session owns it.
PARTITA_RUNTIME_API PartitaError *
partitaSessionGetExecutable(PartitaSession *session, const char *function,
                            PartitaExecutable **executable);

#ifdef __cplusplus
}
#endif

#endif // PARTITA_C_SESSION_H
