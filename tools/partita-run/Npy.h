//===- Npy.h - NumPy's .npy files -----------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_PARTITA_RUN_NPY_H
#define TOOLS_PARTITA_RUN_NPY_H

#include "Runtime/Session/Tensor.h"
#include "common/Tool.h"

namespace partita::tools {

bool looksLikeNpy(std::string_view file);

/// Reads any format version, byte order and memory order.
Tensor parseNpy(const Bytes &file);

/// The format has no bf16.
std::vector<Bytes> printNpy(const Tensor &tensor);

} // namespace partita::tools

#endif // TOOLS_PARTITA_RUN_NPY_H
