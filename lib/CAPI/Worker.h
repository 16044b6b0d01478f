//===- Worker.h - Where the worker is -------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CAPI_WORKER_H
#define PARTITA_LIB_CAPI_WORKER_H

#include <filesystem>

namespace mlir::partita {

/// That of `partita-worker`, which is beside this library.
const std::filesystem::path &getWorkerPath();

} // namespace mlir::partita

#endif // PARTITA_LIB_CAPI_WORKER_H
