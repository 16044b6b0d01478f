//===- InlineTensor.h - Tensors as text -----------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_PARTITA_RUN_INLINETENSOR_H
#define TOOLS_PARTITA_RUN_INLINETENSOR_H

#include "Runtime/Session/Tensor.h"
#include "common/Tool.h"

namespace partita::tools {

/// Parses "2x2xf32=1,2,3,4". One value fills the whole tensor. Spaces and
/// brackets separate values as commas do.
Tensor parseInlineTensor(std::string_view text);

/// Prints "2x2xf32=[[1, 2], [3, 4]]", with the fewest digits that parse back
/// to the same values. Shortens long dimensions of a large tensor with "...".
std::string printInlineTensor(const Tensor &tensor);

} // namespace partita::tools

#endif // TOOLS_PARTITA_RUN_INLINETENSOR_H
