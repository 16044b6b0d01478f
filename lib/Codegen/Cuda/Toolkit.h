//===- Toolkit.h - The optional parts of the CUDA toolkit -------*- C++ -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_CODEGEN_CUDA_TOOLKIT_H
#define PARTITA_CODEGEN_CUDA_TOOLKIT_H

#include "mlir/IR/Location.h"

#include <optional>
#include <string>

namespace mlir::partita::cuda {

/// Returns the path of the libdevice that belongs with the `ptxas` in use.
std::optional<std::string> findLibdevice();

struct Cubin {
  std::string contents;
  bool spills = false;
};

/// Returns the cubin for `ptx`. The driver can do without one, so if `ptxas`
/// fails, this warns at `loc` and returns an empty one.
Cubin assemblePtx(StringRef ptxas, StringRef ptx, StringRef chip, Location loc);

} // namespace mlir::partita::cuda

#endif // PARTITA_CODEGEN_CUDA_TOOLKIT_H
