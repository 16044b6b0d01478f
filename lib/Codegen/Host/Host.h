//===- Host.h - The host back end -----------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CODEGEN_HOST_HOST_H
#define PARTITA_LIB_CODEGEN_HOST_HOST_H

#include "Codegen/Backend.h"

namespace mlir::partita {

/// `chip` is "native" or LLVM's name of a CPU. Code generation reports a name
/// that is neither. With `isBatchInvariant`, a row's result has the same bits
/// among any number of rows.
std::unique_ptr<Backend> createHostBackend(StringRef chip,
                                           bool isBatchInvariant);

/// Registers the dialects that the passes take and make.
void registerHostCodegenDialects(DialectRegistry &registry);
void registerHostCodegenPasses();

} // namespace mlir::partita

#endif // PARTITA_LIB_CODEGEN_HOST_HOST_H
