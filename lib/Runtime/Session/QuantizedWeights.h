//===- QuantizedWeights.h - Reads bitsandbytes' 4-bit weights -------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_SESSION_QUANTIZEDWEIGHTS_H
#define PARTITA_LIB_RUNTIME_SESSION_QUANTIZEDWEIGHTS_H

#include "Runtime/Session/Checkpoint.h"

namespace partita::runtime {

/// Returns the tensor `name`. A part of a 4-bit weight is first checked against
/// the weight's quantisation state. Codes and scales, which are stored flat,
/// are given the weight's rows unless `expected` is flat too. The offset of
/// nested scales comes from the state, as `WEIGHT.nested_offset`.
Tensor readWeight(Checkpoint &checkpoint, const std::string &name,
                  const PartitaTensorInfo &expected);

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_SESSION_QUANTIZEDWEIGHTS_H
