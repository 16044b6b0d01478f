//===- Program.h - Writes a compiled module as a program ------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_TARGET_PROGRAM_H
#define PARTITA_TARGET_PROGRAM_H

#include "mlir/IR/BuiltinOps.h"
#include "partita/Pipelines/Pipelines.h"

namespace mlir::partita {

/// The bytes of a `.ptta` file, for a module that has been through every phase
/// with `options`. It can be compiled again from the IR `source` and the
/// `settings`, each a "key=value".
FailureOr<std::string> writeProgram(ModuleOp module,
                                    const PipelineOptions &options,
                                    StringRef source,
                                    ArrayRef<StringRef> settings = {});

} // namespace mlir::partita

#endif // PARTITA_TARGET_PROGRAM_H
