//===- Ptxas.h - Finds NVIDIA's assembler ---------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_BASE_PTXAS_H
#define PARTITA_LIB_BASE_PTXAS_H

#include <optional>
#include <string>

namespace partita_base {

/// The `ptxas` under `CUDA_HOME` if that is set. Otherwise the one on the
/// `PATH`, in /usr/local/cuda, or in NVIDIA's wheel beside ours. `inLibrary` is
/// an address in any of our shared libraries; by default, this function's.
std::optional<std::string> findPtxas(const void *inLibrary = nullptr);

} // namespace partita_base

#endif // PARTITA_LIB_BASE_PTXAS_H
